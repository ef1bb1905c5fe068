"""Train a small video classifier under DDP, with a checkpoint. Kill it, and the same command carries on.

python examples/train.py build/train [--transcode]

The clips are generated, and their class is the direction in which they move. No single frame shows that, so
the model learns only if the frames come in order, with the right labels.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from lmdbvid import Clip, ClipLoader, LMDBVideoDataset, RandomCrop, pack

sys.path.append(str(Path(__file__).resolve().parent.parent))  # for the generator of clips
from tools.sample_media import make_dataset


def make_packs(options: argparse.Namespace) -> None:
    for name, clips, seed in (("train", options.clips, 0), ("test", options.clips // 2, 10**6)):
        if not (path := options.folder / f"{name}.lmdb").joinpath("data.mdb").exists():
            videos = make_dataset(options.folder / name, clips=clips, frames=16, size=(64, 64), seed=seed)
            pack(videos, path, transcode=options.transcode)


def make_model(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(3, 16, (3, 5, 5), (1, 2, 2)),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.Conv3d(16, 32, 3, (1, 2, 2)),
        nn.GroupNorm(4, 32),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    )


def train(rank: int, options: argparse.Namespace, rendezvous: str) -> None:
    gpu = torch.cuda.device_count() >= options.ranks
    device = torch.device(f"cuda:{rank}" if gpu else "cpu")
    if gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if gpu else "gloo", rendezvous, rank=rank, world_size=options.ranks)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    delivery = {"workers": 1, "device": device, "mean": 0.5, "std": 0.25}
    dataset = LMDBVideoDataset(
        options.folder / "train.lmdb", frames=Clip(6), crop=RandomCrop(40), layout="CTHW"
    )
    loader = ClipLoader(dataset, 16, shuffle=True, **delivery)
    model = make_model(len(dataset.classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    parts, checkpoint = {"model": model, "optimizer": optimizer, "loader": loader}, options.folder / "last.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location=device).items():
            parts[name].load_state_dict(state)

    parallel = nn.parallel.DistributedDataParallel(model)
    while loader.epoch < options.epochs:
        for batch in loader:
            loss = nn.functional.cross_entropy(parallel(batch["video"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if rank == 0:
                at, pixels = loader.state_dict(), batch["video"].sum()
                print(
                    f"epoch {at['epoch']} sample {at['position']} pixels {pixels:.1f} loss {loss:.4f}",
                    flush=True,
                )
                torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.new")
                os.replace(f"{checkpoint}.new", checkpoint)

    held_out = LMDBVideoDataset(options.folder / "test.lmdb", frames=6, layout="CTHW")
    right = torch.zeros((), device=device)
    with torch.no_grad():
        for batch in ClipLoader(held_out, 16, **delivery):  # each clip exactly once, over all ranks
            right += (model(batch["video"]).argmax(1) == batch["label"]).sum()
    dist.all_reduce(right)
    if rank == 0:
        print(f"accuracy {right / len(held_out):.1%} on {len(held_out)} held-out clips")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the clips, the packs and the checkpoint")
    parser.add_argument("--transcode", action="store_true")
    for option, default in {"clips": 256, "epochs": 20, "ranks": 2}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments = parser.parse_args()
    make_packs(arguments)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(train, (arguments, f"file://{scratch}/ranks"), arguments.ranks)
