"""`annotate`: adding, replacing or updating a split of a pack."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from lmdbvid.edit.report import SplitReport, split_report
from lmdbvid.edit.splits import check_name, stage_items, stage_list
from lmdbvid.edit.staging import staged_columns
from lmdbvid.edit.tables import write_new_file
from lmdbvid.edit.transaction import Change, PackTransaction, until_published
from lmdbvid.errors import PackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.lists import in_memory
from lmdbvid.lists.classes import Classes, class_list
from lmdbvid.lists.formats.choose import read_list
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions, ParsedList
from lmdbvid.lists.updates import Updates
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack
from lmdbvid.packs.store import Store, snapshot_now

from .update.apply import Update


def annotate(
    path: str | os.PathLike[str] | Store,
    annotations: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Any,
    *,
    split: str = DEFAULT_SPLIT,
    update: bool = False,
    classes: Classes = None,
    format: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    decimal_comma: bool = False,
    label_separator: str | None = None,
    ignore_spans: bool = False,
) -> SplitReport:
    """Add, replace or update a split: a named set of rows. Media is untouched, and readers undisturbed.

    Args:
        path: A folder or a URL. A Store stands for its own, and brings its `storage_options`.
        annotations: A list file, a folder of Parquet, a DataFrame, an Arrow table, or an iterable of dicts.
            Its ndarrays and tensors are written as they come, and datasets give them back as tensors.
        update: Write only the given fields of the given rows, which are matched by `row_id`, or else by
            path. All of it is published at the end, or nothing. Several processes may update at once.
        split: Its name. Datasets read "default" unless they are told another.
        classes: Class names in the order of their numbers, or a file of them.
        format: For a list without a header whose numbers are ambiguous; the error names the choices.
        path_column, label_column: For a table whose columns have unusual names. "none" takes no label.
        encoding: For a list that is neither Unicode nor Windows-1252.
        decimal_comma: Read a quoted "3,1" in a comma-separated list as the number 3.1.
        label_separator: What stands between several labels in one cell, such as ";".
        ignore_spans: Take each row as its whole file, for files that are cut already.
    """
    opened = snapshot_now(path)  # which refuses what is not a pack, before anything is created in it
    check_name(split)
    if update and not _starts_from_items(opened, split):
        opened.split(split)  # which refuses an unknown one, before any value is computed
    class_names = class_list(classes)
    options = ListOptions(
        format, path_column, label_column, encoding, decimal_comma, label_separator, ignore_spans, update
    )
    is_file = isinstance(annotations, str | os.PathLike)
    name = os.fspath(annotations) if isinstance(annotations, str | os.PathLike) else in_memory.NAME
    with staged_columns(opened.folder) as columns:

        def read_from_memory(_: str, options: ListOptions) -> ParsedList:
            return in_memory.read(annotations, options, columns.add_array)

        read = read_list if is_file else read_from_memory
        if update:
            return _update(opened, split, Updates(name, options, read), class_names, columns)
        with contextlib.closing(Listing(name, options, class_names, read=read)) as listing:
            attempt = functools.partial(_replace, name=split, listing=listing, columns=columns)
            # Rows from Python may have taken hours to compute, so they wait for the lock.
            return until_published(opened.folder, attempt, wait=not is_file)


def _replace(transaction: PackTransaction, name: str, listing: Listing, columns: ColumnWriter) -> SplitReport:
    pack = transaction.read()
    listing.number_classes(pack.class_lists(), replaced=pack.split_classes().get(name, []))
    staged = stage_list(name, listing, pack, next_row_id=pack.next_row_id(name))
    notes = []
    if name in pack.manifest["splits"]:
        old = pack.split(name)
        lost = [field for field in old.about["fields"] if field not in staged.fields]
        notes.append(
            f"It replaces a split of {len(old):,} rows"
            + (f", whose fields {', '.join(lost)} are gone" if lost else "")
            + ". --update changes only the given fields of the given rows."
        )
    if "row_id" in staged.fields:
        notes.append("Its column `row_id` is an ordinary field here: the rows have new ids, for --update.")
    written = write_new_file(transaction.work, [staged], columns)
    transaction.publish(Change(splits=written, columns=columns.seal()))
    report = split_report(transaction.read(), name)
    return dataclasses.replace(report, notes=notes + report.notes)


def _update(
    opened: Pack, name: str, updates: Updates, classes: list[str] | None, columns: ColumnWriter
) -> SplitReport:
    columns.sync()  # gigabytes, perhaps, which the other writers need not wait for

    def attempt(transaction: PackTransaction) -> SplitReport:
        pack, notes = transaction.read(), []
        if pack.manifest["parts"][0]["id"] != opened.manifest["parts"][0]["id"]:
            raise PackError(
                f"{pack.path} was replaced during the update, which was not written. Run it again."
            )
        new_splits = {}
        if _starts_from_items(pack, name):
            new_splits = write_new_file(transaction.work, [stage_items(name, pack)])
            pack = pack.with_splits(new_splits)
            notes.append("The split is new, and has a row for each item.")
        update = Update(pack, name, updates, classes, columns)
        if update.write() or new_splits:
            transaction.publish(Change(splits=new_splits, columns=columns.seal()))
        return update.report(notes)

    return until_published(opened.folder, attempt)


def _starts_from_items(pack: Pack, name: str) -> bool:
    """Without a default split, datasets read the items, and give their numbers as `row_id`."""
    return name == DEFAULT_SPLIT and name not in pack.manifest["splits"] and not pack.next_row_id(name)
