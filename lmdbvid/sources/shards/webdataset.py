"""WebDataset: in a tar, neighbouring files such as 001.jpg, 001.cls and 001.json are one sample."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from lmdbvid.errors import InputError, MediaError
from lmdbvid.format.blob import READ_BYTES
from lmdbvid.io.npy import read_npy
from lmdbvid.media.decode.images import SNIFF_BYTES, sniff
from lmdbvid.media.ingest.files import File
from lmdbvid.media.suffixes import KIND_BY_SUFFIX, MediumKind
from lmdbvid.scratch import DiskDict
from lmdbvid.sources.item import MAIN_STREAM, MAX_META_BYTES, Item, Skipped
from lmdbvid.sources.source import ImportRequest

from .files import ShardFile, find_shards
from .sample import Medium, Sample
from .source import ShardedSource
from .tar import GZIP_ERRORS, Member, Tar

SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_HELD_BYTES = 1 << 30  # of a sample that cannot be read in place, as in a gzipped tar
MAX_FIELD_BYTES = 16 << 20  # a field is parsed whenever its item is read
MAX_NPY_NUMBERS = 1 << 16
MAX_MEMBERS = 10_000  # of one sample

_KINDS = KIND_BY_SUFFIX | {"video": MediumKind.VIDEO, "audio": MediumKind.SOUND}
_TEXT_SUFFIXES = ("txt", "text", "transcript", "json", "cls")
_KEPT_AS_BYTES = "members of unknown kinds, pickles and large arrays were kept unread, as fields of bytes"
_NOT_A_LABEL = "`cls` is not a class number, so it became a field, and not the label"
_KEY_REPEATS = "the shard has this key more than once, so ~2, ~3 and so on were added"


def open_tars(request: ImportRequest) -> ShardedSource | None:
    shards = find_shards(request.path, SUFFIXES)
    if not shards:
        return None
    with_tar = {shard.name for shard in shards}  # img2dataset logs each tar in Parquet of the same name
    others = [file for file in find_shards(request.path, (".parquet",)) if file.name not in with_tar]
    notes = []
    if others:
        notes.append(
            f"{len(others):,} Parquet files, such as {others[0].path}, were not read. To import those "
            "instead, give a pattern that ends in *.parquet."
        )
    read = functools.partial(read_tar, request=request)
    return ShardedSource(shards, read, layout="WebDataset", notes=notes)


class _Part(NamedTuple):
    """A member, named from the first dot of its base name: "left.jpg" for a/001.left.jpg."""

    field: str
    content: File | None = None  # unzipped; None if its sample has a fault
    kind: MediumKind | None = None

    @property
    def stem(self) -> str:
        return self.field.removesuffix(".gz").rpartition(".")[0]

    @property
    def suffix(self) -> str:
        return self.field.removesuffix(".gz").rpartition(".")[2]


class _Group:
    """The members of one sample, so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parts: dict[str, _Part] = {}
        self.fault: str | None = None
        self._room_for_media, self._room_for_fields = MAX_HELD_BYTES, MAX_META_BYTES

    def add(self, field: str, member: Member, tar: Tar) -> None:
        if len(self.parts) >= MAX_MEMBERS:
            self.fault = f"it has more than the limit of {MAX_MEMBERS:,} members"
            return
        part = _Part(field)
        if not member.is_plain:
            self.fault = f"{member.name} is a link, or sparse. Use tar -h --hard-dereference, without -S"
        elif not self.fault:
            try:
                part = self._read(part, member, tar)
            except GZIP_ERRORS as error:
                self.fault = f"its {field} cannot be read: {error}"
        self.parts[field] = part

    def _read(self, part: _Part, member: Member, tar: Tar) -> _Part:
        kind = _KINDS.get(part.suffix)
        is_zipped = part.field.endswith(".gz")
        may_stay = tar.can_stay_in_place(member) and not is_zipped
        if kind is not None and may_stay:
            return part._replace(content=tar.range_of(member), kind=kind)
        file: Any = gzip.GzipFile(fileobj=tar.open(member)) if is_zipped else tar.open(member)
        data = bytearray(file.read(SNIFF_BYTES))
        if kind is None and part.suffix not in _TEXT_SUFFIXES and sniff(data):
            kind = MediumKind.IMAGE
            if may_stay:
                return part._replace(content=tar.range_of(member), kind=kind)
        limit = self._room_for_media if kind is not None else MAX_FIELD_BYTES
        is_too_large = member.size > limit
        while not is_too_large and (piece := file.read(READ_BYTES)):
            data += piece
            is_too_large = len(data) > limit
        if kind is not None:
            self._room_for_media -= len(data)
            if is_too_large:
                self.fault = f"it is over the limit of {MAX_HELD_BYTES:,} bytes for gzipped media; gunzip it"
        elif is_too_large:
            self.fault = (
                f"{member.name} is over the limit of {MAX_FIELD_BYTES:,} bytes for a field. Take it out of "
                "the tar; `annotate` adds large arrays"
            )
        else:
            self._room_for_fields -= len(data)
            if self._room_for_fields < 0:
                self.fault = f"its fields are over the limit of {MAX_META_BYTES:,} bytes"
        return part if is_too_large else part._replace(content=bytes(data), kind=kind)


