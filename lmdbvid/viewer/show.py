"""A contact sheet of a pack, or of what a model gets from it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from PIL import Image

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.io.urls import require_local
from lmdbvid.packs import sheet
from lmdbvid.packs.store import Split, Store, default_rows
from lmdbvid.packs.video import Video, strips_of

from .samples import samples_of, strips_of_sample


def show(
    source: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    clips: int = 8,
    frames: int = sheet.FRAMES,
    classes: Sequence[str] | None = None,
    layout: str | None = None,
) -> Image.Image:
    """A contact sheet, with keys, labels and times. A notebook displays it; `output` saves it.

    Args:
        source: A pack's path, a Store, a split or a Video. Or a dataset, a sample or a batch, as the model
            gets it; pixels that are no longer uint8 are stretched back into view.
        clips, frames: At most this many of each, evenly spread.
        classes: The labels' names, for a batch.
        layout: For a batch whose channel axis is not evident.
    """
    checks.optional(checks.whole, clips=clips, frames=frames)
    if isinstance(source, str | os.PathLike):
        source = default_rows(Store(source), None)
    elif isinstance(source, Video):
        source = [source]
    if _holds_videos(source):
        strips = list(_strips_of_videos(source, clips, frames))
    else:
        strips = list(_strips_of_model_input(source, clips, frames, classes, layout))
    if not strips:
        raise InputError(
            f"show() finds no clips in this {type(source).__name__}. It takes a pack, a dataset or a batch "
            "whose pixels have 3 channels, or 1."
        )
    image = sheet.draw(strips)
    if output is not None:
        _save(image, output)
    return image


def _holds_videos(source: Any) -> bool:
    if isinstance(source, list):
        return all(isinstance(element, Video) for element in source)
    return isinstance(source, Store | Split)


def _strips_of_videos(videos: Store | Split | list[Video], clips: int, frames: int) -> Iterator[sheet.Strip]:
    for row in sheet.spread(len(videos), clips):
        yield from strips_of(videos[row], frames)


def _strips_of_model_input(
    source: Any, clips: int, frames: int, classes: Sequence[str] | None, layout: str | None
) -> Iterator[sheet.Strip]:
    # A dataset knows these two; a batch does not.
    classes = classes or getattr(source, "classes", ())
    layout = layout or getattr(source, "layout", None)
    for sample in samples_of(source, clips):
        yield from strips_of_sample(sample, classes, layout, max_views=clips, max_frames=frames)


def _save(image: Image.Image, path: str | os.PathLike[str]) -> None:
    require_local(path, "The picture that `show` writes")
    suffix = os.path.splitext(path)[1].lower()
    if Image.registered_extensions().get(suffix) not in Image.SAVE:
        raise InputError(f"{os.fspath(path)} has no picture's suffix. Use .png or .jpg.")
    image.save(path)
