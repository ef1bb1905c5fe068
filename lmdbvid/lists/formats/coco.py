"""COCO's JSON: a row for each image, with the annotations that name it."""

from __future__ import annotations

from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.lists.cells import to_number
from lmdbvid.lists.classes import names_by_number
from lmdbvid.lists.row import ListedRow, ParsedList


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("images"), list)


def read(document: dict[str, Any]) -> ParsedList:
    try:
        return _read(document)
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"it looks like COCO, but an entry lacks a field or has a wrong one ({error})."
        ) from None


def _read(document: dict[str, Any]) -> ParsedList:
    by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    without_image = 0
    for annotation in document.get("annotations", []):
        if annotation["image_id"] in by_image:
            by_image[annotation["image_id"]].append(annotation)
        else:
            without_image += 1
    rows = [_row(image, by_image[image["id"]]) for image in document["images"]]
    categories = {category["name"]: category["id"] for category in document.get("categories", [])}
    parsed = ParsedList("COCO", rows, names_by_number(categories))
    if without_image:
        parsed.notes.append(f"{without_image:,} annotations name an image that it does not list.")
    return parsed


def _row(image: dict[str, Any], annotations: list[dict[str, Any]]) -> ListedRow:
    boxed = [annotation for annotation in annotations if "bbox" in annotation]
    fields = {
        "image_id": image["id"],
        "boxes": [[float(value) for value in annotation["bbox"]] for annotation in boxed],
        "categories": [int(annotation["category_id"]) for annotation in boxed],
        "iscrowd": [int(annotation.get("iscrowd") or 0) for annotation in boxed],
        "annotated_size": [to_number(image.get(side)) or 0 for side in ("height", "width")],
        "captions": [annotation["caption"] for annotation in annotations if "caption" in annotation],
        "annotations": annotations,
    }
    path = image.get("file_name") or image["coco_url"]
    return ListedRow(f"image {image['id']!r:.40}", [str(path)], [], fields)
