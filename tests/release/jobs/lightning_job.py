"""The names that the manual's page on Lightning takes for granted."""

import functools

import lightning
from lightning.pytorch.demos.boring_classes import BoringModel

model = BoringModel()
loader = model.train_dataloader()
Trainer = functools.partial(lightning.Trainer, max_steps=10)
