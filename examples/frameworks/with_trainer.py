"""Hugging Face's Trainer with ClipLoader. After a stop, the same command carries on.

torchrun --nproc-per-node 2 examples/frameworks/with_trainer.py train.lmdb val.lmdb checkpoints/
"""

import os
import sys
from typing import Any

import torch
from torch.utils.data import default_collate
from transformers import (
    TimesformerConfig,
    TimesformerForVideoClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

from lmdbvid import Clip, ClipLoader, LMDBVideoDataset, RandomResizedCrop

EPOCHS, BATCH_SIZE, SAVE_EVERY_STEPS = 4, 2, 2


class ClipTrainer(Trainer):
    def get_train_dataloader(self) -> Any:
        assert self.train_dataset is not None
        args = self.args
        seed = args.seed if args.data_seed is None else args.data_seed
        return ClipLoader(
            self.train_dataset, args.train_batch_size, shuffle=True, seed=seed, workers=2, device=args.device
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        # Trainer's own way to skip batches works only on a DataLoader.
        dataloader.set_epoch(int(self.state.epoch))
        samples_done = num_batches * dataloader.batch_size
        dataloader.load_state_dict(dataloader.sampler.state_dict(consumed=samples_done))
        return dataloader

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        outputs = model(pixel_values=inputs["video"] / 255, labels=inputs["label"])
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def make_model(classes: list[str]) -> TimesformerForVideoClassification:
    """A tiny one. Yours will come from `from_pretrained`."""
    config = TimesformerConfig(
        image_size=32,
        num_frames=4,
        hidden_size=24,
        intermediate_size=24,
        num_hidden_layers=1,
        id2label=dict(enumerate(classes)),
    )
    return TimesformerForVideoClassification(config)


def main(train_pack: str, val_pack: str, folder: str) -> None:
    set_seed(0)
    os.makedirs(folder, exist_ok=True)
    train_set = LMDBVideoDataset(train_pack, frames=Clip(4), crop=RandomResizedCrop(32))
    val_set = LMDBVideoDataset(val_pack, frames=4, crop=32)
    model = make_model(train_set.classes)

    args = TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        save_steps=SAVE_EVERY_STEPS,
        eval_strategy="epoch",
        use_cpu=not torch.accelerator.is_available(),
        remove_unused_columns=False,  # or evaluation loses "video", which the model has no parameter for
        label_names=["label"],
    )
    trainer = ClipTrainer(model, args, default_collate, train_dataset=train_set, eval_dataset=val_set)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
