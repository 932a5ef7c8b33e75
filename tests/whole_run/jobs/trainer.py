"""A transformers Trainer that evaluates on that many rows."""

import sys
import time

from timers import first_step_begins, seconds

# isort: split
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Clock(TrainerCallback):
    def on_step_begin(self, *args, **kwargs):
        first_step_begins()

    def on_step_end(self, *args, **kwargs):
        self.since = time.perf_counter()

    def on_evaluate(self, *args, **kwargs):
        self.count("evaluation")

    def on_save(self, *args, **kwargs):
        self.count("checkpoint")

    def count(self, phase):
        seconds[phase] += time.perf_counter() - self.since
        self.since = time.perf_counter()


row = {"input_ids": torch.arange(64), "labels": torch.arange(64)}
config = GPT2Config(n_layer=2, n_embd=128, n_head=2, vocab_size=512, bos_token_id=0, eos_token_id=0)
arguments = TrainingArguments(
    "saved",
    max_steps=30,
    eval_strategy="steps",
    eval_steps=10,
    save_steps=15,
    logging_steps=1,
    per_device_train_batch_size=4,
    prediction_loss_only=True,
    disable_tqdm=True,
    report_to=[],
    use_cpu=True,
)
data = {"train_dataset": [row] * 120, "eval_dataset": [row] * int(sys.argv[1])}
trainer = Trainer(GPT2LMHeadModel(config), arguments, callbacks=[Clock()], **data)
trainer.train()  # train
