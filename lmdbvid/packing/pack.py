"""`pack`: the way in."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Iterable, Sequence, Sized
from pathlib import Path

import av

from .. import __version__, checks
from ..compat import cores
from ..errors import InputError, PackError
from ..media.ingest import Settings
from ..media.transcode import DEFAULT_CRF, Transcode
from ..sources.folder import Folder
from ..sources.item import Item, Skipped
from ..storage import manifest
from ..storage.format import DATA_FILE
from .draft import Draft
from .fill import Filler
from .report import PackReport, report
from .workspace import check_replaceable, workspace


def pack(
    source: str | os.PathLike[str] | Iterable[Item],
    output: str | os.PathLike[str],
    *,
    transcode: bool = False,
    short_side: int | None = None,
    fps: float | None = None,
    crf: float | None = None,
    frame_folders: bool = False,
    source_fps: float = 30.0,
    classes: Sequence[str] | None = None,
    keep_damaged: bool = False,
    strict: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> PackReport:
    """Pack a folder, or an iterable of `Item`, into the folder `output`.

    Files that cannot be read are skipped and listed. If the run stops, the same call carries on with it.

    Args:
        transcode: Re-encode videos for random access. The default copies their packets, without loss.
        short_side: Shrink to this: stills always (to JPEG), and videos with `transcode`. Never enlarges.
        fps: With `transcode`, keep only the frames on screen at this rate, at their own timestamps.
        crf: With `transcode`, x264's quality: lower is better and larger.
        frame_folders: Take each folder of images as one video, in natural order.
        source_fps: The rate of videos that are made of frame files.
        classes: Class names in the order of their numbers. The default is sorted order.
        keep_damaged: Keep what decodes of a damaged video, and flag it.
        strict: Raise at the end if anything was skipped. The pack is written all the same.
        overwrite: Replace an existing pack, once the new one is complete.
        workers: Processes; by default one per core.
        progress: List skipped files on stderr, with a progress bar if that is a terminal.
    """
    settings = _settings(transcode, short_side, fps, crf, source_fps, keep_damaged)
    workers = cores() if workers is None else checks.whole("workers", workers)
    output = Path(os.path.realpath(output))
    check_replaceable(output, overwrite=True)  # before anything is created inside it
    with workspace(output) as work:
        check_replaceable(output, overwrite=overwrite)
        items: Iterable[Item | Skipped]
        folder = None
        if isinstance(source, str | os.PathLike):
            items = folder = Folder(os.fspath(source), frame_folders=frame_folders, exclude=str(output))
            classes = folder.classes() if classes is None else classes
        else:
            items = source
        with contextlib.closing(
            Draft(work / DATA_FILE, dataclasses.asdict(settings), restart=overwrite)
        ) as draft:
            Filler(draft, progress=progress, total=_count(items) if progress else None).fill(
                items, settings, workers
            )
            _refuse_empty(draft, folder)
            names = draft.class_names(list(classes or []))
            draft.write_catalogue(names)
            draft.seal(
                names,
                replaces=manifest.current_id(output),
                lmdbvid=__version__,
                ffmpeg=av.ffmpeg_version_info,
            )
        manifest.publish_whole(output, draft.path)
    result = report(output, _notes(folder))
    if short_side and not transcode and result.videos:
        result.notes.insert(0, "--short-side shrinks videos only with --transcode; they kept their size.")
    if strict and result.num_skipped:
        raise PackError(f"{result.num_skipped:,} skipped, and --strict was given. {output} holds the rest.")
    return result


def _settings(
    transcode: bool,
    short_side: int | None,
    fps: float | None,
    crf: float | None,
    source_fps: float,
    keep_damaged: bool,
) -> Settings:
    if not transcode and (fps is not None or crf is not None):
        raise InputError("--fps and --crf re-encode the videos, so they need --transcode.")
    short_side = None if short_side is None else checks.whole("short_side", short_side, 2)
    fps = None if fps is None else checks.positive("fps", fps)
    crf = DEFAULT_CRF if crf is None else checks.between("crf", crf, 0, 51)
    source_fps = checks.between("source_fps", source_fps, 0.001, 1e6)
    return Settings(
        Transcode(short_side, fps, crf) if transcode else None, short_side, source_fps, keep_damaged
    )


def _count(items: Iterable[Item | Skipped]) -> int | None:
    if isinstance(items, Sized):
        return len(items)
    # A second walk is only worth it for someone who is watching.
    return sum(1 for _ in items) if isinstance(items, Folder) and sys.stderr.isatty() else None


def _refuse_empty(draft: Draft, folder: Folder | None) -> None:
    if not draft.is_empty():
        return
    reasons = "".join(f"\n  {key}: {reason}" for key, reason in itertools.islice(draft.skipped(), 5))
    draft.discard()
    where = f"in {folder.root}" if folder else "among the items"
    raise PackError(f"Nothing was packed: there is no readable video or image {where}.{reasons}")


def _notes(folder: Folder | None) -> list[str]:
    if folder and folder.looks_like_frames:
        return [
            f"{folder.looks_like_frames!r} looks like a folder of frames, and each became an image. "
            "With --frame-folders, each such folder is one video."
        ]
    return []
