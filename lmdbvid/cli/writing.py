"""The commands that write packs."""

from __future__ import annotations

import fnmatch
import itertools
import os
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from .root import DEFAULT_ROWS, at_option, main, pack_at, say

Command = Callable[..., Any]

_overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace an existing pack, once the new one is complete."
)
_workers_option = click.option("--workers", type=int, help="Processes.  [default: all cores]")


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add_options(command: Command) -> Command:
        for option in reversed(options):  # decorators apply from the bottom up
            command = option(command)
        return command

    return add_options


# Those that say how to read an annotation list.
_list_options = _all_of(
    click.option("--split", metavar="NAME", help="The name of the list's rows.  [default: default]"),
    click.option("--classes", metavar="FILE", help="Class names and their numbers, such as classInd.txt."),
    click.option(
        "--format",
        type=click.Choice(["labels", "dali", "dali-frames", "frames", "frames-offset", "frames-range"]),
        help="What the numbers mean in a list without a header, if that is ambiguous.",
    ),
    click.option("--path-column", metavar="NAME", help="The column that names the files."),
    click.option(
        "--media-column",
        "media_columns",
        metavar="NAME",
        multiple=True,
        help="A column with a path, a list of paths or nothing. May be repeated.",
    ),
    click.option("--label-column", metavar="NAME", help="The column of labels, or 'none'."),
    click.option("--encoding", metavar="NAME", help="If the list is neither Unicode nor Windows-1252."),
    click.option("--decimal-comma", is_flag=True, help='Read "3,1" in a comma-separated list as 3.1.'),
    click.option("--label-separator", metavar="TEXT", help="What stands between several labels in a cell."),
    click.option("--ignore-spans", is_flag=True, help="Each row is its whole file, which is cut already."),
)

# Those that `pack` and `import` share.
_pack_options = _all_of(
    click.option(
        "--transcode", is_flag=True, help="Re-encode for random access: much faster to read, not lossless."
    ),
    click.option(
        "--short-side", type=int, help="Shrink stills, and transcoded videos, to this. Never enlarges."
    ),
    click.option(
        "--fps", type=float, help="With --transcode: keep frames at this rate, at their own timestamps."
    ),
    click.option("--crf", type=float, help="With --transcode: the quality; lower is better.  [default: 25]"),
    click.option(
        "--codec",
        type=click.Choice(["h264", "mpeg2", "lossless"]),
        help="With --transcode: each is faster to read than the one before, and larger.  [default: h264]",
    ),
    click.option("--frame-folders", is_flag=True, help="Each folder of images is one video."),
    click.option(
        "--source-fps", type=float, default=30.0, show_default=True, help="The rate of frame folders."
    ),
    click.option(
        "--raw", metavar="NAME", multiple=True, help="Keep this stream's values exactly. May be repeated."
    ),
    click.option("--audio/--no-audio", default=True, help="Keep the videos' sound.  [default: keep]"),
    click.option("--audio-files", is_flag=True, help="Also pack files that hold sound alone."),
    click.option("--annotations", metavar="FILE", help="Pack what this list names, and keep its rows."),
    _list_options,
    click.option("--append", is_flag=True, help="Add the files that a pack lacks, with its own options."),
    click.option("--replace-changed", is_flag=True, help="With --append: pack changed files again."),
    click.option("--restore-removed", is_flag=True, help="With --append: also those that were removed."),
    click.option("--keep-damaged", is_flag=True, help="Keep what decodes of a damaged file, flagged."),
    click.option(
        "--container-crop/--no-container-crop",
        default=True,
        help="Cut off the margins that a container says to hide.  [default: cut]",
    ),
    click.option("--strict", is_flag=True, help="Exit with status 1 if any file was skipped."),
    _overwrite_option,
    click.option(
        "--part", metavar="N/TOTAL", help="Pack one slice, counted from 0; `lmdbvid finish` joins them."
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Pack on this Dask cluster, to a shared folder or a URL."
    ),
    click.option(
        "--shards", type=int, help="With --scheduler: files to write.  [default: by threads and items]"
    ),
    _workers_option,
)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Only those on the command line. With --append, the others are the pack's own."""
    source_of = click.get_current_context().get_parameter_source
    return {name: value for name, value in options.items() if source_of(name) is not ParameterSource.DEFAULT}


