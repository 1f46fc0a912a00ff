"""A job whose steps take made-up times, on a made-up clock. Usage: KIND BEST_THREADS [TWIST]"""

import json
import os
import sys
import time

KIND, BEST, TWIST = sys.argv[1], int(sys.argv[2]), "".join(sys.argv[3:])
now, counts = [0.0], []
time.perf_counter = lambda: now[0]
if TWIST == "apply":
    import cpuenv

    cpuenv.apply(threads="auto")
import torch  # noqa: E402

if TWIST == "own count":
    torch.set_num_threads(2)
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")


def work():
    counts.append(torch.get_num_threads())
    sockets = {cpu // 8 for cpu in os.sched_getaffinity(0)}
    seconds = torch.tensor(0.1 * (1 + abs(counts[-1] - BEST) / 2) * len(sockets))
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(seconds, torch.distributed.ReduceOp.MAX)
    now[0] += float(seconds)
    if TWIST == "late count" and len(counts) == 50:
        torch.set_num_threads(3)


optimizers = [torch.optim.SGD([torch.zeros(1)]) for _ in range(2 * (KIND == "optimizer"))]
seen = []
for batch in torch.utils.data.DataLoader(range(260), None) if KIND != "nothing" else range(9):
    seen.append(batch)
    work()
    for optimizer in optimizers:
        optimizer.step()
masks = {cpu for t in os.listdir("/proc/self/task") for cpu in os.sched_getaffinity(int(t))}
child = int(
    os.popen(f"{sys.executable} -c 'import os; print(len(os.sched_getaffinity(0)))'").read()
)
result = {"tried": sorted(set(counts)), "last": counts[-1], "cpus": sorted(masks), "child": child}
os.write(1, json.dumps(result | {"is_whole": seen == list(range(len(seen)))}).encode() + b"\n")
