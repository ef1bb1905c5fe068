"""The commands that read packs."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

import click

from ..text import printable
from .root import main, say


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
    from ..store.unpack import ANNOTATIONS, unpack

    say(f"Unpacked {unpack(path, folder, overwrite=overwrite):,} items into {folder}.")
    if os.path.isdir(lists := os.path.join(folder, ANNOTATIONS)):
        say(f"Labels and splits are in {lists}.")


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
@click.option("--decode", is_flag=True, help="Also decode every frame by its plan, and compare its hash.")
@click.option("--workers", type=int, help="Threads.  [default: all cores]")
def verify(path: str, **options: Any) -> None:
    """Check every checksum. List the bad keys, and exit with status 1, if there are any.

    \b
    Example:
      lmdbvid verify train.lmdb --decode
    """
    from ..store.verify import verify

    say(report := verify(path, **options))
    raise SystemExit(1 if report.problems else 0)


@main.command()
@click.argument("path")
@click.argument("key", required=False)
@click.option("-o", "--output", default="sheet.png", show_default=True, help="The picture to write.")
@click.option("--split", metavar="NAME", help="Take the clips from this split.")
@click.option(
    "--clips", type=click.IntRange(1, 200), default=8, show_default=True, help="Rows, evenly spread."
)
@click.option("--frames", type=click.IntRange(1, 64), default=8, show_default=True, help="Frames in a row.")
def show(path: str, key: str | None, output: str, split: str | None, **options: Any) -> None:
    """Draw a contact sheet of some clips, or of KEY, with keys, labels and times.

    \b
    Example:
      lmdbvid show train.lmdb -o sheet.png
    """
    from ..store.store import Store
    from ..viewer.show import show

    store = Store(path)
    rows = store._rows(split)
    if key is None:
        show(rows, output, **options)
    else:  # as a dataset has it: with the labels and spans of its rows
        listed = [] if isinstance(rows, Store) else list(rows._of_item(store[key].index))
        show(listed or store[key], output, **options)
    say(f"Wrote {output}.")


@main.command()
@click.argument("path")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
def view(path: str, port: int) -> None:
    """Browse a pack on a local page, until Ctrl-C.

    \b
    Example:
      lmdbvid view train.lmdb --port 8000
    """
    from ..store.store import Store
    from ..viewer.server import Server

    with Server(Store(path), port) as server, contextlib.suppress(KeyboardInterrupt):
        say(f"Open {server.url} (Ctrl-C stops it)")
        server.serve_forever()
