"""`pack`: the way in."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import checks
from ..compat import cores
from ..errors import InputError, PackError
from ..media.ingest import Settings
from ..media.transcode import DEFAULT_CRF, Transcode
from ..sources.item import Item, Skipped
from ..sources.legacy import LegacyLMDB
from ..sources.lists.row import ListOptions
from ..sources.selection import Selection
from ..storage.snapshot import DEFAULT_SPLIT, Snapshot
from . import cluster, local
from .annotate import Classes, check_name, class_list
from .fill import Run
from .report import PackReport, report
from .shards import MAX_SHARDS, Shard, pack_part
from .workspace import check_replaceable, is_vacant


def pack(
    source: str | os.PathLike[str] | Iterable[Item | Skipped],
    output: str | os.PathLike[str],
    *,
    transcode: bool = False,
    short_side: int | None = None,
    fps: float | None = None,
    crf: float | None = None,
    frame_folders: bool = False,
    source_fps: float = 30.0,
    audio: bool = True,
    audio_files: bool = False,
    keep_damaged: bool = False,
    annotations: str | os.PathLike[str] | None = None,
    split: str = DEFAULT_SPLIT,
    classes: Classes = None,
    format: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    part: str | None = None,
    scheduler: str | None = None,
    shards: int | None = None,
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
        audio: Keep the videos' sound.
        audio_files: Also pack files that hold sound alone.
        keep_damaged: Keep what decodes of a damaged video, and flag it.
        annotations: A list: pack the files that it names, and keep its rows as a split. `split`, `classes`,
            `format`, `path_column`, `label_column` and `encoding` are as for `annotate`.
        strict: Raise at the end if anything was skipped. The pack is written all the same.
        overwrite: Replace an existing pack, once the new one is complete.
        append: Add the keys that an existing pack lacks. Running readers keep what they opened.
        part: Such as "3/64": pack that slice alone, counted from 0. `finish` publishes them all.
        scheduler: The address of a Dask scheduler, whose workers see the same paths: pack there.
        shards: With `scheduler`, how many files to write; by default 4 for each of the cluster's threads.
        workers: Processes; by default one per core, and one for each thread of a cluster.
        progress: List skipped files on stderr, with a progress bar if that is a terminal.
    """
    if append and overwrite:
        raise InputError("Pass --append or --overwrite, not both.")
    if audio_files and not audio:
        raise InputError("Pass --audio-files or --no-audio, not both.")
    if sum([append, part is not None, scheduler is not None]) > 1:
        raise InputError("Pass only one of --append, --part and --scheduler. `lmdbvid merge` joins packs.")
    if shards is not None and (scheduler is None or checks.whole("shards", shards) > MAX_SHARDS):
        raise InputError(f"--shards needs --scheduler, and can be at most {MAX_SHARDS:,}.")
    shard = None if part is None else Shard.parse(part)
    checks.optional(checks.whole, workers=workers)
    settings = Settings(
        transcode=_transcode(transcode, short_side, fps, crf),
        short_side=None if short_side is None else checks.whole("short_side", short_side, 2),
        source_fps=checks.between("source_fps", source_fps, 0.001, 1e6),
        keep_damaged=keep_damaged,
        audio=audio,
        audio_files=audio_files,
    )
    run = Run(settings, workers or (1 if scheduler else cores()), progress, overwrite)
    output = Path(os.path.realpath(output))
    check_replaceable(output, overwrite=True)  # before anything is created inside it
    append = append and not is_vacant(output)
    selection = Selection(
        source,
        annotations={} if annotations is None else {check_name(split): os.fspath(annotations)},
        options=ListOptions(format, path_column, label_column, encoding),
        classes=class_list(classes),
        known_classes=Snapshot(output).class_lists() if append else [],
        default_split=split,
        frame_folders=frame_folders,
        exclude=str(output),
    )
    with contextlib.closing(selection):
        if shard:
            result = pack_part(selection, output, run, shard)
        else:
            if scheduler is not None:
                notes = cluster.create(selection, output, run, scheduler, shards)
            else:
                notes = (local.append if append else local.create)(selection, output, run)
            result = report(Snapshot(output), notes, list(selection.listings))
    if selection.folder and selection.folder.looks_like_frames and not selection.listings:
        result.notes.append(
            f"{selection.folder.looks_like_frames!r} looks like a folder of frames, and each became an "
            "image. With --frame-folders, each such folder is one video."
        )
    if short_side and not transcode and result.videos:
        result.notes.insert(0, "--short-side shrinks videos only with --transcode; they kept their size.")
    if strict and (lost := result.num_skipped + sum(split.rows_without_file for split in result.splits)):
        raise PackError(f"{lost:,} skipped, and --strict was given. {output} holds the rest.")
    return result


def _transcode(
    transcode: bool, short_side: int | None, fps: float | None, crf: float | None
) -> Transcode | None:
    if not transcode:
        if fps is not None or crf is not None:
            raise InputError("--fps and --crf re-encode the videos, so they need --transcode.")
        return None
    fps = None if fps is None else checks.positive("fps", fps)
    return Transcode(short_side, fps, DEFAULT_CRF if crf is None else checks.between("crf", crf, 0, 51))


def import_lmdb(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    frame_folders: bool = False,
    **options: Any,
) -> PackReport:
    """Convert an LMDB from folder2lmdb, tensorpack, BasicSR, Caffe, LSUN or text recognition.

    Images are not recompressed, pickles are never executed, and the source is only read.

    Args:
        frame_folders: Take keys such as "007/00000000" as the frames of the video "007".
        options: As for `pack`.
    """
    if os.path.realpath(source) == os.path.realpath(output):
        raise InputError(f"{os.fspath(source)} is both the source and the output. Choose another output.")
    with contextlib.closing(LegacyLMDB(os.fspath(source), frame_folders=frame_folders)) as old:
        result = pack(old, output, **options)
    return dataclasses.replace(result, notes=[f"Recognised the layout: {old.layout}.", *result.notes])
