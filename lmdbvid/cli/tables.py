"""The commands that treat rows as a table."""

from __future__ import annotations

from typing import Any

import click

from lmdbvid.text import with_notes

from .root import at_option, main, pack_at, say

_DEFAULT_ROWS = '[default: the split "default", or else the items]'


@main.command()
@click.argument("path")
@click.argument("file")
@click.option("--split", metavar="NAME", help=f"The rows to write.  {_DEFAULT_ROWS}")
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
@click.argument("name")
@click.option("--from", "source", metavar="SPLIT", help=f"The rows to choose from.  {_DEFAULT_ROWS}")
@click.option("--where", metavar="SQL", required=True, help="A condition, in DuckDB's SQL.")
def select(path: str, name: str, source: str | None, where: str) -> None:
    """Make the split NAME of the rows that meet a condition. It is a view: they share their fields.

    \b
    Example:
      lmdbvid select train.lmdb long --where "seconds > 2 AND key_fraction >= 0.1"
    """
    from lmdbvid.commands.curate import select

    say(select(path, name, source=source, where=where))
