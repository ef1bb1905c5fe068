"""Hugging Face: a metadata file with a column `file_name`, or Parquet with a column of media."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .dataset import Dataset


class HuggingFace(Dataset):
    name = "Hugging Face metadata"
    typical_columns = ("file_name",)

    def path_columns(self, columns: Collection[str]) -> list[str]:
        """Such as "input_file_name", or "file_names" for a list."""
        return [name for name in columns if f"_{name}".endswith(("_file_name", "_file_names"))]

    def unwrap_path(self, cell: Any) -> Any:
        """In its Parquet, a cell of media is {"bytes", "path"}."""
        return cell.get("path") if isinstance(cell, Mapping) else cell
