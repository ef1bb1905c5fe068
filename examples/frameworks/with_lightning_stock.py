"""Lightning with a stock DataLoader. After a stop, the same command carries on.

torchrun --nproc-per-node 2 examples/frameworks/with_lightning_stock.py train.lmdb val.lmdb checkpoints/
"""

import sys
from collections.abc import Sized

import lightning
from torch.utils.data import DataLoader
from with_lightning import BATCH_SIZE, Classifier, fit

from lmdbvid import EpochSampler


class StockClassifier(Classifier):
    def train_dataloader(self) -> Sized:
        sampler = EpochSampler(self.train_set)
        loader = DataLoader(
            self.train_set, BATCH_SIZE, sampler=sampler, num_workers=2, persistent_workers=True
        )
        # Lightning starts the workers before it calls set_epoch, so a resumed run would replay epoch 0.
        epoch, batches_done = divmod(self.global_step, len(loader))
        sampler.set_epoch(epoch)
        sampler.load_state_dict(sampler.state_dict(consumed=batches_done * BATCH_SIZE))
        return loader

    def val_dataloader(self) -> Sized:
        return DataLoader(self.val_set, BATCH_SIZE, sampler=EpochSampler(self.val_set, shuffle=False))


def main(train_pack: str, val_pack: str, folder: str) -> None:
    lightning.seed_everything(0)
    fit(StockClassifier(train_pack, val_pack), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
