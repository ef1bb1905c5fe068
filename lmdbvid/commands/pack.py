"""The commands that make a pack from a source: `pack`, `import`, `finish` and `merge`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lmdbvid import checks
from lmdbvid.compat import cores
from lmdbvid.edit import dask, parts
from lmdbvid.edit.append import append as append_to_pack
from lmdbvid.edit.build import create
from lmdbvid.edit.options import (
    PackOptions,
    changed_options,
    recorded_options,
    settings_of,
    volume_bytes,
)
from lmdbvid.edit.transaction import Transaction, check_output, is_vacant
from lmdbvid.errors import InputError, PackError
from lmdbvid.io import paths
from lmdbvid.io.causes import callers_code
from lmdbvid.io.folder import WORK_FOLDER, Folder
from lmdbvid.io.temporary_folder import explaining_full_temporary_folder
from lmdbvid.lists.classes import Classes, class_list
from lmdbvid.lists.row import ListOptions
from lmdbvid.lists.split_names import check_name
from lmdbvid.media.ingest.encoders import CodecChoice
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.store import PackLike, Store, folder_of, open_for_editing, open_pack
from lmdbvid.sources.item import Item, Skipped
from lmdbvid.sources.listed import ListedSource
from lmdbvid.sources.packs.inputs import InputPack
from lmdbvid.sources.packs.source import PackSource, imported
from lmdbvid.sources.source import Source
from lmdbvid.sources.spec import NO_SOURCE, SourceSpec, open_source

from .reports import PackReport, pack_report


class _Published(os.PathLike[str]):
    """What `import_dataset` hands to `pack` as its source."""

    def __init__(self, source: PackLike) -> None:
        self.source = source

    def __fspath__(self) -> str:
        return str(self.source.path) if isinstance(self.source, Store) else os.fspath(self.source)


def pack(
    source: str | os.PathLike[str] | Iterable[Item | Skipped],
    output: PackLike,
    *,
    transcode: bool | None = None,
    short_side: int | None = None,
    fps: float | None = None,
    crf: float | None = None,
    codec: CodecChoice | None = None,
    frame_folders: bool | None = None,
    source_fps: float | None = None,
    streams: Mapping[str, str | os.PathLike[str]] | None = None,
    raw: str | Sequence[str] | None = None,
    sidecars: bool | None = None,
    audio: bool | None = None,
    audio_files: bool | None = None,
    keep_damaged: bool | None = None,
    container_crop: bool | None = None,
    annotations: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Any = None,
    split: str | None = None,
    classes: Classes = None,
    format: str | None = None,
    path_column: str | None = None,
    media_columns: Sequence[str] = (),
    label_column: str | None = None,
    encoding: str | None = None,
    decimal_comma: bool = False,
    label_separator: str | None = None,
    ignore_spans: bool = False,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    replace_changed: bool = False,
    restore_removed: bool = False,
    part: str | None = None,
    scheduler: str | None = None,
    shards: int | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> PackReport:
    """Pack a folder, or an iterable of `Item`, into the folder `output`. Either folder may be a URL.

    Files that cannot be read are skipped and listed. If the run stops, the same call carries on with it. With
    `append`, the options up to `container_crop` that are left out are the pack's own.

    Args:
        transcode: Re-encode videos for random access. The default copies their packets, without loss.
        short_side: Shrink to this: stills always (to JPEG), and videos with `transcode`. Never enlarges.
        fps: With `transcode`, keep only the frames on screen at this rate, at their own timestamps.
        crf: With `transcode`, the quality, on x264's scale for a lossy codec: lower is better and larger.
        codec: With `transcode`, "h264" (the default), or the faster and larger "mpeg2" or "lossless".
        frame_folders: Take each folder of images as one video, in natural order.
        source_fps: The rate of videos that are made of frame files. The default is 30.
        streams: Further streams by name, each from a folder that has a file of the same name for each item.
        raw: The names of streams whose values must stay exact, such as masks. The main one is "video".
        sidecars: Take a.txt, as `text`, and a.json beside a.mp4 as its fields, which is the default.
        audio: Keep the videos' sound, which is the default.
        audio_files: Also pack files that hold sound alone.
        keep_damaged: Keep what decodes of a damaged video, and flag it.
        container_crop: Cut off the margins that an MP4 or Matroska file tells players to hide, which is the
            default.
        annotations: A list: pack the files that it names, and keep its rows as a split. It, `split`,
            `classes`, `format`, `path_column`, `media_columns`, `label_column`, `encoding`, `decimal_comma`,
            `label_separator` and `ignore_spans` are as for `annotate`.
        strict: Raise at the end if anything was skipped. The pack is written all the same.
        overwrite: Replace an existing pack, once the new one is complete.
        append: Add the keys that an existing pack lacks, and name the files that have changed.
        replace_changed: With `append`, pack those again. Their items keep their ids, fields and rows.
        restore_removed: With `append`, also add the keys that `remove` took out.
        part: Such as "3/64": pack that slice alone, counted from 0. `finish` publishes them all.
        scheduler: The address of a Dask scheduler, whose workers see the same paths or URLs: pack there.
        shards: With `scheduler`, how many files to write; by default enough for its threads and the source.
        workers: Processes; by default one per core, and one for each thread of a cluster.
        progress: List skipped files on stderr, with a progress bar if that is a terminal.
    """
    if append and overwrite:
        raise InputError("Pass --append or --overwrite, not both.")
    if replace_changed and not append:
        raise InputError("--replace-changed needs --append.")
    if restore_removed and not append and not (overwrite and isinstance(source, _Published)):
        raise InputError("--restore-removed needs --append.")
    if sum([append, part is not None, scheduler is not None]) > 1:
        raise InputError("Pass only one of --append, --part and --scheduler. `lmdbvid merge` joins packs.")
    if shards is not None and (scheduler is None or checks.whole("shards", shards) > parts.MAX_PARTS):
        raise InputError(f"--shards needs --scheduler, and can be at most {parts.MAX_PARTS:,}.")
    if isinstance(source, Store):
        raise InputError("`pack` takes a folder or Items. `import_dataset` and `merge` take packs.")
    part_number = None if part is None else parts.PartNumber.parse(part)
    checks.optional(checks.whole, workers=workers)
    list_file = paths.absolute(annotations) if isinstance(annotations, str | os.PathLike) else None
    rows = None if list_file else annotations
    if rows is not None and part is not None:
        raise InputError("With --part, the list must be a file, which `finish` reads again.")
    content = _given(
        transcode=transcode, short_side=short_side, fps=fps, crf=crf, codec=codec, source_fps=source_fps,
        audio=audio, audio_files=audio_files, keep_damaged=keep_damaged, container_crop=container_crop,
    )  # fmt: skip
    if isinstance(raw, str):
        raw = [raw]
    elif raw:
        raw = list(checks.names("raw", raw))
    pairing = _given(
        frame_folders=frame_folders, streams=streams, raw=raw, sidecars=sidecars, encoding=encoding
    )
    folder = _folder_to_write(output)
    adds_to_pack = append and not is_vacant(folder)
    if not adds_to_pack:
        settings_of(**content)  # which refuses what is wrong, before anything is created

    with contextlib.ExitStack() as stack:
        stack.enter_context(explaining_full_temporary_folder())
        before = transaction = None
        path = paths.absolute(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
        if adds_to_pack:
            transaction = stack.enter_context(Transaction.begin(folder))
            before = transaction.read()
            content = _own_content(before, content)
            pairing = _own_pairing(before, pairing, path, is_import=isinstance(source, _Published))
        list_options = ListOptions(
            format, path_column, label_column, pairing.pop("encoding", None), decimal_comma, label_separator,
            ignore_spans, checks.names("media_columns", media_columns),
        )  # fmt: skip
        spec = SourceSpec(
            path,
            is_import=isinstance(source, _Published),
            audio=content.get("audio", True),
            annotations=list_file,
            split=None if split is None else check_name(split),
            classes=class_list(classes),
            list_options=list_options,
            **pairing,
        )
        with callers_code() if adds_to_pack else contextlib.nullcontext():
            listed = stack.enter_context(
                open_source(
                    spec,
                    exclude=str(folder.path),
                    given=_given_source(source, spec),
                    rows=rows,
                    before=before,
                )
            )
        _check_copy(listed, append=append, has_list=annotations is not None, crops=bool(container_crop))
        settings = settings_of(**content | listed.required_options())
        options = PackOptions(
            settings,
            dataclasses.asdict(settings),
            _recorded_pairing(spec),
            workers or (1 if scheduler else cores()),
            progress,
            overwrite,
            volume_bytes() if folder.is_remote else None,
        )
        if part_number is not None:
            made = parts.pack_part(folder, listed, spec, options, part_number, restore=restore_removed)
            notes = [f"This is part {part_number}. Once all are packed, run: lmdbvid finish {folder.path}"]
        elif scheduler is not None:
            made, notes = dask.create(
                folder, listed, spec, options, scheduler, shards, restore=restore_removed
            )
        elif transaction:
            made, notes = append_to_pack(
                transaction, listed, options, restore=restore_removed, replace=replace_changed
            )
        else:
            transaction = stack.enter_context(Transaction.begin(folder))
            transaction.check_replaceable(overwrite=overwrite)
            made, notes = create(transaction, listed, options, restore=restore_removed)
        report = pack_report(made, notes, listed.split_names())
        report.notes.extend(listed.notes())
    if settings.short_side and not settings.transcode and report.videos:
        report.notes.insert(0, "--short-side shrinks videos only with --transcode; they kept their size.")
    if spec.is_import:
        report.notes.insert(0, f"Recognised the layout: {listed.description}.")
    num_lost = report.num_skipped + sum(one.rows_without_file for one in report.splits)
    if strict and (num_lost or listed.doubts):
        what = f"{num_lost:,} skipped" if num_lost else listed.doubts[0].rstrip(".")
        raise PackError(f"{what}, and --strict was given. {folder.path} holds the rest.")
    return report


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _folder_to_write(output: PackLike) -> Folder:
    """It refuses what is neither vacant nor a pack, before anything is created inside it."""
    folder = open_for_editing(output).folder if isinstance(output, Store) else folder_of(output)
    check_output(folder, overwrite=True)
    writable = folder.for_writing()
    is_cached_mount = folder.is_remote and not writable.is_remote
    return writable if is_cached_mount else folder


def _given_source(source: Any, spec: SourceSpec) -> Source | Iterable[Item | Skipped]:
    if isinstance(source, _Published) and isinstance(source.source, Store):
        return imported(open_pack(source.source), spec.request(has_list=False))
    return () if spec.path else source


def _check_copy(source: ListedSource, *, append: bool, has_list: bool, crops: bool) -> None:
    for is_given, name, remedy in [(append, "append", "merge"), (has_list, "annotations", "annotate")]:
        if source.is_copy and is_given:
            raise InputError(
                f"{source.location} is {source.description}, which is imported whole, so --{name} does not "
                f"apply. Import it to a new pack, and then use `lmdbvid {remedy}`."
            )
    if crops and isinstance(source.inner, PackSource):
        raise InputError("A pack keeps the crops that it was made with. Leave out --container-crop.")


def _own_content(before: Pack, given: dict[str, Any]) -> dict[str, Any]:
    """The options that decide how items are stored must be the pack's."""
    own = recorded_options(before.about)
    if changed := changed_options(own, given):
        raise PackError(f"{before.path} was packed with {changed}. Leave those options out to append to it.")
    return _given(**own) | given


