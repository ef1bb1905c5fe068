"""Lightning with ClipLoader. After a stop, the same command carries on.

torchrun --nproc-per-node 2 examples/frameworks/with_lightning.py train.lmdb val.lmdb checkpoints/
"""

import os
import sys
from collections.abc import Sized

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from lmdbvid import Clip, ClipLoader, LMDBVideoDataset, RandomResizedCrop

EPOCHS, BATCH_SIZE, SAVE_EVERY_STEPS = 4, 2, 2


class Classifier(lightning.LightningModule):
    def __init__(self, train_pack: str, val_pack: str) -> None:
        super().__init__()
        self.train_set = LMDBVideoDataset(train_pack, frames=Clip(4), crop=RandomResizedCrop(32))
        self.val_set = LMDBVideoDataset(val_pack, frames=4, crop=32)
        self.model = nn.Sequential(nn.Flatten(), nn.Linear(4 * 3 * 32 * 32, len(self.train_set.classes)))

    def train_dataloader(self) -> Sized:
        return ClipLoader(self.train_set, BATCH_SIZE, shuffle=True, workers=2, device=self.device)

    def val_dataloader(self) -> Sized:
        return ClipLoader(self.val_set, BATCH_SIZE, workers=2, device=self.device)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        # Not trainer.estimated_stepping_batches, after which Lightning does not restore the loader.
        total_steps = EPOCHS * len(self.train_dataloader())
        optimizer = torch.optim.AdamW(self.parameters(), 1e-3)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total_steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self.model(batch["video"] / 255), batch["label"])

    def validation_step(self, batch: dict[str, Tensor]) -> None:
        is_right = self.model(batch["video"] / 255).argmax(1) == batch["label"]
        self.log("accuracy", is_right.float().mean(), batch_size=len(is_right), sync_dist=True)


def fit(module: lightning.LightningModule, folder: str) -> None:
    trainer = lightning.Trainer(
        devices=os.environ.get("LOCAL_WORLD_SIZE", "auto"),  # as many as torchrun has started
        max_epochs=EPOCHS,
        use_distributed_sampler=False,  # lmdbvid's samplers take their rank's share by themselves
        callbacks=[
            ModelCheckpoint(f"{folder}/steps", save_last=True, every_n_train_steps=SAVE_EVERY_STEPS),
            ModelCheckpoint(f"{folder}/epochs", save_last=True),
        ],
        default_root_dir=folder,
    )
    trainer.fit(module, ckpt_path="last")


def main(train_pack: str, val_pack: str, folder: str) -> None:
    lightning.seed_everything(0)
    fit(Classifier(train_pack, val_pack), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
