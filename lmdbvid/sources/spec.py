"""Opening a source from plain data, which is how `finish` finds the same one again."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.io import paths
from lmdbvid.lists import in_memory
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions
from lmdbvid.packs.pack import Pack

from .folder import FolderSource
from .item import Item, Skipped
from .listed import ListedSource
from .paired import PairedFolder, Pairing
from .recognise import open_published
from .source import ImportRequest, Items, Source


class SourceSpec(NamedTuple):
    """What `pack` or `import` was told about its source and its list, under the names that users know."""

    path: str | None = None  # absolute, or a URL. None for what came from Python
    is_import: bool = False
    frame_folders: bool = False
    streams: Mapping[str, str | os.PathLike[str]] | None = None
    raw: Sequence[str] = ()
    sidecars: bool | None = None  # a folder's are taken unless this is False
    audio: bool = True
    annotations: str | None = None  # likewise
    split: str | None = None
    classes: list[str] | None = None
    list_options: ListOptions = ListOptions()

    @property
    def takes_sidecars(self) -> bool:
        return self.path is not None and not self.is_import and self.sidecars is not False

    def as_plain_data(self) -> dict[str, Any]:
        """A URL loses its secrets."""
        streams = {name: paths.absolute(folder) for name, folder in (self.streams or {}).items()}
        return self._asdict() | {"streams": streams, "list_options": self.list_options._asdict()}

    @classmethod
    def from_plain_data(cls, data: dict[str, Any]) -> SourceSpec:
        spec = cls(**data)._replace(list_options=ListOptions(**data["list_options"]))
        return spec._replace(path=spec.path and paths.named(spec.path))

    def request(self, *, has_list: bool) -> ImportRequest:
        label_column = None if has_list else self.list_options.label_column
        return ImportRequest(self.path or "", self.frame_folders, self.raw, self.audio, label_column)


NO_SOURCE = SourceSpec()


@contextlib.contextmanager
def open_source(
    spec: SourceSpec,
    *,
    exclude: str,
    given: Source | Iterable[Item | Skipped] = (),
    rows: Any = None,
    before: Pack | None = None,
) -> Iterator[ListedSource]:
    """`given` and `rows` are what a spec cannot hold: a source without a path, and a list from Python.

    `exclude` is the output, which may lie in the source's folder. `before` is that, if it is appended to.
    """
    with contextlib.ExitStack() as stack:
        listings: list[tuple[str | None, Listing]] = []
        staged = None
        if spec.annotations is not None:
            listings.append((spec.split, Listing(spec.annotations, spec.list_options, spec.classes)))
        elif rows is not None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lmdbvid-")))
            staged = stack.enter_context(contextlib.closing(ColumnWriter(folder)))
            read = in_memory.reader(rows, staged.add_array)
            listings.append((spec.split, Listing(in_memory.NAME, spec.list_options, spec.classes, read=read)))
        is_listed = bool(listings)
        if any(listing.frame_folders for _, listing in listings):
            spec = spec._replace(frame_folders=True)
        source = stack.enter_context(
            contextlib.closing(_open(spec, given, exclude, before, has_list=is_listed))
        )
        for own in [] if is_listed else source.own_lists():
            listing = Listing(
                own.path,
                spec.list_options,
                spec.classes,
                below=own.folder,
                split_of=(lambda _: None) if own.folder or spec.split else own.split_of,
            )
            listings.append((own.folder or spec.split, listing))
        if not listings:
            _refuse_options_for_lists(spec)
        yield ListedSource(
            source, listings, only_listed=is_listed, classes=spec.classes, before=before, staged=staged
        )


def _open(
    spec: SourceSpec,
    given: Source | Iterable[Item | Skipped],
    exclude: str,
    before: Pack | None,
    *,
    has_list: bool,
) -> Source:
    """The one place that tells the kinds of source apart."""
    if spec.is_import and (spec.streams or spec.sidecars):
        raise InputError("streams and sidecars are for a folder, which `pack` takes.")
    if isinstance(given, Source):
        return given
    if spec.is_import:
        return open_published(spec.request(has_list=has_list))
    pairing = Pairing.checked(spec.streams, spec.raw)
    if spec.path is None:
        if pairing or spec.sidecars:
            raise InputError(
                "streams, raw and sidecars are for a folder. An Item has media, Stream(raw=) and meta."
            )
        return Items(given)
    options: dict[str, Any] = {
        "frame_folders": spec.frame_folders,
        "exclude": [exclude],
        "sidecars": spec.takes_sidecars,
        "encoding": spec.list_options.encoding,
        "known_classes": [*(spec.classes or ()), *(() if before is None else before.classes)],
    }
    return PairedFolder(spec.path, pairing, **options) if pairing else FolderSource(spec.path, **options)


def _refuse_options_for_lists(spec: SourceSpec) -> None:
    given = {"split": spec.split not in (None, "default"), **spec.list_options._asdict()}
    given["encoding"] = given["encoding"] and not spec.takes_sidecars
    given["label_column"] = given["label_column"] and not spec.is_import
    for name, value in given.items():
        if value:
            flag = name.replace("_", "-").replace("columns", "column")
            raise InputError(
                f"--{flag} is about a list, and there is none. Pass --annotations, or leave it out."
            )
