"""The trials of docs/reliability.md."""

from .common import content, sources

__all__ = ["content", "sources"]
