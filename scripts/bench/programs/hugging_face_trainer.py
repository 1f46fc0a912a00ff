"""Fine-tune a small pretrained encoder to classify sentences."""

import torch
from datasets import Dataset
from sentences import sentences
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, texts = AutoTokenizer.from_pretrained(NAME), sentences(120)
data = Dataset.from_dict({"text": texts, "label": [len(text) % 2 for text in texts]})
data = data.map(lambda rows: tokenizer(rows["text"], truncation=True), batched=True)
model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
on_cpu = not torch.cuda.is_available()
settings = TrainingArguments("out", num_train_epochs=1, save_strategy="no", use_cpu=on_cpu)
Trainer(model, settings, train_dataset=data, processing_class=tokenizer).train()
