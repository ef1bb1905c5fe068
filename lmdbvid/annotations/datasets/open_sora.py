"""Open-Sora: `path,text,num_frames,...`, which needs nothing but its name."""

from __future__ import annotations

from .dataset import Dataset


class OpenSora(Dataset):
    name = "Open-Sora"
    typical_columns = ("num_frames",)
