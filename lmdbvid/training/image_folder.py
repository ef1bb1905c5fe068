"""A pack in place of torchvision's ImageFolder."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import Dataset

from ..store.store import Store


class LMDBImageFolder(Dataset[tuple[Any, Any]]):
    """(RGB PIL image, label) through `transform` and `target_transform`. A video gives its first frame."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        transform: Callable[[Image.Image], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        split: str | None = None,
    ) -> None:
        self.rows = Store(path)._rows(split)
        self.transform, self.target_transform = transform, target_transform

    @property
    def classes(self) -> list[str]:
        return self.rows.classes

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes) if name}

    @property
    def targets(self) -> NDArray[np.int64]:
        return self.rows.columns("label")["label"]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        video = self.rows[index]
        image = Image.fromarray(video.read([0])[0])
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(video.label) if self.target_transform else video.label,
        )
