"""Something-Something: `[{"id", "label", "template", "placeholders"}]`, and a labels.json."""

from __future__ import annotations

import re

from lmdbvid.annotations.row import Row

from .dataset import Dataset


class SomethingSomething(Dataset):
    name = "Something-Something"
    typical_columns = ("template",)

    def adjust(self, row: Row) -> Row:
        """Its "label" is a caption. The class is the template, which labels.json writes without brackets."""
        if "template" not in row.fields or "placeholders" not in row.fields:
            return row
        caption = row.fields.get("label", "")
        class_name = re.sub(r"[\[\]]", "", str(row.fields["template"]))
        return row._replace(fields={**row.fields, "text": caption, "label": class_name})

    def is_class_file(self, file_name: str) -> bool:
        return re.fullmatch(r"(.*[-_])?labels\.json", file_name, re.IGNORECASE) is not None
