"""The checked options of one call of `pack`, and what a pack keeps of them."""

from __future__ import annotations

import dataclasses
import os
from typing import Any, get_args

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.media.ingest.encoders import DEFAULT_CODEC, DEFAULT_CRF, CodecChoice
from lmdbvid.media.ingest.settings import Settings

DEFAULT_VOLUME_BYTES = 4_000_000_000


@dataclasses.dataclass(frozen=True)
class PackOptions:
    """A file's header keeps `content` and `source`, under the names that users know."""

    settings: Settings | None  # None to copy the items of packs as they are
    content: dict[str, Any]  # all that decides how an item is stored
    source: dict[str, Any]  # how a folder's files became items
    workers: int = 1
    progress: bool = False
    overwrite: bool = False
    volume_bytes: int | None = None  # for an output at a URL
    erased_media: frozenset[str] = frozenset()  # the values of `media_hash` that stay out


def settings_of(
    *,
    transcode: bool = False,
    short_side: int | None = None,
    fps: float | None = None,
    crf: float | None = None,
    codec: CodecChoice | None = None,
    source_fps: float = 30.0,
    audio: bool = True,
    audio_files: bool = False,
    keep_damaged: bool = False,
    container_crop: bool = True,
) -> Settings:
    if audio_files and not audio:
        raise InputError("Pass --audio-files or --no-audio, not both.")
    if not transcode and (fps, crf, codec) != (None, None, None):
        raise InputError("--fps, --crf and --codec re-encode the videos, so they need --transcode.")
    if codec is not None and codec not in get_args(CodecChoice):
        raise InputError(f"codec must be 'h264', 'mpeg2' or 'lossless', not {codec!r}.")
    if codec == "lossless" and crf not in (None, DEFAULT_CRF):
        raise InputError("--codec lossless loses nothing, so it has no --crf. Leave that out.")
    fps = None if fps is None else checks.positive("fps", fps)
    crf = DEFAULT_CRF if crf is None else checks.between("crf", crf, 0, 51)
    short_side = None if short_side is None else checks.whole("short_side", short_side, 2)
    return Settings(
        transcode=bool(transcode),
        short_side=short_side,
        fps=fps,
        crf=crf if transcode else None,
        codec=(codec or DEFAULT_CODEC) if transcode else None,
        source_fps=checks.between("source_fps", source_fps, 0.001, 1e6),
        keep_damaged=keep_damaged,
        audio=audio,
        audio_files=audio_files,
        container_crop=container_crop,
    )


def recorded_options(about: dict[str, Any]) -> dict[str, Any]:
    """Those in a file's header. A merged pack has only the ones that all shared."""
    options: dict[str, Any] = about["options"]
    if "source" in about or "transcode" not in options:
        return options
    # Format 1 left these two out where they had their defaults.
    return {"codec": DEFAULT_CODEC if options["transcode"] else None, "container_crop": False} | options


def changed_options(before: dict[str, Any], now: dict[str, Any]) -> str:
    """The earlier options that are not as they are now, such as "transcode=False, crf=None"."""
    return ", ".join(
        f"{name}={before[name]!r}" for name in before if name in now and now[name] != before[name]
    )


def volume_bytes() -> int:
    text = os.environ.get("LMDBVID_VOLUME_BYTES") or DEFAULT_VOLUME_BYTES
    try:
        return checks.whole("it", int(float(text)))
    except (ValueError, OverflowError):
        raise InputError(
            f"LMDBVID_VOLUME_BYTES must be a number of bytes, such as 4e9, not {text!r}."
        ) from None