def _own_pairing(before: Pack, given: dict[str, Any], path: str | None, *, is_import: bool) -> dict[str, Any]:
    """Those that say how a folder's files become items may change, and are else as in the last run."""
    own: dict[str, Any] = before.files.lmdb(before.parts[-1]["id"]).header["about"].get("source", {})
    if path is None or own.get("is_import", False) != is_import:
        return given
    own = {name: value for name, value in own.items() if name != "is_import"}
    if own.get("streams") and "streams" not in given:
        folders = {
            name: os.path.normpath(os.path.join(path, place)) for name, place in own["streams"].items()
        }
        for name, folder in folders.items():
            if not os.path.isdir(folder):
                raise InputError(
                    f"{before.path} was packed with --stream {name}. Pass that, with its folder."
                )
        own["streams"] = folders
    return own | given


def _recorded_pairing(spec: SourceSpec) -> dict[str, Any]:
    """The folders of streams are relative to the main one, so that they can move together."""
    streams = {
        name: os.path.relpath(paths.absolute(at), spec.path) for name, at in (spec.streams or {}).items()
    }
    options = {name: getattr(spec, name) for name in ("is_import", "frame_folders", "raw")}
    options |= {"streams": streams, "encoding": spec.takes_sidecars and spec.list_options.encoding}
    given = {name: value for name, value in options.items() if value}
    return given | {"sidecars": False} if spec.sidecars is False else given


