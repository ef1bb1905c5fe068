"""What a dataset is told about each entry of pixels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import torch

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.lists.columns import normal
from lmdbvid.packs.table import MAIN_COLUMN, Table

from .crops import Cropper, as_cropper
from .pickers import Picker, as_picker
from .windows import Windows

_FRAME_REPORTS = ("frame_indices", "timestamps", "is_pad")
_CROP_REPORTS = ("crop", "flip")


@dataclass(frozen=True)
class View:
    """In `streams=`: one entry of a sample. What it leaves unset, it shares with the sample.

    What it sets, it draws for itself. Its frames are then reported as NAME_frame_indices, NAME_timestamps and
    NAME_is_pad, and its crop as NAME_crop and NAME_flip. Views of one source decode each frame once.

    Args:
        source: A stream or a media column. The default is the one of the view's own name.
        frames, crop, transform: As for the dataset, whose own they replace.
        dtype: uint16, of numpy or torch, gives RGB from 0 to 65535, with all the bits of deep video.
    """

    source: str | None = None
    _: KW_ONLY
    frames: Picker | int | None = None
    crop: Cropper | int | tuple[int, int] | None = None
    transform: Callable[..., Any] | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | None):
            raise InputError(
                f"A View's source must be the name of a stream or a column, not {self.source!r}."
            )
        if isinstance(self.frames, Windows):
            raise InputError("Give Windows to the dataset, and a view's own frames in its offsets=.")
        if not (self.transform is None or callable(self.transform)):
            raise InputError(f"A View's transform must be a function of a clip, not {self.transform!r:.80}.")


class Entry(NamedTuple):
    """A View, as a plan takes it."""

    name: str
    source: str | None = None  # None for the row itself
    is_column: bool = False
    is_list: bool = False
    frames: Picker | None = None
    crop: Cropper | None = None
    transform: Callable[..., Any] | None = None
    dtype: Any = None

    @property
    def shares_frames(self) -> bool:
        return self.frames is None and not self.is_column

    @property
    def shares_crop(self) -> bool:
        return self.crop is None and not self.is_column

    @property
    def reports(self) -> list[str]:
        """The names of the sample's other entries that are about this one."""
        own = [*(() if self.shares_frames else _FRAME_REPORTS), *(() if self.shares_crop else _CROP_REPORTS)]
        return [f"{self.name}_{report}" for report in own]


def checked_views(streams: Sequence[str] | Mapping[str, View]) -> dict[str, View]:
    names = checks.names("streams", streams)
    views = dict(streams) if isinstance(streams, Mapping) else dict.fromkeys(names, View())
    for name, view in views.items():
        if not isinstance(view, View):
            raise InputError(
                f"streams[{name!r}] must be an lmdbvid.View, such as View('video'), not {view!r}."
            )
    return views


def entries_of(views: Mapping[str, View], table: Table) -> list[Entry]:
    """Without any view, a sample shows the row itself as "video"."""
    sources = [view.source or name for name, view in views.items()]
    columns = dict(table.media_columns)
    # The usual column has the name of the usual stream. Alone, or beside other streams, it is that stream.
    if columns.get(MAIN_COLUMN) is False and (
        len(columns) == 1 or not set(map(normal, sources)) <= columns.keys()
    ):
        del columns[MAIN_COLUMN]
    entries = []
    for source, (name, view) in zip(sources, views.items(), strict=True):
        is_column = normal(source) in columns
        entries.append(
            Entry(
                name,
                normal(source) if is_column else source,
                is_column,
                is_column and columns[normal(source)],
                None if view.frames is None else as_picker(view.frames),
                as_cropper(view.crop),
                view.transform,
                str(view.dtype).removeprefix("torch.") if isinstance(view.dtype, torch.dtype) else view.dtype,
            )
        )
    return entries or [Entry("video")]


def check_names(
    entries: Sequence[Entry], fields: Sequence[str], windows: Windows | None, *, with_audio: bool
) -> None:
    """Refuse an entry whose place in a sample another would take, and windows that cannot apply."""
    names = [entry.name for entry in entries]
    taken = [*_FRAME_REPORTS, *_CROP_REPORTS, *(report for entry in entries for report in entry.reports)]
    if with_audio:
        taken += ["audio", "has_audio"]
    if windows:
        taken.append("start")
        _check_windows(windows, entries, fields)
    for name in names:
        if name in taken:
            raise InputError(
                f"streams= names {name!r}, but samples have another entry of that name, which would replace "
                f"its pixels. Rename it, as in streams={{'pixels': View({name!r})}}."
            )


def _check_windows(windows: Windows, entries: Sequence[Entry], fields: Sequence[str]) -> None:
    if not any(entry.shares_frames for entry in entries):
        raise InputError("No view takes the frames of Windows: each has its own, or is of a media column.")
    for entry in entries:
        if entry.is_column and entry.frames is None:
            raise InputError(f"Windows count the row's frames, so give {entry.name!r} a View(frames=...).")
    names = [*(entry.name for entry in entries if entry.shares_frames), *fields]
    for name in windows.offsets or ():
        if name not in names:
            raise InputError(
                f"offsets= names {name!r}, but windows apply only to {names}. Add a stream to streams=, and "
                "a per-frame array to fields=."
            )
        if f"{name}_is_pad" in [*(entry.name for entry in entries), *fields]:
            raise InputError(
                f"offsets= adds '{name}_is_pad' to each sample, which streams= or fields= name too. "
                "Leave that out."
            )
