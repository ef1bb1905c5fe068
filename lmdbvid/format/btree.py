"""Looking keys up in an LMDB file without liblmdb, which needs the file mapped, and trusts every page.

This is the layout of LMDB 0.9 on a 64-bit little-endian machine. The file is a B+tree of pages. A page has a
header, then the offsets of its nodes in key order. A branch's nodes point at pages, and a leaf's hold values.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from lmdbvid.errors import DamagedPackError
from lmdbvid.io.folder import ByteRange, ByteSource

from .schema import PAGE_HEADER

_META = struct.Struct("<16x I I 16x I 36x Q 6x H 32x Q Q Q")
_PAGE = struct.Struct("<Q 2x H H")  # its own number, its flags, and where the offsets of its nodes end
_NODE = struct.Struct("<I H H")  # the value's size, flags, and the key's size; then the key and the value
_MAGIC, _VERSION = 0xBEEFC0DE, 1
_PAGE_SIZES = [1 << bits for bits in range(9, 17)]
_MAX_DEPTH = 32
_BRANCH, _LEAF = 1, 2  # flags of a page
_OVERFLOWS = 1  # a node's flag: its value is the number of the page where the real one starts


class Entries(Protocol):
    """The keys and values of an LMDB file."""

    path: str

    def get(self, key: bytes, start: int = 0, stop: int | None = None) -> bytes | None:
        """A copy of a value, or of a part of it."""


# Sees a file whenever it is opened, and raises if it is the wrong one.
CheckEntries = Callable[[Entries], None]


class _Meta(NamedTuple):
    magic: int
    version: int
    page_size: int
    free_root: int  # of the tree that lists the free pages
    depth: int
    root: int
    last_page: int
    transaction: int


class _Node(NamedTuple):
    key: bytes
    value_size: int
    flags: int
    value_start: int  # in its page

    @property
    def child(self) -> int:
        """In a branch, the size and the flags are the low and the high bits of a page's number."""
        return self.value_size | self.flags << 32


class PageWalker:
    """The entries of a sealed file. It holds no page: a slow source has a cache of its own."""

    def __init__(self, source: ByteSource, check: CheckEntries, meta: _Meta | None = None) -> None:
        self.path, self._source, self._check, self._meta = source.path, source, check, meta

    def get(self, key: bytes, start: int = 0, stop: int | None = None) -> bytes | None:
        place = self.locate(key)
        if place is None:
            return None
        offset, size = place
        start, stop, _ = slice(start, stop).indices(size)
        return self._source.read(offset + start, max(0, stop - start))

    def locate(self, key: bytes) -> ByteRange | None:
        """Where a value lies in the file."""
        try:
            return self._locate(self._meta or self._open(), key)
        except struct.error:
            raise self._damaged("a node lies outside its page") from None

    @property
    def page_size(self) -> int:
        return (self._meta or self._open()).page_size

    def used_ranges(self) -> Iterator[ByteRange]:
        """All that has a meaning. The rest of a page may hold whatever the writer last had in that buffer."""
        meta = self._meta or self._open()
        yield 0, 2 * meta.page_size
        waiting = {root for root in (meta.root, meta.free_root) if root <= meta.last_page}
        for _ in range(meta.last_page):  # or a damaged tree could lead in a circle
            if not waiting:
                return
            start = (number := waiting.pop()) * meta.page_size
            page, count = self._page(meta, number, _BRANCH | _LEAF)
            _, flags, offsets_end = _PAGE.unpack_from(page)
            (nodes_start,) = struct.unpack_from("<H", page, _PAGE.size)
            yield from [(start, offsets_end), (start + nodes_start, meta.page_size - nodes_start)]
            for node in (_node(page, index) for index in range(count)):
                if flags & _BRANCH:
                    waiting.add(node.child)
                elif node.flags & _OVERFLOWS:
                    (first_page,) = struct.unpack_from("<Q", page, node.value_start)
                    yield first_page * meta.page_size, PAGE_HEADER + node.value_size
        raise self._damaged("its pages form no tree")

    def _open(self) -> _Meta:
        first = self._read_meta(0)
        meta = max(first, self._read_meta(first.page_size), key=lambda meta: meta.transaction)
        check_not_truncated(self.path, self._source.size(), (meta.last_page + 1) * meta.page_size)
        # Through a twin, so that no other thread reads before the check has passed.
        self._check(PageWalker(self._source, self._check, meta))
        self._meta = meta
        return meta

    def _read_meta(self, offset: int) -> _Meta:
        meta = _Meta(*_META.unpack(self._source.read(offset, _META.size).ljust(_META.size, b"\0")))
        if (meta.magic, meta.version) != (_MAGIC, _VERSION) or meta.page_size not in _PAGE_SIZES:
            raise DamagedPackError(f"{self.path} is not a valid LMDB file. Copy it again.")
        return meta

    def _locate(self, meta: _Meta, key: bytes) -> ByteRange | None:
        if not meta.depth:
            return None
        number = meta.root
        for _ in range(min(meta.depth, _MAX_DEPTH) - 1):
            page, count = self._page(meta, number, _BRANCH)
            number = _last_node_up_to(key, page, count).child
        page, count = self._page(meta, number, _LEAF)
        node = _last_node_up_to(key, page, count)
        if node.key != key:
            return None
        if not node.flags & _OVERFLOWS:
            room = max(0, meta.page_size - node.value_start)
            return number * meta.page_size + node.value_start, min(node.value_size, room)
        (first_page,) = struct.unpack_from("<Q", page, node.value_start)
        offset = first_page * meta.page_size + PAGE_HEADER
        if offset + node.value_size > (meta.last_page + 1) * meta.page_size:
            raise self._damaged(f"a value of page {number:,} lies outside the file")
        return offset, node.value_size

    def _page(self, meta: _Meta, number: int, kind: int) -> tuple[bytes, int]:
        """A page, and how many nodes it has."""
        if number > meta.last_page:
            raise self._damaged(f"page {number:,} lies outside the file")
        page = self._source.read(number * meta.page_size, meta.page_size)
        own_number, flags, offsets_end = _PAGE.unpack_from(page)
        if own_number != number or not flags & kind or offsets_end <= PAGE_HEADER:
            raise self._damaged(f"page {number:,} is not the one that its parent points at")
        return page, (offsets_end - PAGE_HEADER) // 2

    def _damaged(self, what: str) -> DamagedPackError:
        return DamagedPackError(f"{self.path} is damaged ({what}). Copy it again.")


def check_not_truncated(path: str, size: int, needed: int) -> None:
    if size < needed:
        raise DamagedPackError(f"{path} is truncated: it has {size:,} of {needed:,} bytes. Copy it again.")


def _last_node_up_to(key: bytes, page: bytes, count: int) -> _Node:
    """The last node whose key is not above this one, or else the first, which in a branch has no key."""
    after = bisect.bisect_right(range(count), key, lo=1, key=lambda index: _node(page, index).key)
    return _node(page, after - 1)


def _node(page: bytes, index: int) -> _Node:
    (offset,) = struct.unpack_from("<H", page, PAGE_HEADER + 2 * index)
    value_size, flags, key_size = _NODE.unpack_from(page, offset)
    key_start = offset + _NODE.size
    return _Node(page[key_start : key_start + key_size], value_size, flags, key_start + key_size)
