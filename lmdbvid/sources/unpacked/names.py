"""What the files of an unpacked folder are called."""

from __future__ import annotations

import os
from pathlib import Path

from lmdbvid.format.blob import checksum

ANNOTATIONS = ".annotations"  # hidden, so that packing the folder again does not take it for a class
OUTLINE_FILE = f"{ANNOTATIONS}/pack.json"
ITEMS_FILE = f"{ANNOTATIONS}/items.msgpack"
LABELS = "labels"  # the name of the list of the items' own
SPLIT_PREFIX = "split-"  # before the name of any other list

# After an item's name.
META_SUFFIX = ".meta.json"
SOUND_SUFFIX = ".audio"
ARRAY_SUFFIX = ".npy"
RAGGED_SUFFIX = ".npz"
# After a list's.
LIST_SUFFIX = ".jsonl"
CLASSES_SUFFIX = ".classes.json"
EXACT_ROWS_SUFFIX = ".msgpack"
# numpy has no bfloat16. float32 holds it exactly, and the name says what to cast it back to.
BFLOAT16_SUFFIX = ".bfloat16.npy"

_MAX_NAME_BYTES = 255  # on the usual file systems
# A longer name keeps its start and its suffix, with a checksum of the whole between them.
_KEPT_START_BYTES = 200
_KEPT_SUFFIX_CHARACTERS = 8
_ESCAPED_NAMES = {"": "%2F", ".": "%2E", "..": "%2E%2E"}


def list_file(name: str, suffix: str) -> str:
    return f"{ANNOTATIONS}/{safe_name(name + suffix)}"


def stream_path(key: str, stream: str, num_streams: int) -> str:
    return safe_path(key) if num_streams == 1 else f"{safe_path(key)}/{safe_path(stream)}"


def array_path(key: str, array: str, *, is_ragged: bool) -> str:
    return f"{safe_path(key)}.{safe_name(array)}{RAGGED_SUFFIX if is_ragged else ARRAY_SUFFIX}"


def row_arrays_folder(field: str) -> str:
    """From the folder of the lists."""
    return f"arrays/{safe_name(field)}"


def safe_path(key: str) -> str:
    """A relative path that stays below its folder. Keys that came from a folder are unchanged."""
    return "/".join(map(safe_name, key.split("/")))


def safe_name(name: str) -> str:
    name = _ESCAPED_NAMES.get(name, name).replace("\0", "%00").replace("/", "%2F")
    encoded = os.fsencode(name)
    if len(encoded) <= _MAX_NAME_BYTES:
        return name
    start = encoded[:_KEPT_START_BYTES].decode(errors="ignore")
    suffix = Path(name).suffix[:_KEPT_SUFFIX_CHARACTERS]
    return f"{start}-{checksum(encoded):08x}{suffix}"