def _stream_folders(_context: object, _option: object, values: tuple[str, ...]) -> dict[str, str]:
    folders = {}
    for value in values:
        name, _, folder = value.partition("=")
        if not name or not folder or name in folders or "://" in name:
            raise click.BadParameter(f"write NAME=FOLDER, with each name once, and not {value!r}.")
        folders[name] = os.path.expanduser(folder)  # not every shell does that after "="
    return folders


@main.command()
@click.argument("folder")
@click.argument("output")
@click.option(
    "--stream",
    "streams",
    metavar="NAME=FOLDER",
    multiple=True,
    callback=_stream_folders,
    help="A further stream, from the files of the same names in this folder. May be repeated.",
)
@click.option(
    "--sidecars/--no-sidecars",
    default=True,
    help="Take a.txt and a.json beside a.mp4 as its fields.  [default: take]",
)
@_pack_options
def pack(folder: str, output: str, **options: Any) -> None:
    """Pack the videos and images below FOLDER into OUTPUT.

    Sub-folders become classes, and train/ and val/ splits. Unreadable files are skipped and listed. If the
    run is stopped, the same command carries on with it.

    \b
    Examples:
      lmdbvid pack videos/ train.lmdb
      lmdbvid pack videos/ train.lmdb --transcode --short-side 256
      lmdbvid pack s3://bucket/videos s3://bucket/train.lmdb
      lmdbvid pack JPEGImages/ davis.lmdb --frame-folders --stream mask=Annotations/
    """
    from lmdbvid.commands.pack import pack

    say(pack(folder, output, **_given(options)))


@main.command()
@click.argument("path")
@click.argument("annotations", metavar="FILE")
@click.option(
    "--update", is_flag=True, help="Change only the given columns of rows, found by row_id, key or path."
)
@click.option("--append", is_flag=True, help="Add the rows to the split, and keep its others.")
@_list_options
def annotate(path: str, annotations: str, **options: Any) -> None:
    """Add, replace, extend or update a split, from a list or a folder of Parquet. Media is untouched.

    \b
    Example:
      lmdbvid annotate ucf101.lmdb trainlist01.txt --split train
      lmdbvid annotate ucf101.lmdb captions.csv --split train --update
    """
    from lmdbvid.commands.annotate import annotate

    say(annotate(path, annotations, **options))


@main.command()
@click.argument("path")
@click.argument("name")
@click.option("--from", "source", metavar="SPLIT", help=f"The rows to choose from.  {DEFAULT_ROWS}")
@click.option("--where", metavar="SQL", required=True, help="A condition, in DuckDB's SQL.")
def select(path: str, name: str, source: str | None, where: str) -> None:
    """Make the split NAME of the rows that meet a condition. It is a view: they share their fields.

    \b
    Example:
      lmdbvid select train.lmdb long --where "seconds > 2 AND key_fraction >= 0.1"
    """
    from lmdbvid.commands.curate import select

    say(select(path, name, source=source, where=where))


@main.command()
@click.argument("path")
@click.argument("keys", nargs=-1)
@click.option("--list", "list_path", metavar="FILE", help="A UTF-8 text file with a key on each line.")
@click.option("--erase", is_flag=True, help="Also destroy their bytes, and keep identical media out.")
def remove(path: str, keys: tuple[str, ...], list_path: str | None, erase: bool) -> None:
    """Take items out of every split and version of a pack. Exit with status 1 if a key matches nothing.

    \b
    Examples:
      lmdbvid remove train.lmdb run/1.mp4 run/2.mp4
      lmdbvid remove train.lmdb --list takedowns.txt --erase
    """
    from lmdbvid.commands.curate import keys_in_file, remove

    if not keys and list_path is None:
        raise click.UsageError("Give the keys to remove, or --list FILE.")
    report = remove(path, itertools.chain(keys, keys_in_file(list_path) if list_path else ()), erase=erase)
    say(report)
    raise SystemExit(1 if report.unmatched else 0)


