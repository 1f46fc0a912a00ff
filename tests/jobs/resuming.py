"""Train with random augmentation, unbroken and resumed. Usage: trainer|lightning WISH...

Prints, for each wish and for 0 and 2 workers in the script, the weights of both runs.
"""

import json
import logging
import multiprocessing
import random
import sys
import tempfile
import time

import numpy
import torch

import cpuenv

if sys.argv[1] == "trainer":
    import tokenizers
    import transformers
    from transformers import Trainer
else:
    import lightning

EPOCHS, SAMPLES, BATCH = 3, 160, 8


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        time.sleep(0.004)
        return {"input_ids": [2 + index % 9, random.randrange(2, 20), numpy.random.randint(2, 20)]}


def with_trainer(folder, workers, resumes):
    class Model(torch.nn.Embedding):
        def forward(self, input_ids, attention_mask=None, token_type_ids=None, labels=None):
            return {
                "loss": (super().forward(input_ids)[..., 0] - (labels > 0).float()).square().mean()
            }

    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(20)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0", mask_token="w1"
    )
    settings = transformers.TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        dataloader_num_workers=workers,
        learning_rate=0.01,
        save_strategy="epoch",
        disable_tqdm=True,
        use_cpu=True,
    )
    torch.manual_seed(0)
    model, collator = Model(20, 1), transformers.DataCollatorForLanguageModeling(tokenizer)
    trainer = Trainer(model, settings, data_collator=collator, train_dataset=Texts())
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(f"{folder}/checkpoint-{SAMPLES // BATCH}" if resumes else None)
    return model.weight


def with_lightning(folder, workers, resumes):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def train_dataloader(self):
            def collate(texts):
                return torch.tensor([each["input_ids"] for each in texts]) * torch.rand(3)

            return torch.utils.data.DataLoader(
                Texts(), BATCH, shuffle=True, num_workers=workers, collate_fn=collate
            )

        def training_step(self, batch):
            return (self.layer(batch) - 1).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

        def on_save_checkpoint(self, saved):
            saved["states"] = torch.get_rng_state(), random.getstate(), numpy.random.get_state()

        def on_load_checkpoint(self, saved):
            setters = torch.set_rng_state, random.setstate, numpy.random.set_state
            for restore, state in zip(setters, saved["states"]):
                restore(state)

    lightning.seed_everything(0, workers=True, verbose=False)
    model, saver = (
        Model(),
        lightning.pytorch.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=EPOCHS, callbacks=[saver], **quiet)
    trainer.fit(model, ckpt_path=f"{folder}/epoch=0.ckpt" if resumes else None, weights_only=False)
    return model.layer.weight


def train(results, wish, *arguments):
    if wish != "bare":
        cpuenv.apply(num_workers=wish)
    torch.set_num_threads(1)
    results.put(globals()[f"with_{sys.argv[1]}"](*arguments).flatten().tolist())


def in_a_process(*arguments):
    context = multiprocessing.get_context("fork")
    process = context.Process(target=train, args=(results := context.SimpleQueue(), *arguments))
    process.start()
    process.join()
    assert process.exitcode == 0
    return results.get()


logging.disable(logging.INFO)
for wish in sys.argv[2:]:
    for workers in 0, 2:
        with tempfile.TemporaryDirectory() as folder:
            runs = [in_a_process(wish, folder, workers, resumes) for resumes in (False, True)]
        print(json.dumps({"wish": wish, "workers": workers, "runs": runs}), flush=True)
