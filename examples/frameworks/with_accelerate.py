"""Accelerate with ClipLoader. After a stop, the same command carries on.

torchrun --nproc-per-node 2 examples/frameworks/with_accelerate.py train.lmdb checkpoints/
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import Tensor, nn

from lmdbvid import Clip, ClipLoader, LMDBVideoDataset, RandomResizedCrop

EPOCHS, BATCH_SIZE, SAVE_EVERY_STEPS = 4, 2, 2


def compute_loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    return nn.functional.cross_entropy(model(batch["video"] / 255), batch["label"])


def save(accelerator: Accelerator, folder: Path, step: int) -> None:
    """A checkpoint gets its name only once every rank has written its part."""
    accelerator.save_state(str(folder / "unfinished"))
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        (folder / "unfinished").rename(folder / f"step-{step:09}")
    accelerator.wait_for_everyone()


def main(train_pack: str, folder: str) -> None:
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    set_seed(0)
    dataset = LMDBVideoDataset(train_pack, frames=Clip(4), crop=RandomResizedCrop(32))
    model = nn.Sequential(nn.Flatten(), nn.Linear(4 * 3 * 32 * 32, len(dataset.classes)))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

    loader = ClipLoader(dataset, BATCH_SIZE, shuffle=True, workers=2, device=accelerator.device)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    # Not the scheduler: a prepared one takes a step for each rank, and len(loader) is already one rank's.
    model, optimizer = accelerator.prepare(model, optimizer)
    accelerator.register_for_checkpointing(loader, scheduler)
    if checkpoints := sorted(Path(folder).glob("step-*")):
        accelerator.load_state(str(checkpoints[-1]))

    while loader.epoch < EPOCHS:
        for batch in loader:
            accelerator.backward(compute_loss(model, batch))
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            step = scheduler.last_epoch  # torch's name for how many steps it has taken
            if step % SAVE_EVERY_STEPS == 0:
                save(accelerator, Path(folder), step)


if __name__ == "__main__":
    main(*sys.argv[1:])
