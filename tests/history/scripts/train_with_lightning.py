"""Trains for 8 steps, with a checkpoint every 4. `crash` stops at step 6, and `resume` goes on."""

import sys

import lightning
import torch

from tracker.lightning import TrackerCallback


class Model(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.embedding = torch.nn.Embedding(16, width)

    def training_step(self, batch):
        if sys.argv[1] == "crash" and self.global_step == 6:
            raise RuntimeError("CUDA out of memory")
        self.log("loss", 100.0 - (self.global_step + 1))
        return self.embedding(batch["input_ids"]).sum()

    def validation_step(self, batch):
        self.log("val_loss", 0.5)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


batches = torch.utils.data.DataLoader([{"input_ids": ids} for ids in torch.ones(16, 5).long()], 4)
trainer = lightning.Trainer(
    max_epochs=2,
    log_every_n_steps=2,
    logger=False,
    accelerator="cpu",
    enable_progress_bar=False,
    callbacks=[TrackerCallback("llm", "tiny")],
)
checkpoint = "checkpoints/epoch=0-step=4.ckpt" if sys.argv[1] == "resume" else None
trainer.fit(Model(3), batches, batches, ckpt_path=checkpoint)
