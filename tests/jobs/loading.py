"""Report the CPUs and pools of a trainer and of its DataLoader worker. Usage: METHOD [init]"""

import json
import os
import sys

import threadpoolctl
import torch


class Places(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        masks = {cpu for t in os.listdir("/proc/self/task") for cpu in os.sched_getaffinity(int(t))}
        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return {"cpus": sorted(masks), "pools": sorted(pools)}


if __name__ == "__main__":
    import cpuenv

    torch.ones(1 << 20).exp()
    [worker] = torch.utils.data.DataLoader(
        Places(),
        batch_size=None,
        num_workers=1,
        multiprocessing_context=sys.argv[1],
        worker_init_fn=cpuenv.worker_init if "init" in sys.argv else None,
    )
    cpus = sorted(os.sched_getaffinity(0))
    print(json.dumps({"threads": torch.get_num_threads(), "cpus": cpus, "worker": worker}))
