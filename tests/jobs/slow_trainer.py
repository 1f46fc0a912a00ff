"""A stock Hugging Face Trainer, whose samples come from slow storage."""

import time

import torch
from transformers import Trainer, TrainingArguments


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 8000

    def __getitem__(self, index):
        time.sleep(0.01)
        return {"rows": torch.rand(8)}


class Model(torch.nn.Linear):
    def forward(self, rows):
        time.sleep(0.02)
        return {"loss": super().forward(rows).square().mean()}


settings = TrainingArguments("out", num_train_epochs=1, save_strategy="no", use_cpu=True)
Trainer(Model(8, 1), settings, train_dataset=Samples()).train()
