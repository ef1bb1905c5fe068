"""The group that holds the commands, and how they print results and errors."""

from __future__ import annotations

import sqlite3
from typing import TYPE_CHECKING, Any

import click

from lmdbvid import __version__
from lmdbvid.errors import LMDBVidError
from lmdbvid.io.temporary_folder import explaining_full_temporary_folder
from lmdbvid.text import printable, without_secrets

if TYPE_CHECKING:
    from lmdbvid.packs.store import Store


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explaining_full_temporary_folder():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on these
        except click.UsageError as error:
            message = error.format_message()
            if without_secrets(message) == message:
                raise
            raise click.UsageError(without_secrets(message), error.ctx) from None
        except (LMDBVidError, OSError, sqlite3.OperationalError) as error:
            raise click.ClickException(without_secrets(_printable_lines(error))) from None


DEFAULT_ROWS = '[default: the split "default", or else the items]'

at_option = click.option("--at", metavar="VERSION", help="Read this earlier version: its number, or a tag.")


def open_store(path: str, at: str | None) -> Store:
    from lmdbvid.packs.store import Store

    return Store(path, version=at)


def pack_at(path: str, at: str | None) -> str | Store:
    """For a function that opens the pack itself, as `verify` and `copy` do without liblmdb."""
    return path if at is None else open_store(path, at)


def say(text: object) -> None:
    click.echo(_printable_lines(text))


def _printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Pack videos and images into LMDB, and train on exact clips from it.

    \b
    Example:
      lmdbvid pack videos/ train.lmdb
    """
