"""What is known of particular datasets' lists: one table, and the few rules that data cannot state."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.format.columns import ARRAY_TYPES

from .cells import is_empty, to_number
from .row import BUILT_IN, CLASH_PREFIX, ListedRow, Span


class Dataset(NamedTuple):
    name: str
    marks: tuple[str, ...] = ()  # a record is of this dataset if it has all the columns of any one of these
    path_column: str = ""  # a pattern, for a table that has none of the usual path columns
    copies: Mapping[str, str] = {}  # the field that a row also gets, from each of these columns
    clip_seconds: float | None = None  # how long a row lasts from its start, if the list gives no end
    # Its times are those of a longer video. These are the names of a file that is cut from it already.
    cut_names: tuple[str, ...] = ()
    file_names: tuple[str, ...] = ()  # what else a whole file may be called, from its `name` and its fields
    class_file: str = ""  # a pattern for the name of a file beside the list, which numbers its classes
    adjust: Callable[[ListedRow], ListedRow] | None = None


_ARRAY_DESCRIPTION = re.compile(rf"({'|'.join(ARRAY_TYPES)})\[[0-9, ]*\]")


def _from_own_table(row: ListedRow) -> ListedRow:
    if "first_frame" in row.fields and "num_frames" not in row.fields and row.span is None:
        raise InputError(
            f"{row.where} has `first_frame`, but no `num_frames`. Add that column, or leave out "
            "`first_frame` if the row is the whole file."
        )
    first, num_frames = (to_number(row.fields.get(name, "")) for name in ("first_frame", "num_frames"))
    span = Span(first, first + num_frames, "frames") if first is not None and num_frames else row.span
    fields = {}
    for name, cell in row.fields.items():
        if isinstance(cell, str) and _ARRAY_DESCRIPTION.fullmatch(cell):
            raise InputError(
                f"{row.where}: {name!r} only describes an array. Leave that column out; or keep the "
                "arrays, with `select` to choose rows and --update to change fields."
            )
        if name.removeprefix(CLASH_PREFIX) not in BUILT_IN:
            fields[name] = cell
        elif name.startswith(CLASH_PREFIX):
            fields[name.removeprefix(CLASH_PREFIX)] = cell
    label, labels = row.fields.get("label"), row.fields.get("labels")
    first_label = re.search(r"[0-9]+", str(labels))
    if not is_empty(label) and (not first_label or to_number(label) != int(first_label[0])):
        fields["labels"] = label  # it was edited, or the table has no `labels`
    names = [] if is_empty(row.fields["key"]) else [str(row.fields["key"])]
    return row._replace(names=names, span=span, frame_span=None, fields=fields)


def _from_something_something(row: ListedRow) -> ListedRow:
    """Its "label" is a caption. The class is the template, which labels.json writes without brackets."""
    if "placeholders" not in row.fields:
        return row
    class_name = re.sub(r"[\[\]]", "", str(row.fields["template"]))
    return row._replace(fields={**row.fields, "text": row.fields.get("label", ""), "label": class_name})


def _from_msr_vtt(row: ListedRow) -> ListedRow:
    """Its times are those of the video at "url". The files are published cut."""
    has_its_name = re.search(r"(^|/)video[0-9]+(\.\w+)?$", row.names[-1]) is not None
    has_its_columns = "url" in row.fields or {"category", "split"} <= row.fields.keys()
    if row.span and (row.fields.get("source") == "MSR-VTT" or (has_its_name and has_its_columns)):
        return row._replace(span=row.span._replace(unit="clip"))
    return row


_CUT = "{name}_{start:06d}_{end:06d}"
OWN_TABLE = Dataset("lmdbvid's table", ("key key_fraction", "key row_id first_frame"), adjust=_from_own_table)
# Every one that a record fits applies to it. A list is named after the first that has a name.
DATASETS = (
    OWN_TABLE,
    Dataset("AudioCaps", ("audiocap_id youtube_id",), clip_seconds=10, cut_names=("{name}_{start}",)),
    Dataset("Kinetics", ("youtube_id",), cut_names=(_CUT,)),
    Dataset(
        "Something-Something",
        ("template",),
        class_file=r"(.*[-_])?labels\.json",
        adjust=_from_something_something,
    ),
    Dataset(
        "WebVid",
        ("video_id page_dir", "video_id content_url"),
        copies={"name": "text"},
        file_names=("{page_dir}/{name}",),
    ),
    Dataset("Open-Sora", ("num_frames",)),
    Dataset("Hugging Face metadata", ("file_name",), path_column=r"(.*_)?file_names?"),
    Dataset("UCF101", class_file=r".*classind\.txt"),
    Dataset("AudioSet", ("ytid positive_labels",), "ytid", {"positive_labels": "labels"}, cut_names=(_CUT,)),
    Dataset("ActivityNet", ("path subset segment label",), file_names=("v_{name}",)),
    Dataset("", ("start_time",), adjust=_from_msr_vtt),
)
DATASET_COLUMNS = [column for dataset in DATASETS for mark in dataset.marks for column in mark.split()]
WRAPPERS = ("database",)  # in a JSON object, the entry that has a record for each name


@functools.lru_cache(256)
def datasets_of(columns: frozenset[str]) -> list[Dataset]:
    return [
        dataset for dataset in DATASETS if any(columns.issuperset(mark.split()) for mark in dataset.marks)
    ]


def own_path_columns(columns: Collection[str]) -> list[str]:
    patterns = [dataset.path_column for dataset in DATASETS if dataset.path_column]
    return [column for column in columns if any(re.fullmatch(pattern, column) for pattern in patterns)]


def is_class_file(name: str) -> bool:
    return any(re.fullmatch(dataset.class_file, name, re.IGNORECASE) for dataset in DATASETS)


def as_meant(row: ListedRow, dataset: Dataset) -> ListedRow:
    """Its labels are read afterwards, from its fields."""
    for column, field in dataset.copies.items():
        row.fields.setdefault(field, row.fields.get(column, ""))
    if row.names:
        values = defaultdict(str, row.fields, name=row.names[-1])
        others = [template.format_map(values) for template in dataset.file_names]
        row = row._replace(names=[*(name for name in others if not name.startswith("/")), *row.names])
        if dataset.cut_names and row.span and row.span.end is not None and row.column != "path":
            times = {"name": row.names[-1], "start": int(row.span.start), "end": int(row.span.end)}
            cut = [template.format_map(times) for template in dataset.cut_names]
            row = row._replace(names=[*cut, *row.names], span=row.span._replace(unit="source"))
    return dataset.adjust(row) if dataset.adjust and (row.names or dataset is OWN_TABLE) else row


def videos_with_captions(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The records of MSR-VTT's {"videos": [...], "sentences": [...]}. None for any other document."""
    try:
        captions = defaultdict(list)
        for sentence in document["sentences"]:
            captions[sentence["video_id"]].append(sentence["caption"])
        return [{**video, "captions": captions[video["video_id"]]} for video in document["videos"]]
    except (KeyError, TypeError):
        return None
