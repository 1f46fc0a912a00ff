"""Train with two ranks, and print what each saw. Usage: trainer|fabric STRATEGY [watch|apply]"""

import json
import logging
import os
import sys

import lightning
import torch

import cpuenv

KIND, STRATEGY = sys.argv[1:3]


def report(rank, batches):
    masks = {cpu for t in os.listdir("/proc/self/task") for cpu in os.sched_getaffinity(int(t))}
    seen = {
        "rank": rank,
        "batches": batches,
        "threads": torch.get_num_threads(),
        "cpus": sorted(masks),
    }
    os.write(1, json.dumps(seen).encode() + b"\n")


def loader():
    plain = torch.utils.data.DataLoader(torch.arange(16.0)[:, None], batch_size=2, shuffle=True)
    return cpuenv.watch(plain) if "watch" in sys.argv else plain


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.batches = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.batches.append(batch.flatten().tolist())
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)

    def on_train_end(self):
        report(self.global_rank, self.batches)


def with_fabric(fabric):
    batches = [batch.flatten().tolist() for batch in fabric.setup_dataloaders(loader())]
    report(fabric.global_rank, batches)


if __name__ == "__main__":
    if "apply" in sys.argv:
        cpuenv.apply()
    logging.disable(logging.INFO)
    lightning.seed_everything(0, verbose=False)
    how = {"accelerator": "cpu", "devices": 2, "strategy": STRATEGY}
    if KIND == "fabric":
        lightning.Fabric(**how).launch(with_fabric)
    else:
        lightning.Trainer(**how, max_epochs=1, barebones=True).fit(Model(), loader())
