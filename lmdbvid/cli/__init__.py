"""The command line: parse, call, print. Commands import what they call, so that `--help` is instant."""

from __future__ import annotations

import json
from typing import Any

import click

from .. import __version__
from ..errors import LMDBVidError
from ..text import printable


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
        click.echo(json.dumps({**store.info(), "skipped": skipped}, indent=1))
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
