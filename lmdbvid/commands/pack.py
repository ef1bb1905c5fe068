"""`pack`: checking its arguments, and choosing where the packing runs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

from lmdbvid import checks
from lmdbvid.compat import cores
from lmdbvid.edit import dask, local
from lmdbvid.edit.options import PackOptions
from lmdbvid.edit.parts import MAX_SHARDS, Shard, pack_part
from lmdbvid.edit.places import output_of
from lmdbvid.edit.report import PackReport, pack_report
from lmdbvid.edit.splits import check_name
from lmdbvid.edit.transaction import check_output, is_vacant
from lmdbvid.edit.volumes import volume_bytes
from lmdbvid.errors import InputError, PackError
from lmdbvid.io import paths
from lmdbvid.io.temporary_folder import explaining_full_temporary_folder
from lmdbvid.lists.classes import Classes, class_list
from lmdbvid.lists.row import ListOptions
from lmdbvid.media.ingest.encoders import DEFAULT_CODEC, DEFAULT_CRF, CodecChoice
from lmdbvid.media.ingest.ingester import Settings
from lmdbvid.media.ingest.transcode import Transcode
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack
from lmdbvid.sources.item import Item, Skipped
from lmdbvid.sources.paired.folder import Pairing
from lmdbvid.sources.selection import Selection


def pack(
    source: str | os.PathLike[str] | Iterable[Item | Skipped],
    output: str | os.PathLike[str],
    *,
    transcode: bool = False,
    short_side: int | None = None,
    fps: float | None = None,
    crf: float | None = None,
    codec: CodecChoice | None = None,
    frame_folders: bool = False,
    source_fps: float = 30.0,
    streams: Mapping[str, str | os.PathLike[str]] | None = None,
    raw: str | Sequence[str] = (),
    sidecars: bool = False,
    audio: bool = True,
    audio_files: bool = False,
    keep_damaged: bool = False,
    container_crop: bool = False,
    annotations: str | os.PathLike[str] | None = None,
    split: str = DEFAULT_SPLIT,
    classes: Classes = None,
    format: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    decimal_comma: bool = False,
    label_separator: str | None = None,
    ignore_spans: bool = False,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    restore_removed: bool = False,
    part: str | None = None,
    scheduler: str | None = None,
    shards: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> PackReport:
    """Pack a folder, or an iterable of `Item`, into the folder `output`. Either folder may be a URL.

    Files that cannot be read are skipped and listed. If the run stops, the same call carries on with it.

    Args:
        transcode: Re-encode videos for random access. The default copies their packets, without loss.
        short_side: Shrink to this: stills always (to JPEG), and videos with `transcode`. Never enlarges.
        fps: With `transcode`, keep only the frames on screen at this rate, at their own timestamps.
        crf: With `transcode`, the quality, on x264's scale for either codec: lower is better and larger.
        codec: With `transcode`, "h264" (the default) or "mpeg2", which is faster to read and larger.
        frame_folders: Take each folder of images as one video, in natural order.
        source_fps: The rate of videos that are made of frame files.
        streams: Further streams by name, each from a folder that has a file of the same name for each item.
        raw: The names of streams whose values must stay exact, such as masks. The main one is "video".
        sidecars: Take a.txt, as `text`, and a.json beside a.mp4 as its fields.
        audio: Keep the videos' sound.
        audio_files: Also pack files that hold sound alone.
        keep_damaged: Keep what decodes of a damaged video, and flag it.
        container_crop: Cut off the margins that an MP4 or Matroska file tells players to hide.
        annotations: A list: pack the files that it names, and keep its rows as a split. `split`, `classes`,
            `format`, `path_column`, `label_column`, `encoding`, `decimal_comma`, `label_separator` and
            `ignore_spans` are as for `annotate`.
        strict: Raise at the end if anything was skipped. The pack is written all the same.
        overwrite: Replace an existing pack, once the new one is complete.
        append: Add the keys that an existing pack lacks. Running readers keep what they opened.
        restore_removed: With `append`, also add the keys that `remove` took out.
        part: Such as "3/64": pack that slice alone, counted from 0. `finish` publishes them all.
        scheduler: The address of a Dask scheduler, whose workers see the same paths or URLs: pack there.
        shards: With `scheduler`, how many files to write; by default enough for its threads and the source.
        workers: Processes; by default one per core, and one for each thread of a cluster.
        progress: List skipped files on stderr, with a progress bar if that is a terminal.
    """
    if append and overwrite:
        raise InputError("Pass --append or --overwrite, not both.")
    if restore_removed and not append:
        raise InputError("--restore-removed needs --append.")
    if audio_files and not audio:
        raise InputError("Pass --audio-files or --no-audio, not both.")
    if sum([append, part is not None, scheduler is not None]) > 1:
        raise InputError("Pass only one of --append, --part and --scheduler. `lmdbvid merge` joins packs.")
    if shards is not None and (scheduler is None or checks.whole("shards", shards) > MAX_SHARDS):
        raise InputError(f"--shards needs --scheduler, and can be at most {MAX_SHARDS:,}.")
    shard = None if part is None else Shard.parse(part)
    checks.optional(checks.whole, workers=workers)
    settings = Settings(
        transcode=_transcode_settings(transcode, short_side, fps, crf, codec),
        short_side=None if short_side is None else checks.whole("short_side", short_side, 2),
        source_fps=checks.between("source_fps", source_fps, 0.001, 1e6),
        keep_damaged=keep_damaged,
        audio=audio,
        audio_files=audio_files,
        container_crop=container_crop,
    )
    if workers is None:
        workers = 1 if scheduler else cores()
    options = PackOptions(settings, workers, progress, overwrite, volume_bytes())
    output = output_of(output)
    check_output(output, overwrite=True)  # before anything is created inside it
    append = append and not is_vacant(output)
    with explaining_full_temporary_folder():
        selection = Selection(
            source,
            annotations={} if annotations is None else {check_name(split): paths.named(annotations)},
            options=ListOptions(
                format, path_column, label_column, encoding, decimal_comma, label_separator, ignore_spans
            ),
            classes=class_list(classes),
            known_classes=Pack(output).class_lists() if append else [],
            default_split=split,
            frame_folders=frame_folders,
            exclude=str(output),
            pairing=Pairing.checked(streams, raw, sidecars),
        )
    with contextlib.closing(selection):
        if shard is not None:
            result = pack_part(selection, output, options, shard)
        else:
            if scheduler is not None:
                notes = dask.create(selection, output, options, scheduler, shards)
            elif append:
                notes = local.append(selection, output, options, restore_removed=restore_removed)
            else:
                notes = local.create(selection, output, options)
            result = pack_report(Pack(output), notes=notes, splits=selection.split_names())
    if not selection.listings:
        result.notes.extend(selection.source.notes())
    if short_side and not transcode and result.videos:
        result.notes.insert(0, "--short-side shrinks videos only with --transcode; they kept their size.")
    num_lost = result.num_skipped + sum(split.rows_without_file for split in result.splits)
    if strict and num_lost:
        raise PackError(f"{num_lost:,} skipped, and --strict was given. {output} holds the rest.")
    return result


def _transcode_settings(
    transcode: bool, short_side: int | None, fps: float | None, crf: float | None, codec: CodecChoice | None
) -> Transcode | None:
    if not transcode:
        if fps is not None or crf is not None or codec is not None:
            raise InputError("--fps, --crf and --codec re-encode the videos, so they need --transcode.")
        return None
    fps = None if fps is None else checks.positive("fps", fps)
    crf = DEFAULT_CRF if crf is None else checks.between("crf", crf, 0, 51)
    if codec is not None and codec not in get_args(CodecChoice):
        raise InputError(f"codec must be 'h264' or 'mpeg2', not {codec!r}.")
    return Transcode(short_side, fps, crf, codec or DEFAULT_CODEC)