def read_tar(shard: ShardFile, *, request: ImportRequest) -> Iterator[Item | Skipped]:
    # By key: its last number, and its first sample's fields.
    seen: DiskDict[tuple[int, list[str]]] = DiskDict()
    last_key = None
    try:
        for group in _groups(shard):
            sample = Sample(f"{shard.name}/{group.name}")
            if not seen.add(sample.key, (1, list(group.parts))):
                sample.key = _numbered(sample.key, group, seen, shard)
                sample.notes[_KEY_REPEATS] += 1
            last_key = sample.key
            try:
                _fill(sample, group)
            except MediaError as error:
                yield Skipped(sample.key, str(error))
            else:
                yield sample.to_item(request)
    except MediaError as error:
        yield shard.lost(str(error), f"whatever follows {last_key!r} is" if last_key else "all of it is")


def _numbered(key: str, group: _Group, seen: DiskDict[tuple[int, list[str]]], shard: ShardFile) -> str:
    """A name that comes again with files of the same kinds is another sample. With others, it is the same."""
    number, fields = seen.get(key) or (1, [])
    if group.parts.keys().isdisjoint(fields):
        raise InputError(
            f"In {shard.path}, the files of the sample {group.name!r} are not neighbours, so samples would "
            "lose their labels. Make it again with tar --sort=name, or extract it and use `lmdbvid pack`."
        )
    number += 1
    while not seen.add(f"{key}~{number}", (1, list(group.parts))):
        number += 1
    seen[key] = (number, fields)
    return f"{key}~{number}"


def _groups(shard: ShardFile) -> Iterator[_Group]:
    previous, group = None, None
    try:
        with contextlib.closing(Tar(shard)) as tar:
            for member in tar.members():
                folder, slash, base = member.name.removeprefix("./").rpartition("/")
                if _is_housekeeping(folder, base):
                    continue
                stem, _, field = base.partition(".")
                name, field = folder + slash + stem, field.lower()
                if group and (name != group.name or field in group.parts):
                    yield group
                    previous, group = group, None
                group = group or _Group(name)
                group.add(field, member, tar)
    except MediaError:
        if group:
            # A sample that has all the members of the one before it is whole.
            if not previous or not previous.parts.keys() <= group.parts.keys():
                group.fault = "its shard breaks off here, so some of its files may be missing"
            yield group
        raise
    if group:
        yield group


def _is_housekeeping(folder: str, base: str) -> bool:
    """WebDataset's own __meta__ entries, and hidden files, such as the ._001.jpg that macOS adds."""
    top = (folder or base).partition("/")[0]
    return base.startswith(".") or (top.startswith("__") and top.endswith("__")) or top == "__MACOSX"


def _fill(sample: Sample, group: _Group) -> None:
    if group.fault:
        raise MediaError(group.fault)
    media: list[tuple[_Part, MediumKind, File]] = []
    values: list[tuple[_Part, Any]] = []
    for part in group.parts.values():
        assert part.content is not None
        if part.kind is not None:
            media.append((part, part.kind, part.content))
        elif isinstance(part.content, bytes):
            try:
                values.append((part, _value(part, part.content, sample)))
            except (ValueError, RecursionError) as error:
                raise MediaError(f"its {part.field} cannot be read: {error}") from None
    if not media:
        raise MediaError("it has no image, video or sound")
    sample.media = _named(media)
    _set_fields(sample, values)


def _named(media: list[tuple[_Part, MediumKind, File]]) -> list[Medium]:
    """left.jpg is the stream "left", and a bare jpg the main one. Names that clash keep their suffix."""
    uses = Counter(part.stem or MAIN_STREAM for part, kind, _ in media if kind is not MediumKind.SOUND)
    named = []
    for part, kind, content in media:
        name = part.stem or MAIN_STREAM
        named.append(Medium(kind, content, name if uses[name] == 1 else part.field, (part.field,)))
    return named


def _value(part: _Part, data: bytes, sample: Sample) -> Any:
    if part.suffix == "json":
        return json.loads(data)
    if part.suffix == "cls":
        text = data.decode().strip()
        is_number = text == "-1" or (text.isascii() and text.isdigit() and len(text) < 19)
        return int(text) if is_number else text
    if part.suffix in _TEXT_SUFFIXES:
        return data.decode()
    if part.suffix == "npy" and (numbers := _small_array(data)) is not None:
        return numbers
    sample.notes[_KEPT_AS_BYTES] += 1
    return data


def _small_array(data: bytes) -> Any:
    """As nested lists, or None if it is not a few plain numbers."""
    try:
        array = read_npy(io.BytesIO(data), len(data))
    except ValueError:
        return None
    is_plain = array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
    return array.tolist() if is_plain and 0 < array.size <= MAX_NPY_NUMBERS else None


def _set_fields(sample: Sample, values: list[tuple[_Part, Any]]) -> None:
    """A member's value is named like a stream. What the `json` holds gives way to those, as json_NAME."""
    from_json: dict[str, Any] = {}
    for part, value in values:
        if not part.stem and part.suffix == "json" and isinstance(value, dict):
            from_json |= value
        elif part.field == "cls" and isinstance(value, int):
            sample.label = value
        else:
            if part.field == "cls":
                sample.notes[_NOT_A_LABEL] += 1
            name = part.stem or ("text" if part.suffix == "txt" else part.suffix)
            sample.fields[part.field if name in sample.fields else name] = value
    for name, value in from_json.items():
        clashes = name in sample.fields and sample.fields[name] != value
        sample.fields[f"json_{name}" if clashes else name] = value
