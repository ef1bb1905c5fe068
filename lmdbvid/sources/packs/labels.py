"""The fields of a split's rows that hold class numbers, and so must follow when those change."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .inputs import Relabelling

# In a list of another kind, a field called "categories" may mean anything.
_COCO_FIELDS = {"image_id", "boxes", "categories", "captions", "annotations"}
_NAMES_A_CLASS = re.compile("class|label|categor|target")
_NUMBER = re.compile(r"(?<![.0-9])-?[0-9]{1,18}")  # but not the 0 of "3.0"
_NUMBERS_AS_TEXT = re.compile(r"[-0-9.,;|\s\[\]]+")  # such as "3" or "3;10"


class LabelCopies:
    """The fields that equal the labels in every row, as the column that those were read from does.

    A pack does not record which column that was. One that only counts the rows, or is constant, may equal
    the labels by chance, so there its name has to say that it holds classes.
    """

    def __init__(self, names: list[str], rows: Iterable[dict[str, Any]]) -> None:
        equal = set(names) - {"labels"}
        seen_labels: set[int] = set()
        num_labels = 0
        for fields in rows:
            if not equal:
                break
            if labels := fields.get("labels"):
                equal = {name for name in equal if _as_labels(fields.get(name)) == labels}
                seen_labels.update(labels)
                num_labels += len(labels)
        if not seen_labels:
            equal = set()
        may_be_chance = len(seen_labels) in (1, num_labels)
        self.certain = sorted(name for name in equal if not may_be_chance or _NAMES_A_CLASS.search(name))
        self.doubtful = sorted(equal.difference(self.certain))

    def notes(self, where: str) -> list[str]:
        return [
            *(f"The field {name!r} of {where} equals its labels, and follows them." for name in self.certain),
            *(
                f"The field {name!r} of {where} equals its labels, perhaps by chance, and keeps its numbers. "
                "For the merged classes, read `labels`."
                for name in self.doubtful
            ),
        ]


def _as_labels(value: Any) -> list[Any]:
    if isinstance(value, str) and _NUMBERS_AS_TEXT.fullmatch(value):
        return [int(number) for number in _NUMBER.findall(value)]
    values = value if isinstance(value, list) else [value]
    return [] if any(isinstance(value, bool) for value in values) else values


def relabel_fields(fields: dict[str, Any], relabel: Relabelling, label_copies: list[str]) -> None:
    """Give one row's fields the merged pack's class numbers."""
    if fields.get("labels"):
        for name in ["labels", *label_copies]:
            if name in fields:  # unless it was damaged
                fields[name] = relabelled(fields[name], relabel)
    if fields.keys() >= _COCO_FIELDS:
        if not (fields.get("labels") and "categories" in label_copies):
            fields["categories"] = relabelled(fields["categories"], relabel)
        _relabel_annotations(fields["annotations"], relabel)


def _relabel_annotations(value: Any, relabel: Relabelling) -> None:
    """At any depth: a panoptic annotation has its classes in a list of segments."""
    if isinstance(value, dict):
        if "category_id" in value:
            value["category_id"] = relabelled(value["category_id"], relabel)
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            if isinstance(member, dict | list):
                _relabel_annotations(member, relabel)


def relabelled(value: Any, relabel: Relabelling) -> Any:
    """It keeps its type: a list may write a class as 3, 3.0 or "3"."""
    if isinstance(value, list):
        return [relabelled(member, relabel) for member in value]
    if isinstance(value, str) and _NUMBERS_AS_TEXT.fullmatch(value):
        return _NUMBER.sub(lambda number: str(relabel(int(number[0]))), value)
    if isinstance(value, int | float):
        return type(value)(relabel(int(value)))
    return value
