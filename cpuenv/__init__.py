"""Thread counts and CPU affinity for training jobs, worked out from the machine.

import cpuenv
cpuenv.apply()
"""

from __future__ import annotations

from .api import apply, detect, plan, status, watch, worker_init
from .policy.plan import Plan
from .topology.machine import Machine

__all__ = ["Machine", "Plan", "apply", "detect", "plan", "status", "watch", "worker_init"]
__version__ = "0.1.0"
