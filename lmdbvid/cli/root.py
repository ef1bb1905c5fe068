"""The group that holds the commands, and how they speak."""

from __future__ import annotations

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
            raise click.ClickException(_lines(error)) from None


def say(text: object) -> None:
    click.echo(_lines(text))


def _lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Pack videos and images into LMDB, and train on exact clips from it.

    \b
    Example:
      lmdbvid pack videos/ train.lmdb
    """
