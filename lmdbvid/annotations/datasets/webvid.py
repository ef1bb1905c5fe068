"""WebVid: `videoid,contentUrl,duration,page_dir,name`."""

from __future__ import annotations

from lmdbvid.annotations.row import Row

from .dataset import Dataset


class WebVid(Dataset):
    name = "WebVid"
    typical_columns = ("page_dir", "content_url")

    def adjust(self, row: Row) -> Row:
        """A video lies in the folder "page_dir", and its "name" is a caption."""
        if "video_id" not in row.fields or row.fields.keys().isdisjoint(self.typical_columns):
            return row
        fields = dict(row.fields)
        fields.setdefault("text", fields.get("name", ""))
        names = row.names
        if fields.get("page_dir"):
            names = [f"{fields['page_dir']}/{names[-1]}", *names]
        return row._replace(names=names, fields=fields)
