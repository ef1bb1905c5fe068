"""The checked options of one call of `pack`."""

from __future__ import annotations

import dataclasses
from typing import Any

from lmdbvid.media.ingest.encoders import DEFAULT_CODEC
from lmdbvid.media.ingest.ingester import Settings


@dataclasses.dataclass(frozen=True)
class PackOptions:
    settings: Settings
    workers: int
    progress: bool
    overwrite: bool
    volume_bytes: int  # for an output at a URL

    def content_options(self) -> dict[str, Any]:
        """All that decides a pack's content, under the names that users know. A pack's header keeps them."""
        settings = dataclasses.asdict(self.settings)
        transcode = settings.pop("transcode") or {}
        if transcode.get("codec") == DEFAULT_CODEC:
            del transcode["codec"]  # so that parts agree with those of releases that have no --codec
        if not settings["container_crop"]:
            del settings["container_crop"]  # likewise
        return {"transcode": bool(transcode), "fps": None, "crf": None, **transcode, **settings}


def changed_options(before: dict[str, Any], now: dict[str, Any]) -> str:
    """The earlier content options that are not as they are now, such as "transcode=False, crf=None"."""
    if before.get("transcode") and now.get("transcode"):
        before, now = ({"codec": DEFAULT_CODEC} | options for options in (before, now))
    if "transcode" in before and "transcode" in now:  # a merged pack has only the options that all shared
        before, now = ({"container_crop": False} | options for options in (before, now))
    changed = [name for name in before if name in now and now[name] != before[name]]
    return ", ".join(f"{name}={before[name]!r}" for name in changed)
