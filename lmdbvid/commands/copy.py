"""Copying a pack's files as they are, between folders and URLs."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections import Counter
from collections.abc import Iterator

import numpy as np

from lmdbvid.edit.edit import Edit
from lmdbvid.edit.erase import removed_numbers
from lmdbvid.edit.kept_out import KeptOut
from lmdbvid.edit.transaction import Publication, Transaction, check_output
from lmdbvid.errors import DamagedPackError, InputError, PackError
from lmdbvid.format import manifest
from lmdbvid.format.columns import check_column_file
from lmdbvid.format.file import check_data_file
from lmdbvid.format.manifest import Files, Manifest
from lmdbvid.io.folder import PARTIAL_SUFFIX, Original
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.store import PackLike, folder_of, version_of
from lmdbvid.progress import Bar
from lmdbvid.scratch import DiskList, DiskSet

from .reports import CopyReport


def copy(source: PackLike, target: PackLike, *, overwrite: bool = False, progress: bool = True) -> CopyReport:
    """Copy a pack with its versions, and without the bytes of removed items. It appears whole or not at all.

    The same call carries on after a stop, and mends a damaged copy.

    Args:
        overwrite: Replace another pack at `target`. Files that the two have in common are not sent again, and
            what was removed from that pack stays removed.
    """

    def as_it_is_now() -> Pack:
        # Without liblmdb, which damage can kill, and without the cache, which a whole pack would only flush.
        return Pack.open(folder_of(source).for_checking(), version_of(source))

    pack, output = as_it_is_now(), folder_of(target)
    check_output(output, overwrite=True)  # which refuses what is not a pack, before anything is created in it
    sizes, sent, notes = Counter[str](), dict[str, int](), Notes()

    def arrived(name: str, num_bytes: int) -> None:
        sizes[name] += num_bytes
        bar.update(num_bytes)

    with (
        Transaction.begin(output) as transaction,
        Bar("copying", progress, lambda: _total_bytes(pack), unit="B") as bar,
    ):
        bar.unit_scale = True
        present = transaction.read_if_any()
        while True:
            with contextlib.closing(Edit(transaction, pack)) as edit, _explaining_damage():
                removal_notes = _keep_removals(edit, pack, present)
                publication = _with_all_files(edit, present)
                is_there = present is not None and _describe_the_same(publication.manifest, present.manifest)
                if not is_there:
                    transaction.check_replaceable(overwrite=overwrite)
                for name, original in publication.originals.items():
                    if name not in sent:
                        sent[name] = transaction.copy_in(name, original, functools.partial(arrived, name))
                now = as_it_is_now()
                if _describe_the_same(now.manifest, pack.manifest):
                    _publish(transaction, publication, is_there=is_there)
                    break
            if now.parts[0]["id"] != pack.parts[0]["id"]:
                raise PackError(
                    f"{now.path} was replaced while it was being copied, so nothing was published. Run this "
                    "again to copy the new pack."
                )
            pack = now
            notes.add("The source changed meanwhile, and the copy has the change.")
    names = publication.originals
    size, num_sent = sum(sizes[name] for name in names), sum(sent[name] for name in names)
    return CopyReport(transaction.folder.path, size, num_sent, [*notes, *removal_notes])


@contextlib.contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except DamagedPackError as error:
        raise DamagedPackError(
            f"{error} Nothing was published. `lmdbvid merge --skip-damaged` copies what is sound."
        ) from None


def _keep_removals(edit: Edit, source: Pack, present: Pack | None) -> Notes:
    """Those of the source's later versions, and of the pack that is replaced, which is to reuse no id."""
    notes, kept_out = Notes(), KeptOut(source.tombstones(), present, restore=False)
    edit.reserve_row_ids(kept_out.next_row_id)
    pack, numbers = edit.pack, set[int]()
    for key, number in pack.find_many(one.key for one in kept_out.tombstones):
        if number is not None and number not in numbers:
            numbers.add(number)
            notes.add(
                "{count} items were removed from the pack that was here, and stay out, such as {examples}.",
                repr(key),
            )
    if len(numbers) == len(pack):
        raise InputError(f"Every item of {source.path} was removed from the target. Copy it to a new place.")
    if numbers:
        edit.remove_items(np.array(sorted(numbers)))
    known = DiskSet(map(repr, edit.pack.tombstones()))
    edit.keep_out(DiskList(one for one in kept_out.tombstones if repr(one) not in known))
    edit.erase(removed_numbers(edit.pack))
    return notes


def _with_all_files(edit: Edit, present: Pack | None) -> Publication:
    """What the edit would publish in the source's own folder, and the files that it would find there."""
    publication, pack = edit.finish(), edit.pack
    contents, files = publication.manifest, Files.of(pack.manifest, pack.column_files)
    # A data.mdb would be a pack as soon as it arrived, so it is named by its id, unless it is there.
    first = contents["parts"][0]
    if present is not None and present.parts[0]["id"] == first["id"]:
        first["file"] = present.parts[0]["file"]
    else:
        first["file"] = manifest.added_name(first["id"])
    originals = {}
    for file_id in files.lmdb:
        check = functools.partial(check_data_file, file_id, manifest.erased_checksums(pack.manifest, file_id))
        originals[manifest.current_name(contents, file_id)] = Original(pack.files.open(file_id), check)
    for entry in files.columns:
        check = functools.partial(check_column_file, entry)
        originals[manifest.current_name(contents, entry.id)] = Original(pack.files.open(entry.id), check)
    originals |= publication.originals
    # With a new id, since a data.mdb that is here may name the original's as one that it replaces.
    return Publication(contents | {"id": uuid.uuid4().hex}, originals=originals, kept=set(originals))


def _publish(transaction: Transaction, publication: Publication, *, is_there: bool) -> None:
    if is_there:
        transaction.discard_drafts(f"*{PARTIAL_SUFFIX}")
    else:
        transaction.publish(publication._replace(originals={}))
        transaction.discard_drafts()


def _total_bytes(pack: Pack) -> int:
    return sum(pack.folder.open(name).size() for name in pack.file_names())


def _describe_the_same(one: Manifest, other: Manifest) -> bool:
    def essence(contents: Manifest) -> object:
        return contents | {"id": "", "features": [], "sweeps": 0}

    return essence(one) == essence(other)
