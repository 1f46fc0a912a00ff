"""Print the batches, threads and CPUs of each of accelerate's ranks. Usage: [watch] [notebook]"""

import json
import os
import sys

import accelerate
import torch

import cpuenv


def train():
    accelerator = accelerate.Accelerator(cpu=True)
    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(range(16), batch_size=2, shuffle=True)
    loader = accelerator.prepare(cpuenv.watch(loader) if "watch" in sys.argv else loader)
    seen = {"rank": accelerator.process_index, "batches": [batch.tolist() for batch in loader]}
    seen |= {"threads": torch.get_num_threads(), "cpus": sorted(os.sched_getaffinity(0))}
    os.write(1, json.dumps(seen).encode() + b"\n")
    accelerator.end_training()


if __name__ == "__main__":
    if "notebook" in sys.argv:
        accelerate.debug_launcher(train, num_processes=2)
    else:
        train()
