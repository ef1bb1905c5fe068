"""A pack in place of torchvision's ImageFolder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lmdbvid.errors import InputError
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.reading.read import ranges_to_read
from lmdbvid.packs.store import Store
from lmdbvid.packs.video import raw_of, reader_of
from lmdbvid.training import generators

from .base import PackDataset
from .context import current
from .seeds import SampleSeeds


class LMDBImageFolder(PackDataset[tuple[Any, Any]]):
    """(RGB PIL image, label) through `transform` and `target_transform`. A video gives its first frame.

    Like torchvision, it reads a path with the files' own numbers. Pass a `Store` for what a viewer shows.

    Args:
        root: torchvision's name for `path`.
        classes: As for `LMDBVideoDataset`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Store | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        root: str | os.PathLike[str] | Store | None = None,
        split: str | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        given = [one for one in (path, root) if one is not None]
        if len(given) != 1:
            raise InputError("LMDBImageFolder takes the pack once: as its first argument, or as root=.")
        store = given[0] if isinstance(given[0], Store) else Store(given[0], colors="stored")
        super().__init__(store, split, classes, seed=0)
        self.root = str(self.store.path)
        self.transform, self.target_transform = transform, target_transform

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes) if name}

    @property
    def targets(self) -> NDArray[np.int64]:
        labels: NDArray[np.int64] = self.relabelled(self.rows.columns("label")["label"])
        return labels

    @property
    def samples(self) -> Sequence[tuple[str, int]]:
        """The key and the label of each image. They are read when asked for, and not kept."""
        return _Samples(self)

    imgs = samples

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        video = self.rows[index]
        if raw_of(video):
            raise InputError(f"{video.key!r} is a raw stream, and no picture. Read it with LMDBVideoDataset.")
        image = Image.fromarray(video.read([0])[0])
        label = self.relabelled(video.label)
        seeds = self._begin_read(index, current.get())[1] if self.runs_user_code else None
        with generators.seeded(seeds.global_seed) if seeds else contextlib.nullcontext():
            return (
                self.transform(image) if self.transform else image,
                self.target_transform(label) if self.target_transform else label,
            )

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[tuple[Any, Any]]] | None:
        """What a DataLoader calls, if there is one: that bypasses a wrapper which forwards all attributes."""
        return self._read_batch if self.remote_folder else None

    @property
    def runs_user_code(self) -> bool:
        return bool(self.transform or self.target_transform)

    def prefetch_sample(self, index: int, seeds: SampleSeeds | None) -> None:
        video = self.rows[index]
        plan = plan_frames(reader_of(video), [video.first_frame])
        video.item.blob.hold(ranges_to_read(plan, may_sweep=False))


class _Samples(Sequence[tuple[str, int]]):
    def __init__(self, dataset: LMDBImageFolder) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset.rows)

    @overload
    def __getitem__(self, index: int) -> tuple[str, int]: ...
    @overload
    def __getitem__(self, index: slice) -> list[tuple[str, int]]: ...
    def __getitem__(self, index: int | slice) -> tuple[str, int] | list[tuple[str, int]]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        video = self._dataset.rows[index]
        return video.key, self._dataset.relabelled(video.label)
