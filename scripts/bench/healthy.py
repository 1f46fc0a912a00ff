"""Jobs with no fault, in which doctor should find none. Usage: lightning|trainer|pool"""

import logging
import sys
import tempfile
import warnings

import jobs

STEPS = 400


def lightning() -> None:
    import lightning
    import models
    import torch

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layers = models.perceptron()

        def training_step(self, batch: torch.Tensor) -> torch.Tensor:
            return self.layers(batch).square().mean()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters())

    loader = torch.utils.data.DataLoader(torch.randn(8192, 572), batch_size=256)
    how = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
    lightning.Trainer(**how, max_steps=STEPS).fit(Model(), loader)


def trainer() -> None:
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
            return {"loss": super().forward(x).square().mean()}

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True,
            max_steps=STEPS // 2, per_device_train_batch_size=128,
        )  # fmt: skip
        rows = [{"x": row} for row in torch.randn(2048, 1024)]
        Trainer(Model(1024, 2048), arguments, train_dataset=rows).train()


def pool() -> None:
    step = jobs.busy_pool()
    for _ in range(STEPS // 4):
        step()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]]()
