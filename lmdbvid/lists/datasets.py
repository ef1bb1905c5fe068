"""What is known of particular datasets' lists."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.format.columns import ARRAY_TYPES

from .cells import is_empty, to_number
from .row import BUILT_IN, CLASH_PREFIX, ListedRow, Span


class Dataset:
    """Every dataset is asked about every list, and leaves alone what is not its own."""

    name: str
    typical_columns: tuple[str, ...] = ()

    def recognises(self, columns: Collection[str]) -> bool:
        """Whether a table with these columns is reported under `name`."""
        return any(column in columns for column in self.typical_columns)

    def path_columns(self, columns: Collection[str]) -> list[str]:
        """Those that hold paths, in a table that has none of the usual path columns."""
        return []

    def adjust(self, row: ListedRow) -> ListedRow:
        """A table's row as the dataset means it. Its labels are read afterwards, from its fields."""
        return row

    def is_class_file(self, file_name: str) -> bool:
        """Whether a file of this name, beside a list, may number the list's classes."""
        return False


class Kinetics(Dataset):
    name = "Kinetics"
    typical_columns = ("youtube_id",)

    def adjust(self, row: ListedRow) -> ListedRow:
        if "youtube_id" not in row.fields or "path" in row.fields:
            return row
        return cut_or_not(row)


def cut_or_not(row: ListedRow) -> ListedRow:
    """Seconds 10 to 20 of "abc" are the file "abc_000010_000020", or "abc", which may be cut or not."""
    span = row.span
    if span is None or span.end is None:
        return row
    cut_name = f"{row.names[-1]}_{int(span.start):06d}_{int(span.end):06d}"
    return row._replace(names=[cut_name, *row.names], span=span._replace(unit="source"))


class AudioSet(Dataset):
    name = "AudioSet"
    typical_columns = ("positive_labels",)

    def path_columns(self, columns: Collection[str]) -> list[str]:
        return ["ytid"] if "ytid" in columns and "positive_labels" in columns else []

    def adjust(self, row: ListedRow) -> ListedRow:
        if not self.path_columns(row.fields):
            return row
        row = row._replace(fields={"labels": row.fields["positive_labels"], **row.fields})
        return cut_or_not(row) if row.names == [row.fields["ytid"]] else row


class HuggingFace(Dataset):
    name = "Hugging Face metadata"
    typical_columns = ("file_name",)

    def path_columns(self, columns: Collection[str]) -> list[str]:
        """Such as "input_file_name", or "file_names" for a list."""
        return [name for name in columns if f"_{name}".endswith(("_file_name", "_file_names"))]


_ONLY_OURS = (("key", "key_fraction"), ("key", "row_id", "first_frame"))
_ARRAY_DESCRIPTION = re.compile(rf"({'|'.join(ARRAY_TYPES)})\[[0-9, ]*\]")


class LMDBVidTable(Dataset):
    name = "lmdbvid's table"
    typical_columns = ("key_fraction",)
    two_spans = "take their span from first_frame and num_frames; leave those out to cut by start and end"

    def recognises(self, columns: Collection[str]) -> bool:
        """Also a table of only some of our columns."""
        return any(all(name in columns for name in own) for own in _ONLY_OURS)

    def adjust(self, row: ListedRow) -> ListedRow:
        if not self.recognises(row.fields):
            return row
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
        return row._replace(names=names, span=span, fields=fields)


class MsrVtt(Dataset):
    name = "MSR-VTT"

    def adjust(self, row: ListedRow) -> ListedRow:
        """Its times are those of the video at "url". The files are published cut."""
        if row.span is None or "start_time" not in row.fields:
            return row
        has_its_name = re.search(r"(^|/)video[0-9]+(\.\w+)?$", row.names[-1]) is not None
        has_its_columns = "url" in row.fields or {"category", "split"} <= row.fields.keys()
        if row.fields.get("source") == self.name or (has_its_name and has_its_columns):
            return row._replace(span=row.span._replace(unit="clip"))
        return row


def videos_with_captions(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The records of {"videos": [...], "sentences": [...]}. None for any other document."""
    try:
        captions = defaultdict(list)
        for sentence in document["sentences"]:
            captions[sentence["video_id"]].append(sentence["caption"])
        return [{**video, "captions": captions[video["video_id"]]} for video in document["videos"]]
    except (KeyError, TypeError):
        return None


class OpenSora(Dataset):
    name = "Open-Sora"
    typical_columns = ("num_frames",)


class SomethingSomething(Dataset):
    name = "Something-Something"
    typical_columns = ("template",)

    def adjust(self, row: ListedRow) -> ListedRow:
        """Its "label" is a caption. The class is the template, which labels.json writes without brackets."""
        if "template" not in row.fields or "placeholders" not in row.fields:
            return row
        caption = row.fields.get("label", "")
        class_name = re.sub(r"[\[\]]", "", str(row.fields["template"]))
        return row._replace(fields={**row.fields, "text": caption, "label": class_name})

    def is_class_file(self, file_name: str) -> bool:
        return re.fullmatch(r"(.*[-_])?labels\.json", file_name, re.IGNORECASE) is not None


class UCF101(Dataset):
    name = "UCF101"

    def is_class_file(self, file_name: str) -> bool:
        return file_name.lower().endswith("classind.txt")


class WebVid(Dataset):
    name = "WebVid"
    typical_columns = ("page_dir", "content_url")

    def adjust(self, row: ListedRow) -> ListedRow:
        """A video lies in the folder "page_dir", and its "name" is a caption."""
        if "video_id" not in row.fields or row.fields.keys().isdisjoint(self.typical_columns):
            return row
        fields = dict(row.fields)
        fields.setdefault("text", fields.get("name", ""))
        names = row.names
        if fields.get("page_dir"):
            names = [f"{fields['page_dir']}/{names[-1]}", *names]
        return row._replace(names=names, fields=fields)


# A table is named after the first that it has a typical column of.
DATASETS: tuple[Dataset, ...] = (
    LMDBVidTable(),
    Kinetics(),
    SomethingSomething(),
    WebVid(),
    OpenSora(),
    HuggingFace(),
    UCF101(),
    AudioSet(),
    MsrVtt(),
)
