"""UCF101: lines of `Run/a.avi 1`, and a classInd.txt."""

from __future__ import annotations

from .dataset import Dataset


class UCF101(Dataset):
    name = "UCF101"

    def is_class_file(self, file_name: str) -> bool:
        return file_name.lower().endswith("classind.txt")
