"""The command line: parse, call, print. Commands import what they call, so that `--help` is instant."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

import click

from .. import __version__
from ..errors import LMDBVidError
from ..text import printable

Command = TypeVar("Command", bound=Callable[..., Any])


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on these
        except (LMDBVidError, OSError) as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None


def say(text: object) -> None:
    click.echo("\n".join(map(printable, str(text).split("\n"))))


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Pack videos and images into LMDB, and train on exact clips from it.

    \b
    Example:
      lmdbvid pack videos/ train.lmdb
    """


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
@click.option("--overwrite", is_flag=True, help="Replace an existing pack, once the new one is complete.")
@click.option("--workers", type=int, help="Processes.  [default: all cores]")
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
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
def info(path: str, as_json: bool) -> None:
    """Describe a pack, and list the files that were skipped.

    \b
    Example:
      lmdbvid info train.lmdb
    """
    from ..store.store import Store
    from .describe import describe

    store = Store(path)
    if as_json:
        skipped = [{"key": key, "reason": reason} for key, reason in store.skipped()]
        everything = {**store.info(), "skipped": skipped}
        for name, split in everything["splits"].items():
            split["unmatched"] = [
                {"name": what, "reason": why} for what, why in store.split(name).unmatched()
            ]
        click.echo(json.dumps(everything, indent=1))
    else:
        for line in describe(store):
            click.echo(printable(line))


@main.command()
@click.argument("path")
@click.argument("folder")
@click.option("--overwrite", is_flag=True, help="Write into a folder that is not empty, replacing files.")
def unpack(path: str, folder: str, overwrite: bool) -> None:
    """Write a pack's files to FOLDER under their keys, without re-encoding.

    \b
    Example:
      lmdbvid unpack train.lmdb videos/
    """
    from ..store.unpack import unpack

    say(f"Unpacked {unpack(path, folder, overwrite=overwrite):,} items into {folder}.")


@main.command()
@click.argument("path")
@click.option("--frames", type=click.IntRange(1), help="Frames per clip.  [default: 16, or 1 for images]")
@click.option("--stride", type=click.IntRange(1), default=4, show_default=True)
@click.option("--size", type=click.IntRange(1), default=224, show_default=True, help="The side of the crop.")
@click.option("--seconds", type=click.FloatRange(0), default=5.0, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def bench(path: str, as_json: bool, **options: Any) -> None:
    """Measure how fast a pack reads on this machine, and say what would help.

    \b
    Example:
      lmdbvid bench train.lmdb --frames 8 --stride 8
    """
    from ..store.store import Store
    from ..training.profile import profile
    from .describe import describe_profile

    result = profile(Store(path), **options)
    say(json.dumps(result, indent=1) if as_json else "\n".join(describe_profile(result)))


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
@click.option("--overwrite", is_flag=True, help="Replace an existing pack, once the new one is complete.")
@click.option("--workers", type=int, help="Processes.  [default: all cores]")
def import_(source: str, output: str, **options: Any) -> None:
    """Convert an LMDB from folder2lmdb, BasicSR, Caffe, LSUN or text recognition, without recompressing.

    \b
    Example:
      lmdbvid import imagenet-old.lmdb imagenet.lmdb
    """
    from ..packing.pack import import_lmdb

    say(import_lmdb(source, output, **options))
