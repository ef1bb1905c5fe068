"""The command line: parse, call, print. Commands import what they call, so that `--help` is instant."""

from . import reading, writing
from .root import main

__all__ = ["main", "reading", "writing"]
