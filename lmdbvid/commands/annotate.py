"""`annotate`: adding, replacing, extending or updating a split of a pack."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lmdbvid import checks
from lmdbvid.edit.edit import Edit, check_appendable, commit
from lmdbvid.edit.transaction import Transaction, staged_arrays
from lmdbvid.edit.update import Update, check_no_number_gets_a_name
from lmdbvid.errors import InputError, PackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.io import paths
from lmdbvid.lists import in_memory
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.classes import Classes, class_list
from lmdbvid.lists.formats.choose import read_list
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions
from lmdbvid.lists.split_names import check_name
from lmdbvid.lists.updates import Updates
from lmdbvid.packs.leaks import leak_notes
from lmdbvid.packs.pack import DEFAULT_SPLIT, ITEMS_SPLIT, Pack
from lmdbvid.packs.store import PackLike, open_for_editing
from lmdbvid.sources.listed import SplitList

from .reports import SplitReport, UpdateReport, split_report


def annotate(
    path: PackLike,
    annotations: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Any,
    *,
    split: str | None = None,
    update: bool = False,
    append: bool = False,
    classes: Classes = None,
    format: str | None = None,
    path_column: str | None = None,
    media_columns: Sequence[str] = (),
    label_column: str | None = None,
    encoding: str | None = None,
    decimal_comma: bool = False,
    label_separator: str | None = None,
    ignore_spans: bool = False,
) -> SplitReport:
    """Add, replace, extend or update a split: a named set of rows. Media is untouched.

    Args:
        annotations: A list file, a folder of Parquet, a DataFrame, an Arrow table, or an iterable of dicts.
            Its ndarrays and tensors are written as they come, and datasets give them back as tensors.
        split: Its name. By default that is "default", which datasets read, unless the list's column `split`
            has both training and held-out rows. Then each of its values becomes a split.
        update: Write only the given fields of the given rows, which are found by `row_id`, or else by `key`,
            or else by path. It is published at the end, whole. Several processes may update at once.
        append: Add the rows to the split, whose others keep their ids and fields.
        classes: Class names in the order of their numbers, or a file of them.
        format: For a list without a header whose numbers are ambiguous; the error names the choices.
        path_column, label_column: For a table whose columns have unusual names. "none" takes no label.
        media_columns: Those that each hold a path, a list of paths or nothing. By default they are found.
        encoding: For a list that is neither Unicode nor Windows-1252.
        decimal_comma: Read a quoted "3,1" in a comma-separated list as the number 3.1.
        label_separator: What stands between several labels in one cell, such as ";".
        ignore_spans: Take each row as its whole file, for files that are cut already.
    """
    opened = open_for_editing(path)
    name = DEFAULT_SPLIT if split is None else check_name(split)
    if update and (append or media_columns):
        raise InputError(
            "An update changes fields of the rows that there are. It takes no --append or --media-column."
        )
    # These refuse before any value is computed.
    if update:
        opened.table(name)
    elif append and (name in opened.split_names or name == ITEMS_SPLIT):
        check_appendable(opened.table(name))
    options = ListOptions(
        format, path_column, label_column, encoding, decimal_comma, label_separator, ignore_spans,
        checks.names("media_columns", media_columns), update,
    )  # fmt: skip
    is_file = isinstance(annotations, str | os.PathLike)
    where = paths.named(annotations) if isinstance(annotations, str | os.PathLike) else in_memory.NAME
    with staged_arrays(opened.folder) as staged:
        read = read_list if is_file else in_memory.reader(annotations, staged.add_array)
        if update:
            return _update(opened, name, Updates(where, options, read), class_list(classes), staged)
        listing = Listing(where, options, class_list(classes), read=read)
        # Rows from Python may have taken hours to compute, so they wait for the lock.
        with Transaction.begin(opened.folder, wait=append or not is_file) as transaction:
            pack, notes = commit(transaction, lambda edit: _put(edit, listing, split, append=append), staged)
    first, *others = notes
    report = split_report(pack, first)
    report.notes[:0] = [note for own in notes.values() for note in own]
    if others:
        counts = ", ".join(f"{name!r} ({len(pack.table(name)):,} rows)" for name in others)
        report.notes.insert(0, f"Its column `split` also gave {counts}.")
    report.notes.extend(leak_notes(pack, notes))
    return report


def _put(edit: Edit, listing: Listing, split: str | None, *, append: bool) -> dict[str, list[str]]:
    """Returns notes, by the name of each split that it wrote."""
    pack = edit.pack
    names = SplitList(listing, split, ClassMap(), []).split_names(pack.split_names)
    earlier = next((pack.table(name).classes for name in names if name in pack.split_names), [])
    if append and earlier:
        listed = SplitList(listing, split, *listing.numbering([earlier], always_follow=True))
    else:
        listed = SplitList(listing, split, *listing.numbering(pack.class_lists(), replaced=earlier))
    notes: dict[str, list[str]] = {}
    for table in listed.tables(listed.match(pack, is_added=append), pack, lambda _: not append, edit.staged):
        name = table.splits[0].name
        old = pack.table(name) if name in pack.split_names else None
        notes[name] = []
        if old is not None and append:
            declared = listed.classes if listing.fixed else ClassMap(old.classes)
            check_no_number_gets_a_name(old, declared, listed.classes, listing.path)
            edit.append_rows(table)
            notes[name].append(f"{len(table.rows or ()):,} of them are new.")
            continue
        edit.put_table(table)
        if old is not None:
            lost = [field for field in old.fields if field not in table.fields]
            notes[name].append(
                f"It replaces a split of {len(old):,} rows"
                + (f", whose fields {', '.join(lost)} are gone" if lost else "")
                + f"; version {pack.version['number']} has them. --update and --append keep them."
            )
    if "row_id" in listing.fields:
        notes[next(iter(notes))].append(
            "Its column `row_id` is an ordinary field here: the rows have new ids, for --update."
        )
    return notes


def _update(
    opened: Pack, name: str, updates: Updates, classes: list[str] | None, staged: ColumnWriter
) -> SplitReport:
    if staged.size:
        staged.seal()  # it syncs gigabytes, perhaps, which the other writers need not wait for

    def change(edit: Edit) -> Update:
        if edit.pack.parts[0]["id"] != opened.parts[0]["id"]:
            raise PackError(
                f"{opened.path} was replaced during the update, which was not written. Run it again."
            )
        return Update(edit, edit.pack.table(name), updates, classes)

    with Transaction.begin(opened.folder, wait=True) as transaction:
        pack, done = commit(transaction, change, staged)
    return UpdateReport(
        name=name,
        recognised=updates.kind,
        rows=len(pack.table(name)),
        rows_without_file=len(done.matcher.unmatched),
        files_without_row=0,
        notes=done.notes(),
        updated=done.num_updated,
        fields=done.fields,
        _unmatched=done.matcher.unmatched,
    )
