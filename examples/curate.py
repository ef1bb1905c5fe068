"""From long videos to training on cached latents: scenes, scores, captions, a filter, latents, buckets.

pip install lmdbvid scenedetect
python examples/curate.py work/

A second day adds a video, fixes a caption and erases another video. It makes its own videos.
The scorer, the captioner and the VAE are tiny stand-ins for your models.
"""

import io
import multiprocessing
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import torch
from scenedetect import ContentDetector, FrameTimecode
from torch.utils.data import Subset

from lmdbvid import (
    Buckets,
    BucketSampler,
    ClipLoader,
    Item,
    LMDBVideoDataset,
    Store,
    annotate,
    pack,
    remove,
    select,
    tag,
)

COLOURS = ("red", "green", "blue")
SCENES = [(24, 2), (40, 0), (40, 3), (20, 1), (36, 2)]  # frames, and pixels of motion in each
SIZES = {"wide.mp4": (48, 80), "tall.mp4": (80, 48)}
BUCKETS = Buckets({(16, 48, 80): 4, (32, 48, 80): 2, (16, 80, 48): 4, (32, 80, 48): 2})
RANKS = 2


def long_video(height: int, width: int) -> bytes:
    """Stripes that slide, in another colour in each scene."""
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", 24, height=height, width=width)
        for scene, (num_frames, speed) in enumerate(SCENES):
            for frame in range(num_frames):
                pixels = np.full((height, width, 3), 30, np.uint8)
                pixels[..., scene % 3] = 180 + 60 * np.sin((np.arange(width) + speed * frame) / 8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file.getvalue()


def scenes(path: Path, keys: Iterable[str]) -> Iterator[dict]:
    for video in map(Store(path).__getitem__, keys):
        detector, cuts = ContentDetector(threshold=18), [0]
        for index, frame in video.iter_frames(size=(32, 32)):  # one frame in memory at a time
            found = detector.process_frame(FrameTimecode(index, video.fps), frame[..., ::-1].copy())  # BGR
            cuts += [cut.frame_num for cut in found]
        for start, end in pairwise([*cuts, video.num_frames]):
            yield {"path": video.key, "start_frame": start, "end_frame": end}


def clips(path: Path) -> Iterator[tuple[int, torch.Tensor]]:
    for sample in LMDBVideoDataset(path, split="new", frames=8, fields=["row_id"]):
        yield sample["row_id"], sample["video"].float()


def motion(pixels: torch.Tensor) -> float:
    return pixels.diff(dim=0).abs().mean().item()


def caption(pixels: torch.Tensor) -> str:
    return f"{COLOURS[pixels.mean((0, 2, 3)).argmax()]} stripes"


def vae(pixels: torch.Tensor) -> torch.Tensor:
    """(B, C, T, H, W) to (B, C, T / 4, H / 8, W / 8)."""
    return torch.nn.functional.avg_pool3d(pixels / 127.5 - 1, (4, 8, 8)).bfloat16()


def cache_latents(path: Path, rank: int) -> int:
    """Encode those of this rank's rows that have no latent yet. If it is killed, run it again."""
    store = Store(path)
    good = store.split("good")
    to_do = f"row_id % {RANKS} = {rank} AND latent IS NULL"
    rows = np.flatnonzero(np.isin(good.table(["row_id"])["row_id"], good.table(["row_id"], to_do)["row_id"]))
    if not len(rows):
        return 0
    dataset = LMDBVideoDataset(
        store, split="good", frames=BUCKETS.frames, crop=BUCKETS.crop, layout="CTHW", fields=["row_id"]
    )
    share = Subset(dataset, rows)
    for batch in ClipLoader(share, sampler=BucketSampler(share, BUCKETS, rank=0, world_size=1)):
        pairs = zip(batch["row_id"].tolist(), vae(batch["video"]), strict=True)
        # A kill loses only the update in progress. With real data, save every few minutes.
        annotate(path, [{"row_id": n, "latent": latent} for n, latent in pairs], split="good", update=True)
    return len(rows)


def train(path: Path, epochs: int = 5) -> list[float]:
    """A denoiser, on batches of one shape each. No video is decoded."""
    dataset = LMDBVideoDataset(path, split="good", frames=0, fields=["latent", "text"], defaults={"text": ""})
    loader = ClipLoader(dataset, sampler=BucketSampler(dataset, BUCKETS))
    model, losses = torch.nn.Conv3d(3, 3, 1), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(epochs):
        for batch in loader:
            latent = batch["latent"].float()
            loss = torch.nn.functional.mse_loss(model(latent + 0.1 * torch.randn_like(latent)), latent)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"loss {losses[-1]:.3f} on {tuple(latent.shape)}: {batch['text']}")
    return losses


def add_videos(path: Path, sizes: dict[str, tuple[int, int]]) -> None:
    """The same steps on every day. Scores and latents are computed only for the new clips."""
    pack([Item(key, long_video(*size)) for key, size in sizes.items()], path, append=True)
    annotate(path, scenes(path, sizes), split="clips", append=True)
    select(path, "new", source="clips", where="motion IS NULL")
    for name, model in (("motion", motion), ("text", caption)):  # each adds a field, and keeps the others
        annotate(
            path, ({"row_id": n, name: model(clip)} for n, clip in clips(path)), split="new", update=True
        )
    select(path, "good", source="clips", where="motion > 0.5 AND num_frames >= 16")  # latents stay
    with ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as ranks:  # as torchrun would
        print("new latents by rank:", list(ranks.map(cache_latents, [path] * RANKS, range(RANKS))))


def first_day(path: Path) -> list[float]:
    add_videos(path, SIZES)
    tag(path, "day1")
    return train(path)


def second_day(path: Path) -> list[float]:
    add_videos(path, {"late.mp4": (48, 80)})
    first_id = Store(path).split("good").columns("row_id")["row_id"][0]
    annotate(path, [{"row_id": first_id, "text": "red stripes, sliding left"}], split="good", update=True)
    print(remove(path, ["tall.mp4"], erase=True))  # with its clips and their latents, from every version
    for store in (Store(path, version="day1"), Store(path)):
        good = store.split("good")
        print(f"version {store.version}: {len(good)} good clips, the first of {good[0].meta['text']}")
    return train(path)


if __name__ == "__main__":
    first_day(Path(sys.argv[1]) / "curated.lmdb")
    second_day(Path(sys.argv[1]) / "curated.lmdb")