@main.command()
@click.argument("path")
@click.argument("name")
@click.option("--at", metavar="VERSION", help="Its number, or another tag.  [default: the latest]")
@click.option("--overwrite", is_flag=True, help="Move the tag, if another version has it.")
def tag(path: str, name: str, at: str | None, overwrite: bool) -> None:
    """Give a version a name, which --at and Store(version=) take.

    \b
    Example:
      lmdbvid tag train.lmdb week1
    """
    from lmdbvid.commands.curate import tag

    say(f"Version {tag(path, name, version=at, overwrite=overwrite)} is tagged {name!r}.")


@main.command("drop-split")
@click.argument("path")
@click.argument("name")
def drop_split(path: str, name: str) -> None:
    """Remove a split. Its items stay, and so do the splits that were selected from it.

    \b
    Example:
      lmdbvid drop-split train.lmdb unfiltered
    """
    from lmdbvid.commands.curate import drop_split

    say(f"Dropped the split {name!r}, of {drop_split(path, name):,} rows. `lmdbvid merge` frees its space.")


@main.command("import")
@click.argument("source")
@click.argument("output")
@_pack_options
def import_(source: str, output: str, **options: Any) -> None:
    """Pack a dataset as it was published, and say which layout it is in.

    SOURCE is WebDataset tars, Hugging Face Parquet, a LeRobot folder, a pack, an unpacked folder, or an LMDB
    from folder2lmdb, BasicSR, Caffe, LSUN or text recognition.

    \b
    Examples:
      lmdbvid import 'shards/{00000..00099}.tar' train.lmdb
      lmdbvid import imagenet-old.lmdb imagenet.lmdb
    """
    from lmdbvid.commands.pack import import_dataset

    say(import_dataset(source, output, **_given(options)))


@main.command()
@click.argument("path")
def finish(path: str) -> None:
    """Publish a pack that was made with `pack --part`, or name the parts that are missing.

    \b
    Example:
      lmdbvid finish train.lmdb
    """
    from lmdbvid.commands.pack import finish

    say(finish(path))


@main.command()
@click.argument("packs", nargs=-1, required=True)
@click.argument("output")
@click.option("--split", metavar="NAME", help="Copy only this split, and the items that it uses.")
@click.option("--match", metavar="GLOB", multiple=True, help="Copy only such keys. May be repeated.")
@click.option("--prefix", is_flag=True, help="Put each pack's name before its keys.")
@click.option("--skip-damaged", is_flag=True, help="Leave out, and list, what fails its checksum.")
@click.option("--restore-removed", is_flag=True, help="Copy an item even if another pack removed its key.")
@_overwrite_option
@at_option
def merge(
    packs: tuple[str, ...], at: str | None, output: str, match: tuple[str, ...], **options: Any
) -> None:
    """Copy PACKS, or a part of them, into OUTPUT, without re-encoding. Classes are matched by name.

    \b
    Examples:
      lmdbvid merge a.lmdb b.lmdb both.lmdb
      lmdbvid merge all.lmdb swimming.lmdb --match 'swim/*'
    """
    from lmdbvid.commands.pack import merge

    def keep(key: str) -> bool:
        return any(fnmatch.fnmatchcase(key, pattern) for pattern in match)

    sources = [pack_at(path, at) for path in packs]
    say(merge(sources, output, keep=keep if match else None, **options))


@main.command()
@click.argument("source")
@click.argument("target")
@_overwrite_option
@at_option
def copy(source: str, at: str | None, target: str, overwrite: bool) -> None:
    """Upload, download or copy a pack, and check it. It appears at TARGET whole or not at all.

    If the run is stopped, the same command carries on with it.

    \b
    Examples:
      lmdbvid copy train.lmdb s3://bucket/train.lmdb
      lmdbvid copy s3://bucket/train.lmdb /scratch/train.lmdb
    """
    from lmdbvid.commands.copy import copy

    say(copy(pack_at(source, at), target, overwrite=overwrite))
