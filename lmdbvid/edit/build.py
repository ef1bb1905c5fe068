"""Sending Items through the workers into drafts."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator

import xxhash

from lmdbvid.errors import InputError
from lmdbvid.format.schema import dumps
from lmdbvid.io import paths
from lmdbvid.io.causes import callers_items
from lmdbvid.media.ingest.files import FetchedFile, File, FileRange, StreamSource
from lmdbvid.progress import Bar
from lmdbvid.sources.item import CheckedItem, Item, RepackedItem, Skipped, check_item
from lmdbvid.text import printable

from .draft import Draft
from .drafts import Drafts, Entry
from .journal import DUPLICATE_KEY, Claim
from .options import PackOptions
from .workers.job import Packed
from .workers.pool import pack_in_workers


def pack_items(
    drafts: Drafts,
    items: Iterable[Item | Skipped],
    options: PackOptions,
    count: Callable[[], int | None] = lambda: None,
) -> None:
    """`count` may walk the folder again, so it is only called if someone is watching the progress bar."""

    def fill(draft: Draft, entries: Iterable[Entry[CheckedItem] | Skipped]) -> None:
        recorder = _Recorder(draft, bar, print_skips=options.progress)
        pack_in_workers(
            recorder.still_to_pack(entries),
            recorder,
            settings=options.settings,
            workers=options.workers,
            scratch_folder=str(draft.path.parent),
        )

    with Bar("packing", options.progress, count) as bar:
        drafts.fill(map(_entry_of, callers_items(items)), fill, bar.update)


def _entry_of(item: Item | Skipped) -> Entry[CheckedItem] | Skipped:
    if isinstance(item, Skipped):
        return item
    checked = check_item(item)
    held_bytes = 0
    for stream in checked.media.values():
        held_bytes += sum(len(file) for file in stream.files if isinstance(file, bytes))
    return Entry(checked.key, checked.label, _fingerprint(checked), checked, held_bytes)


def skip_message(key: str, reason: str) -> str:
    return printable(f"skipped {key}: {reason}")


class _Recorder:
    """Records what becomes of each item, in the draft and on the terminal."""

    def __init__(self, draft: Draft, bar: Bar, *, print_skips: bool) -> None:
        self._draft, self._bar, self._print_skips = draft, bar, print_skips

    def still_to_pack(self, entries: Iterable[Entry[CheckedItem] | Skipped]) -> Iterator[CheckedItem]:
        for entry in entries:
            if isinstance(entry, Skipped):
                self._skip(entry.key, entry.reason)
                continue
            claim = self._draft.journal.claim(entry.key, entry.label, entry.fingerprint)
            if claim is Claim.NEEDS_PACKING:
                yield entry.content
            elif claim is Claim.ALREADY_PACKED:
                self._bar.update()
            else:
                self._skip(entry.key, DUPLICATE_KEY)

    def add(self, key: str, packed: Packed, blob_pieces: Iterable[bytes]) -> None:
        self._draft.add(key, packed, blob_pieces)
        self._bar.update()

    def fail(self, key: str, reason: str) -> None:
        self._draft.journal.fail(key, reason)
        self._show_skip(key, reason)

    def _skip(self, key: str, reason: str) -> None:
        self._draft.journal.skip(key, reason)
        self._show_skip(key, reason)

    def _show_skip(self, key: str, reason: str) -> None:
        if self._print_skips:
            self._bar.write(skip_message(key, reason), file=sys.stderr)
        self._bar.update()


def _fingerprint(item: CheckedItem) -> int:
    """Changes when the item's sources do, so that a resumed run packs it again."""
    if isinstance(item, RepackedItem):
        return item.record_checksum
    digest = xxhash.xxh3_64(dumps(item.meta))
    for name, stream in item.media.items():
        digest.update(dumps(name))
        if stream != StreamSource(stream.media):  # otherwise as in a draft that the first release left
            digest.update(dumps([stream.start, stream.end, stream.raw, stream.fps]))
        for file in stream.files:
            digest.update(_stamp(file))
    for name, array in item.arrays.items():
        digest.update(dumps([name, array.dtype.str, array.shape]) + array.tobytes())
    return digest.intdigest() >> 1  # SQLite's integers are signed


def _stamp(file: File) -> bytes:
    if isinstance(file, FileRange):
        return _name_size_and_version(file.path) + dumps([file.offset, file.size])
    assert not isinstance(file, FetchedFile)  # only a worker has those
    return file if isinstance(file, bytes) else _name_size_and_version(file)


def _name_size_and_version(path: str) -> bytes:
    try:
        return dumps([os.path.basename(path), *paths.size_and_version(path)])
    except InputError:
        raise
    except (OSError, ValueError):
        return b""
