"""Older onnxruntime ignores its variable, and then pins workers outside the mask."""

from __future__ import annotations

import os

from ..text import whole_number
from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def default_to_the_plan(module: Any, job: Job) -> None:
    @around(module.InferenceSession, "__init__")
    def start(
        self: Any, path_or_bytes: Any, sess_options: Any = None, *rest: Any, **more: Any
    ) -> Steps:
        threads = job.budget() and whole_number(os.environ.get("ORT_INTRA_OP_NUM_THREADS"))
        options = sess_options or module.C.SessionOptions()
        if threads and not options.intra_op_num_threads:
            options.intra_op_num_threads = threads
            try:
                yield (self, path_or_bytes, options, *rest), more
            finally:
                if sess_options:
                    options.intra_op_num_threads = 0
