"""Cached latents with text embeddings of unequal length: made once, and then trained on without decoding.

lmdbvid pack videos/ out.lmdb --annotations captions.csv
python examples/latents.py out.lmdb
"""

import sys
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from lmdbvid import Buckets, BucketSampler, ClipLoader, LMDBVideoDataset, annotate

# A caption describes a clip from its start, and a latent is made only once.
BUCKETS = Buckets({(16, 48, 80): 2, (16, 80, 48): 2}, from_start=True)


def encode_video(pixels: torch.Tensor) -> torch.Tensor:
    """In place of a VAE."""
    return torch.nn.functional.avg_pool3d(pixels / 127.5 - 1, (4, 8, 8)).bfloat16()


def encode_text(text: str) -> torch.Tensor:
    """In place of a text encoder: a row for each word."""
    return torch.tensor([[len(word), sum(word.encode())] for word in text.split()], dtype=torch.bfloat16)


def cache(path: str) -> None:
    dataset = LMDBVideoDataset(
        path, frames=BUCKETS.frames, crop=BUCKETS.crop, layout="CTHW", fields=["row_id", "text"]
    )
    rows = (
        {"row_id": row_id, "latent": latent, "embedding": encode_text(text)}
        for batch in ClipLoader(dataset, batch_sampler=BucketSampler(dataset, BUCKETS))
        for row_id, latent, text in zip(
            batch["row_id"].tolist(), encode_video(batch["video"]), batch["text"], strict=True
        )
    )
    annotate(path, rows, update=True)


def pad_texts(samples: list[dict[str, Any]]) -> dict[str, Any]:
    embeddings = [sample.pop("embedding") for sample in samples]
    is_word = [torch.ones(len(embedding), dtype=torch.bool) for embedding in embeddings]
    batch: dict[str, Any] = default_collate(samples)
    return batch | {
        "embedding": pad_sequence(embeddings, batch_first=True),
        "is_word": pad_sequence(is_word, batch_first=True),
    }


def loader(path: str) -> ClipLoader:
    dataset = LMDBVideoDataset(path, frames=0, fields=["latent", "embedding"])
    return ClipLoader(dataset, batch_sampler=BucketSampler(dataset, BUCKETS), collate_fn=pad_texts)


if __name__ == "__main__":
    cache(sys.argv[1])
    for batch in loader(sys.argv[1]):
        print(tuple(batch["latent"].shape), tuple(batch["embedding"].shape), batch["is_word"].sum(1).tolist())
