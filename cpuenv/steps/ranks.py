from __future__ import annotations

import os
import sys

from ..text import whole_number


def waits_for_other_ranks() -> bool:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return bool(group.get_world_size() > 1)
    return any(
        (whole_number(os.environ.get(n)) or 1) > 1 for n in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE")
    )
