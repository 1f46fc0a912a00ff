from __future__ import annotations

import os

from ..hints import Any, Patch
from ..text import whole_number
from .library import Library, patches
from .patching import around


class OnnxRuntime(Library):
    """Without a count, it pins its workers outside the mask. Older versions ignore the variable."""

    name = module = "onnxruntime"
    oldest, by_host = (1, 6), ("ORT_INTRA_OP_NUM_THREADS",)

    @patches(
        "onnxruntime.capi.onnxruntime_inference_collection",
        needs="InferenceSession C.SessionOptions",
    )
    def default_to_the_plan(self, module: Any) -> None:
        @around(module.InferenceSession, "__init__")
        def start(
            session: Any, path_or_bytes: Any, sess_options: Any = None, *rest: Any, **more: Any
        ) -> Patch:
            threads = self.runtime.budget and whole_number(os.environ.get(self.by_host[0]))
            options = sess_options or module.C.SessionOptions()
            if threads and not options.intra_op_num_threads:
                options.intra_op_num_threads = threads
                try:
                    yield (session, path_or_bytes, options, *rest), more
                finally:
                    if sess_options:
                        options.intra_op_num_threads = 0
