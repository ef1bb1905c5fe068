"""What a LeRobot dataset's meta/ folder says. Nothing else is read here."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.scratch import DiskDict

from .tables import read_records

VERSIONS = ("v2.0", "v2.1", "v3.0")

_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")  # as in "chunk-{chunk_index:03d}"
_BOOKKEEPING = ("stats/", "videos/", "data/", "meta/", "dataset_")  # prefixes of an episode's columns
_TEXT_COLUMNS = ("task", "subtask", "__index_level_0__")  # the last is pandas's unnamed index
_OWN_FILES = re.compile(r"meta/(episodes|episodes_stats|tasks|subtasks)\.\w+")


class VideoSpan(NamedTuple):
    path: str
    from_seconds: float | None = None  # None if the file holds this episode alone
    to_seconds: float | None = None


class Episode(NamedTuple):
    number: int
    length: int  # in frames
    data_path: str
    videos: dict[str, VideoSpan]  # by camera
    fields: dict[str, Any]  # whatever else its row says


class Meta:
    def __init__(self, folder: str, info: dict[str, Any]) -> None:
        self.folder, self._info = folder, info
        self.version = info["codebase_version"]
        if self.version not in VERSIONS:
            raise InputError(
                f"{folder} is LeRobot {self.version}, and `import` reads {', '.join(VERSIONS)}. "
                "Convert it with LeRobot's own scripts."
            )
        if info.get("storage_format") not in (None, "parquet", "lerobot"):
            raise InputError(
                f"{folder} is LeRobot with {info['storage_format']} storage, and `import` reads only Parquet "
                "with MP4. Export it in that form."
            )
        with self._reading("info.json"):
            self.fps = float(info["fps"])
            if not 0.001 <= self.fps <= 1e6:
                raise ValueError(f"fps is {self.fps}")
            self.splits = dict(info.get("splits") or {})
            features = info["features"].items()
            self.cameras = {name: about for name, about in features if about["dtype"] in ("video", "image")}
        self.shares_files = self.version == "v3.0"  # among its episodes
        self._video_names = [name for name, about in self.cameras.items() if about["dtype"] == "video"]

    def episodes(self) -> Iterator[Episode]:
        make = self._episode_in_shared_files if self.shares_files else self._episode_in_own_files
        for path in self._episode_files:
            with self._reading(os.path.relpath(path, self.path_of("meta"))):
                yield from map(make, read_records(path, without="stats/"))

    def stats(self) -> dict[str, Any] | None:
        """Of the whole dataset, by feature."""
        if not paths.is_file(path := self.path_of("meta/stats.json")):
            return None
        with self._reading("stats.json"), paths.open_binary(path) as file:
            return dict(json.load(file))

    def episode_stats(self) -> Iterator[tuple[int, dict[str, Any]]]:
        own_file = self.path_of("meta/episodes_stats.jsonl")
        for path in self._episode_files if self.shares_files else filter(paths.is_file, [own_file]):
            with self._reading(os.path.relpath(path, self.path_of("meta"))):
                for row in read_records(path):
                    stats = row.get("stats") or {}
                    for column in (column for column in row if column.startswith("stats/")):
                        feature, _, statistic = column.removeprefix("stats/").rpartition("/")
                        stats.setdefault(feature, {})[statistic] = row[column]
                    yield int(row["episode_index"]), stats

    def further_tables(self) -> dict[str, DiskDict[list[dict[str, Any]]]]:
        """What other tools have added at the top or in meta/, such as scores: each one's rows by episode."""
        tables = {}
        for folder in filter(lambda folder: paths.can_be_listed(self.path_of(folder)), ("", "meta/")):
            for name in sorted(folder + entry.name for entry in paths.entries(self.path_of(folder))):
                if name.endswith((".parquet", ".jsonl")) and not _OWN_FILES.fullmatch(name):
                    with self._reading(os.path.relpath(name, "meta")):
                        tables[os.path.splitext(os.path.basename(name))[0]] = _by_episode(self.path_of(name))
        return tables

    @functools.cached_property
    def _episode_files(self) -> list[str]:
        if not self.shares_files:
            return [self.path_of("meta/episodes.jsonl")]
        if files := self.parquet_files("meta/episodes"):
            return files
        raise InputError(f"{self.folder} has no Parquet files in meta/episodes. Fetch it again.")

    def parquet_files(self, below: str) -> list[str]:
        folder = self.path_of(below)
        if paths.can_be_listed(folder) and not paths.is_folder(folder):
            return []
        return sorted(path for path in paths.files_below(folder) if path.endswith(".parquet"))

    def texts(self, kind: str) -> dict[int, str]:
        """Of each "task" or "subtask", by its index. Few datasets have subtasks."""
        name = f"{kind}s.parquet" if self.shares_files else f"{kind}s.jsonl"
        if kind != "task" and not paths.is_file(self.path_of(f"meta/{name}")):
            return {}
        with self._reading(name):
            rows = read_records(self.path_of(f"meta/{name}"))
            return {
                row[f"{kind}_index"]: row[next((one for one in _TEXT_COLUMNS if one in row), kind)]
                for row in rows
            }

    def path_of(self, relative: str) -> str:
        """Links are not followed for the check, since Hugging Face's cache is made of them."""
        plain = os.path.normpath(relative)
        if os.path.isabs(plain) or plain.split(os.sep)[0] == os.pardir:
            raise InputError(f"{self.folder} names {relative!r}, which lies outside it. Correct that path.")
        return paths.join(self.folder, plain) if relative else self.folder

    def _episode_in_own_files(self, row: dict[str, Any]) -> Episode:
        number = int(row["episode_index"])
        place = {"episode_index": number, "episode_chunk": number // self._info.get("chunks_size", 1000)}
        videos = {
            name: VideoSpan(self._fill("video_path", video_key=name, **place)) for name in self._video_names
        }
        return Episode(number, int(row["length"]), self._fill("data_path", **place), videos, _fields(row))

    def _episode_in_shared_files(self, row: dict[str, Any]) -> Episode:
        def place(prefix: str) -> dict[str, int]:
            return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

        videos = {
            name: VideoSpan(
                self._fill("video_path", video_key=name, **place(f"videos/{name}")),
                float(row[f"videos/{name}/from_timestamp"]),
                float(row[f"videos/{name}/to_timestamp"]),
            )
            for name in self._video_names
        }
        data_path = self._fill("data_path", **place("data"))
        return Episode(int(row["episode_index"]), int(row["length"]), data_path, videos, _fields(row))

    def _fill(self, template: str, **values: int | str) -> str:
        """Not by `str.format`, with which a template could ask for attributes, or for a huge width."""
        return self.path_of(
            _PLACEHOLDER.sub(lambda match: format(values[match[1]], match[2] or ""), self._info[template])
        )

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"{self.folder} is LeRobot {self.version}, but meta/{name} cannot be used ({cause}). "
                "Fetch it again."
            ) from None


def read_info(folder: str) -> dict[str, Any] | None:
    """None if the folder is not LeRobot's."""
    path = paths.join(folder, "meta/info.json")
    if not paths.is_file(path):
        return None
    try:
        with paths.open_binary(path) as file:
            info = json.load(file)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({error}). Fetch it again.") from None
    return info if isinstance(info, dict) and "codebase_version" in info else None


def _by_episode(path: str) -> DiskDict[list[dict[str, Any]]]:
    table: DiskDict[list[dict[str, Any]]] = DiskDict()
    for number, rows in itertools.groupby(read_records(path), lambda row: str(row.get("episode_index"))):
        table[number] = [*(table.get(number) or []), *rows]
    return table


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in row.items()
        if name not in ("episode_index", "length") and not name.startswith(_BOOKKEEPING)
    }
