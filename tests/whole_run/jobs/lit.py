"""A Lightning fit with slow validation and a slow disk."""

import time

from timers import first_step_begins, lasting, timed, timing

# isort: split
import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(256, 256)

    def training_step(self, batch):
        first_step_begins()
        self.log("loss", loss := self.layer(batch).sum())
        return loss

    def validation_step(self, batch):
        with timed("evaluation"):
            for _ in lasting(0.1):
                self.layer(batch)  # score

    def on_save_checkpoint(self, checkpoint):
        time.sleep(0.3)  # upload

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


trainer = lightning.Trainer(
    max_epochs=3, num_sanity_val_steps=0, gradient_clip_val=1, log_every_n_steps=1, enable_progress_bar=False
)
trainer.save_checkpoint = timing("checkpoint", trainer.save_checkpoint)
batches = torch.utils.data.DataLoader(torch.ones(20, 512, 256))
trainer.fit(Model(), batches, torch.utils.data.DataLoader(torch.ones(8, 512, 256)))  # fit
