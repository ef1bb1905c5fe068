"""What the columns of a Parquet file are: media, the label, or fields."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from lmdbvid.errors import InputError
from lmdbvid.media.suffixes import KIND_BY_SUFFIX, MediumKind

_KIND_BY_WORD = {"image": MediumKind.IMAGE, "video": MediumKind.VIDEO, "audio": MediumKind.SOUND}
_LABEL_NAMES = ("label", "labels", "cls")


Place = tuple[str, ...]  # a column's name, and those of the fields on the way down through its structs


class Columns(NamedTuple):
    media: dict[Place, MediumKind]
    label: str | None
    class_names: list[str]  # by the numbers in that column; empty unless the schema has them
    label_is_text: bool
    other_classes: dict[str, list[str]]  # the names that the schema has for the numbers in further columns


def columns_of(schema: pa.Schema, label_column: str | None) -> Columns:
    """`label_column` is the user's choice, which may be "none"."""
    features = _features(schema)
    media = dict(_media_among(schema, features))
    label = _label_column(schema, features, label_column) if media else None
    classes = {
        column: [str(name) for name in feature["names"]]
        for column, feature in features.items()
        if column in schema.names and isinstance(feature.get("names"), list)
    }
    if label is None:
        return Columns(media, None, [], False, classes)
    return Columns(
        media, label, classes.pop(label, []), _is_text(_element_type(schema.field(label).type)), classes
    )


def _media_among(fields: Iterable[pa.Field], features: dict[str, Any]) -> Iterator[tuple[Place, MediumKind]]:
    for field in fields:
        element, feature = _element_type(field.type), _element_feature(features.get(field.name) or {})
        if (kind := _media_kind(field.name, element, feature)) is not None:
            yield (field.name,), kind
        elif pa.types.is_struct(element) and "_type" not in feature:
            yield from (((field.name, *place), inner) for place, inner in _media_among(element, feature))


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What `datasets` wrote about each column, or about the elements of a list."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: _element_feature(feature) for name, feature in features.items()}
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError):
        return {}  # another tool wrote the file, so the columns' types must tell


def _element_feature(feature: Any) -> dict[str, Any]:
    if isinstance(feature, list):
        feature = feature[0]
    elif isinstance(feature, dict) and feature.get("_type") in ("List", "LargeList", "Sequence"):
        feature = feature["feature"]
    return feature if isinstance(feature, dict) else {}


def _element_type(column: pa.DataType) -> pa.DataType:
    has_elements = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.DictionaryType
    return column.value_type if isinstance(column, has_elements) else column


def _is_text(element: pa.DataType) -> bool:
    return str(element) in ("string", "large_string", "string_view")


def _media_kind(name: str, element: pa.DataType, feature: dict[str, Any]) -> MediumKind | None:
    if pa.types.is_struct(element) and {field.name for field in element} == {"bytes", "path"}:
        if "_type" in feature:
            return _KIND_BY_WORD.get(str(feature["_type"]).lower())  # None for a Pdf
        return next((kind for word, kind in _KIND_BY_WORD.items() if word in name.lower()), MediumKind.IMAGE)
    if str(element) in ("binary", "large_binary", "binary_view"):  # img2dataset's column is "jpg"
        return (KIND_BY_SUFFIX | _KIND_BY_WORD).get(name.lower().removesuffix("_bytes"))
    return None


def _label_column(schema: pa.Schema, features: dict[str, dict[str, Any]], chosen: str | None) -> str | None:
    if chosen == "none":
        return None
    elements = {field.name: _element_type(field.type) for field in schema}
    possible = [name for name, type_ in elements.items() if pa.types.is_integer(type_) or _is_text(type_)]
    if chosen is not None:
        if chosen not in possible:
            raise InputError(f"--label-column must name whole numbers or text: one of {possible}, or none.")
        return chosen
    declared = [name for name in possible if features.get(name, {}).get("_type") == "ClassLabel"]
    # Unless the schema says so, a list under such a name is as likely to be tokens, or one for each box.
    named = [name for name in _LABEL_NAMES if name in declared or _is_single(schema, name, possible)]
    return next(iter(named + declared), None)


def _is_single(schema: pa.Schema, name: str, possible: list[str]) -> bool:
    return name in possible and schema.field(name).type.num_fields == 0
