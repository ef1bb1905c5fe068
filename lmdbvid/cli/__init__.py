"""The command line: parse, call, print. Commands import what they call, so that `--help` is instant."""

from . import reading, tables, writing
from .root import main

__all__ = ["main", "reading", "tables", "writing"]
