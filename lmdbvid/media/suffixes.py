"""What a file's name says that it holds. The packer itself goes by content."""

from __future__ import annotations

import enum


class MediumKind(enum.IntEnum):
    """In the order of an item's streams. Sound comes first, so that it is taken instead of a video's own."""

    SOUND = 0
    VIDEO = 1
    IMAGE = 2


def _dotted(names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names.split())


FRAME_SUFFIXES = _dotted("avif bmp heic heif j2k jfif jp2 jpe jpeg jpg jxl pbm pgm png pnm ppm tif tiff webp")
_SUFFIXES = {
    MediumKind.SOUND: _dotted("aac ac3 aif aiff amr caf eac3 flac m4a mka mp2 mp3 oga ogg opus wav wma wv"),
    MediumKind.VIDEO: _dotted(
        "3g2 3gp asf avi divx dv f4v flv h264 h265 hevc ivf m2t m2ts m2v m4v mjpeg mjpg mkv mov mp4 mpeg "
        "mpg mts mxf nut obu ogv qt rm rmvb ts vob webm wmv y4m"
    ),
    MediumKind.IMAGE: (*FRAME_SUFFIXES, *_dotted("apng gif mpo")),
}
KIND_BY_SUFFIX = {suffix[1:]: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
# Captions and metadata, which lie beside media.
SIDECAR_SUFFIXES = _dotted("csv json jsonl md npy parquet srt tsv txt vtt xml")


def kind_of(name: str) -> MediumKind | None:
    _, dot, suffix = name[-8:].rpartition(".")
    return KIND_BY_SUFFIX.get(suffix.lower()) if dot else None
