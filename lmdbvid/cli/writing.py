"""The commands that write packs."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable
from typing import Any, TypeVar

import click

from .root import main, say

Command = TypeVar("Command", bound=Callable[..., Any])

_overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace an existing pack, once the new one is complete."
)
_workers = click.option("--workers", type=int, help="Processes.  [default: all cores]")


def list_options(command: Command) -> Command:
    """How to read an annotation list."""
    for option in reversed(
        [
            click.option(
                "--split", default="default", show_default=True, help="The name of the list's rows."
            ),
            click.option(
                "--classes", metavar="FILE", help="Class names and their numbers, such as classInd.txt."
            ),
            click.option(
                "--format",
                type=click.Choice(
                    ["labels", "dali", "dali-frames", "frames", "frames-offset", "frames-range"]
                ),
                help="What the numbers mean in a list without a header, if that is ambiguous.",
            ),
            click.option("--path-column", metavar="NAME", help="The column that names the files."),
            click.option("--label-column", metavar="NAME", help="The column of labels, or 'none'."),
            click.option(
                "--encoding", metavar="NAME", help="If the list is neither Unicode nor Windows-1252."
            ),
        ]
    ):
        command = option(command)
    return command


@main.command()
@click.argument("folder")
@click.argument("output")
@click.option(
    "--transcode", is_flag=True, help="Re-encode for random access: much faster to read, not lossless."
)
@click.option("--short-side", type=int, help="Shrink stills, and transcoded videos, to this. Never enlarges.")
@click.option(
    "--fps", type=float, help="With --transcode: keep frames at this rate, at their own timestamps."
)
@click.option("--crf", type=float, help="With --transcode: x264 quality; lower is better.  [default: 25]")
@click.option("--frame-folders", is_flag=True, help="Each folder of images is one video.")
@click.option("--source-fps", type=float, default=30.0, show_default=True, help="The rate of frame folders.")
@click.option("--audio/--no-audio", default=True, help="Keep the videos' sound.  [default: keep]")
@click.option("--audio-files", is_flag=True, help="Also pack files that hold sound alone.")
@click.option("--annotations", metavar="FILE", help="Pack what this list names, and keep its rows.")
@list_options
@click.option("--append", is_flag=True, help="Add the files that an existing pack lacks.")
@click.option("--keep-damaged", is_flag=True, help="Keep what decodes of a damaged video, flagged.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if any file was skipped.")
@_overwrite
@click.option(
    "--part", metavar="N/TOTAL", help="Pack one slice, counted from 0; `lmdbvid finish` joins them."
)
@click.option("--scheduler", metavar="ADDRESS", help="Pack on this Dask cluster, over a shared file system.")
@click.option("--shards", type=int, help="With --scheduler: files to write.  [default: 4 for each thread]")
@_workers
def pack(folder: str, output: str, **options: Any) -> None:
    """Pack the videos and images below FOLDER into OUTPUT.

    Sub-folders become classes. Unreadable files are skipped and listed. If the run is stopped, the same
    command carries on with it.

    \b
    Examples:
      lmdbvid pack videos/ train.lmdb
      lmdbvid pack videos/ train.lmdb --transcode --short-side 256
    """
    from ..packing.pack import pack

    say(pack(folder, output, **options))


@main.command()
@click.argument("path")
@click.argument("annotations", metavar="FILE")
@list_options
def annotate(path: str, annotations: str, **options: Any) -> None:
    """Add or replace a split: the rows of a list. The media is untouched, and readers are undisturbed.

    \b
    Example:
      lmdbvid annotate ucf101.lmdb trainlist01.txt --split train
    """
    from ..packing.annotate import annotate

    say(annotate(path, annotations, **options))


@main.command("import")
@click.argument("source")
@click.argument("output")
@click.option("--frame-folders", is_flag=True, help="Keys such as 007/00000000 are the frames of one video.")
@click.option("--source-fps", type=float, default=30.0, show_default=True, help="The rate of such videos.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if any entry was skipped.")
@_overwrite
@_workers
def import_(source: str, output: str, **options: Any) -> None:
    """Convert an LMDB from folder2lmdb, BasicSR, Caffe, LSUN or text recognition, without recompressing.

    \b
    Example:
      lmdbvid import imagenet-old.lmdb imagenet.lmdb
    """
    from ..packing.pack import import_lmdb

    say(import_lmdb(source, output, **options))


@main.command()
@click.argument("path")
def finish(path: str) -> None:
    """Publish a pack that was made with `pack --part`, or name the parts that are missing.

    \b
    Example:
      lmdbvid finish train.lmdb
    """
    from ..packing.shards import finish

    say(finish(path))


@main.command()
@click.argument("packs", nargs=-1, required=True)
@click.argument("output")
@click.option("--split", metavar="NAME", help="Copy only this split, and the items that it uses.")
@click.option("--match", metavar="GLOB", multiple=True, help="Copy only such keys. May be repeated.")
@click.option("--prefix", is_flag=True, help="Put each pack's name before its keys.")
@click.option("--skip-damaged", is_flag=True, help="Leave out, and list, items that fail their checksums.")
@_overwrite
def merge(packs: tuple[str, ...], output: str, match: tuple[str, ...], **options: Any) -> None:
    """Copy PACKS, or a part of them, into OUTPUT, without re-encoding. Classes are matched by name.

    \b
    Examples:
      lmdbvid merge a.lmdb b.lmdb both.lmdb
      lmdbvid merge all.lmdb swimming.lmdb --match 'swim/*'
    """
    from ..store.merge import merge

    def keep(key: str) -> bool:
        return any(fnmatch.fnmatchcase(key, pattern) for pattern in match)

    say(merge(packs, output, keep=keep if match else None, **options))
