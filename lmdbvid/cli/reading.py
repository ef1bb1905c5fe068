"""The commands that read packs."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

import click

from lmdbvid.text import printable, with_notes

from .root import DEFAULT_ROWS, at_option, main, open_store, pack_at, say


@main.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
@at_option
def info(path: str, at: str | None, as_json: bool) -> None:
    """Describe a pack, and list the files that were skipped.

    \b
    Example:
      lmdbvid info train.lmdb
    """
    from .describe import describe_pack, pack_as_json

    store = open_store(path, at)
    if as_json:
        click.echo(pack_as_json(store))
    else:
        for line in describe_pack(store):
            click.echo(printable(line))


@main.command()
@click.argument("path")
def log(path: str) -> None:
    """List a pack's versions, from the latest back: what changed, when, and their tags.

    \b
    Example:
      lmdbvid log train.lmdb
    """
    from .describe import describe_versions

    for line in describe_versions(open_store(path, None)):
        click.echo(printable(line))


@main.command()
@click.argument("path")
@click.argument("file")
@click.option("--split", metavar="NAME", help=f"The rows to write.  {DEFAULT_ROWS}")
@click.option("--columns", metavar="A,B", help="Only these columns, in this order.")
@click.option("--where", metavar="SQL", help="Only the rows that meet this condition.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@at_option
def export(path: str, at: str | None, file: str, columns: str | None, **options: Any) -> None:
    """Write rows as a table. FILE ends in .parquet, .csv or .jsonl.

    \b
    Example:
      lmdbvid export train.lmdb rows.parquet --columns row_id,key,seconds
    """
    from lmdbvid.commands.export import export

    names = None if columns is None else [name.strip() for name in columns.split(",")]
    report = export(pack_at(path, at), file, columns=names, **options)
    say(with_notes(f"Wrote {report.rows:,} rows to {file}.", report.notes))


@main.command()
@click.argument("path")
@click.argument("folder")
@click.option("--overwrite", is_flag=True, help="Write into a folder that is not empty, replacing files.")
@at_option
def unpack(path: str, at: str | None, folder: str, overwrite: bool) -> None:
    """Write a pack's files to FOLDER under their keys, without re-encoding.

    \b
    Example:
      lmdbvid unpack train.lmdb videos/
    """
    from lmdbvid.commands.unpack import unpack
    from lmdbvid.sources.unpacked.names import ANNOTATIONS, LIST_SUFFIX

    num_items = unpack(pack_at(path, at), folder, overwrite=overwrite)
    say(f"Unpacked {num_items:,} items into {folder}.")
    lists_folder = os.path.join(folder, ANNOTATIONS)
    if any(name.endswith(LIST_SUFFIX) for name in os.listdir(lists_folder)):
        say(f"Labels and splits are in {lists_folder}.")


@main.command()
@click.argument("path")
@click.option("--frames", type=click.IntRange(1), help="Frames per clip.  [default: 16, or 1 for images]")
@click.option(
    "--stride", type=click.IntRange(1), default=4, show_default=True, help="The step between frames."
)
@click.option("--size", type=click.IntRange(1), default=224, show_default=True, help="The side of the crop.")
@click.option("--patch", is_flag=True, help="Cut the crop without resizing it.")
@click.option(
    "--seconds", type=click.FloatRange(0), default=5.0, show_default=True, help="How long to measure."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@at_option
def bench(path: str, at: str | None, as_json: bool, **options: Any) -> None:
    """Measure how fast a pack reads on this machine, and name the fastest storage.

    \b
    Example:
      lmdbvid bench train.lmdb --frames 8 --stride 8
    """
    from lmdbvid.training.profile import profile

    from .describe import describe_profile

    result = profile(open_store(path, at), **options)
    say(json.dumps(result, indent=1) if as_json else "\n".join(describe_profile(result)))


@main.command()
@click.argument("path")
@click.option("--decode", is_flag=True, help="Also decode every frame by its plan, and compare its hash.")
@click.option("--workers", type=int, help="Threads.  [default: all cores]")
@at_option
def verify(path: str, at: str | None, **options: Any) -> None:
    """Check every checksum. List the bad keys, and exit with status 1, if there are any.

    \b
    Example:
      lmdbvid verify train.lmdb --decode
    """
    from lmdbvid.commands.verify import verify

    report = verify(pack_at(path, at), **options)
    say(report)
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
@at_option
def show(path: str, at: str | None, key: str | None, output: str, split: str | None, **options: Any) -> None:
    """Draw a contact sheet of some clips, or of KEY, with keys, labels and times.

    \b
    Example:
      lmdbvid show train.lmdb -o sheet.png
    """
    from lmdbvid.packs.store import Store, default_rows
    from lmdbvid.viewer.show import show

    store = open_store(path, at)
    rows = default_rows(store, split)
    if key is None:
        show(rows, output, **options)
    elif isinstance(rows, Store):
        show(store[key], output, **options)
    else:  # as a dataset has it: with the labels and spans of its rows
        listed = [rows[row] for row in rows.row_table.rows_of_item(store[key].item.number)]
        show(listed or store[key], output, **options)
    say(f"Wrote {output}.")


@main.command()
@click.argument("path")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@at_option
def view(path: str, at: str | None, port: int) -> None:
    """Browse, search and play a pack on a local page, until Ctrl-C.

    \b
    Example:
      lmdbvid view train.lmdb --port 8000
    """
    from lmdbvid.viewer.server import Server

    with Server(path, port, at) as server, contextlib.suppress(KeyboardInterrupt):
        say(f"Open {server.url} (Ctrl-C stops it)")
        server.serve_forever()