def import_dataset(source: PackLike, output: PackLike, **options: Any) -> PackReport:
    """Pack a dataset as it was published. The report's first note says which layout was recognised.

    The source is only read, nothing is extracted to disk, and pickles are never executed.

    Args:
        source: A file, a folder, or a pattern of shards such as "data/{00000..00099}.tar"; or its URL.
        options: As for `pack`. In an older LMDB, `frame_folders` takes keys such as "007/00000000" as the
            frames of the video "007".
    """
    published = _Published(source)
    if paths.real(os.fspath(published)) == paths.real(os.fspath(_Published(output))):
        raise InputError(
            f"{paths.named(os.fspath(published))} is both the source and the output. Choose another output."
        )
    if isinstance(source, Store) and options.get("part") is not None:
        raise InputError("With --part, pass the pack's path, which `finish` opens again.")
    return pack(published, output, **options)


def finish(output: PackLike) -> PackReport:
    """Publish a pack whose parts were each made with `pack(..., part="3/64")`, or name the missing ones."""
    folder = folder_of(output)
    if not (folder.for_writing() / WORK_FOLDER).sizes():
        return pack_report(Pack.open(folder), ["It was finished already."], [])
    with Transaction.begin(folder) as transaction:
        made = parts.publish_parts(transaction, parts.begun_total(transaction))
    return pack_report(made, [], made.split_names)


