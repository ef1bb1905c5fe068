"""`annotate`: adding a split to a pack."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from ..errors import InputError
from ..sources.lists.classes import read_classes
from ..sources.lists.listing import Listing
from ..sources.lists.row import ListOptions
from ..storage import manifest
from ..storage.snapshot import DEFAULT_SPLIT, Snapshot
from .report import SplitReport, split_report
from .splits import bind, write_alone
from .workspace import workspace

Classes = Sequence[str] | str | os.PathLike[str] | None


def annotate(
    path: str | os.PathLike[str],
    annotations: str | os.PathLike[str],
    *,
    split: str = DEFAULT_SPLIT,
    classes: Classes = None,
    format: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
) -> SplitReport:
    """Add or replace a split: a named set of rows from a list. Media is untouched, and readers undisturbed.

    Args:
        split: Its name. Datasets read "default" unless they are told another.
        classes: Class names in the order of their numbers, or a file of them.
        format: For a list without a header whose numbers are ambiguous; the error names the choices.
        path_column, label_column: For a table whose columns have unusual names. "none" takes no label.
        encoding: For a list that is neither Unicode nor Windows-1252.
    """
    folder, options = Snapshot(path).path, ListOptions(format, path_column, label_column, encoding)
    with (
        workspace(folder) as work,
        contextlib.closing(Listing(os.fspath(annotations), options, class_list(classes))) as listing,
    ):
        snapshot = Snapshot(folder)
        listing.number_classes(snapshot.class_lists())
        manifest.publish_added(folder, write_alone(work, [bind(check_name(split), listing, snapshot)])[0])
    return split_report(Snapshot(folder), split)


def class_list(classes: Classes) -> list[str] | None:
    if isinstance(classes, str | os.PathLike):
        return read_classes(os.fspath(classes))
    return None if classes is None else [str(name) for name in classes]


def check_name(split: str) -> str:
    if not isinstance(split, str) or not split:
        raise InputError(f"A split's name must be a string that is not empty, not {split!r}.")
    return split
