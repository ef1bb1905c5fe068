"""MSR-VTT: `video_id,url,start time,end time,category,split`, and perhaps a list of sentences beside it."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from lmdbvid.annotations.row import Row

from .dataset import Dataset


class MsrVtt(Dataset):
    name = "MSR-VTT"

    def adjust(self, row: Row) -> Row:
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