def merge(
    packs: Sequence[PackLike],
    output: PackLike,
    *,
    split: str | None = None,
    keep: Callable[[str], bool] | None = None,
    prefix: bool = False,
    skip_damaged: bool = False,
    restore_removed: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> PackReport:
    """Copy packs into one, without re-encoding. If the run stops, the same call carries on.

    Classes are matched by name: the first pack's keep their numbers, and new ones follow. Splits of one name
    are joined. An item or a row that is the same in two packs is kept once. Earlier versions, removed items,
    dropped splits and replaced values are not copied. Rows keep their `row_id` only if there is one pack.

    Args:
        split: Copy only this split, and the items that it uses.
        keep: Copy only the keys for which this is true.
        prefix: Put each pack's name before its keys, so that different items may have had one key.
        skip_damaged: Leave out, and list, the items, rows and values that fail their checksums.
        restore_removed: Copy an item that one pack has, although another or the output has removed its key.
        overwrite: Replace an existing pack, once the new one is complete. It may be one of `packs`.
    """
    if isinstance(packs, str | os.PathLike | Store) or not packs:
        raise InputError("merge takes a list of one or more packs, such as ['a.lmdb', 'b.lmdb'].")
    for one in packs:  # these refusals come before anything is created
        open_pack(one)
    folder = _folder_to_write(output)
    check_output(folder, overwrite=overwrite)
    if keep is not None:
        keep = callers_code()(keep)
    with Transaction.begin(folder) as transaction:
        transaction.check_replaceable(overwrite=overwrite)
        # Read under the lock: the output may be one of them, and what was added to it must not be lost.
        inputs = [InputPack(open_pack(one), prefix=prefix, split=split, keep=keep) for one in packs]
        source = PackSource(inputs, split=split, checks_items=True, skip_damaged=skip_damaged)
        options = PackOptions(
            None,
            _common(recorded_options(one.pack.about) for one in inputs),
            _common(one.pack.about.get("source", {}) for one in inputs),
            progress=progress,
            overwrite=overwrite,
            volume_bytes=volume_bytes() if folder.is_remote else None,
        )
        with open_source(NO_SOURCE, exclude="", given=source) as listed:
            made, notes = create(transaction, listed, options, restore=restore_removed)
    return pack_report(made, [*notes, *source.notes()], made.split_names)


def _common(options: Iterable[dict[str, Any]]) -> dict[str, Any]:
    first, *others = options
    return {
        name: value for name, value in first.items() if all(other.get(name, ()) == value for other in others)
    }
