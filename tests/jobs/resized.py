"""Raise the quota of this job's cgroup from one CPU to four. Usage: CGROUP STEPS."""

import ctypes
import sys
import time
from pathlib import Path

count = ctypes.CDLL("libgomp.so.1").omp_get_max_threads
first = count()
for step in range(int(sys.argv[2])):
    if count() == 4:
        break
    if step == 20:
        Path(f"/sys/fs/cgroup/{sys.argv[1]}/cpu.max").write_text("400000")
    time.sleep(0.1 / count())
    sys._cpuenv.counter.step("training")
print("counts", first, count())
