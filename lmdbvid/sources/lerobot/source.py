"""A LeRobot dataset as a source: an item for each episode."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.schema import dumps
from lmdbvid.io import paths
from lmdbvid.media.ingest.files import File, StreamSource
from lmdbvid.packs.pack import Pack
from lmdbvid.sources.item import Item, Skipped, check_item
from lmdbvid.sources.layout import ImportRequest
from lmdbvid.sources.source import Source, Unit
from lmdbvid.sources.tables import NewTable, split_of_items

from .meta import Episode, Meta, VideoSpan, read_info
from .tables import DataFile, arrow, to_array

_KEY = re.compile(r"episode_(\d+)")
_EPISODE_RANGE = re.compile(r"(\d{1,18}):(\d{1,18})")
_SPLIT_NAME = re.compile(r"\w[\w.-]{0,99}")
# What LeRobot assumes where a depth video's `info` does not say.
_DEPTH_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def open_lerobot(request: ImportRequest) -> Source | None:
    info = read_info(request.path)
    return None if info is None else LeRobot(Meta(request.path, info), raw=request.raw)


class LeRobot(Source):
    def __init__(self, meta: Meta, *, raw: Iterable[str] = ()) -> None:
        if not meta.cameras:
            raise InputError(
                f"{meta.folder} is LeRobot without any camera, so there are no pictures to pack."
            )
        if unknown := sorted(set(raw) - meta.cameras.keys()):
            raise InputError(f"--raw names {unknown[0]!r}, but the cameras are {', '.join(meta.cameras)}.")
        self.description = f"LeRobot {meta.version}"
        self._meta, self._tasks = meta, meta.tasks()
        scales = {name: _depth_scale(about) for name, about in meta.cameras.items()}
        self._depth = {name: scale for name, scale in scales.items() if scale is not None}
        self._raw = {*raw, *self._depth}
        self._splits = {
            name: range(int(match[1]), int(match[2]))
            for name, text in meta.splits.items()
            if _SPLIT_NAME.fullmatch(name) and (match := _EPISODE_RANGE.fullmatch(str(text)))
        }
        self._data_file: DataFile | None = None
        self._notes = Counter[str]()  # on the episode that is being loaded

    def units(self) -> Iterator[Unit]:
        return (Unit(_key(episode), None, episode) for episode in self._meta.episodes())

    def count(self) -> int:
        return sum(1 for _ in self._meta.episodes())

    def load(self, unit: Unit) -> Item | Skipped:
        locator: Episode = unit.locator
        self._notes.clear()
        try:
            item = check_item(self._item(locator, self._rows(locator)))
        except InputError as error:
            return Skipped(_key(locator), str(error))
        return dataclasses.replace(item, notes=dict(self._notes))

    def split_names(self) -> list[str]:
        counts = self._episodes_by_split()
        return [name for name in self._splits if counts[name]]

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        for name in self.split_names():
            yield split_of_items(
                pack, name, "meta/info.json", functools.partial(_is_among, self._splits[name])
            )

    def notes(self) -> list[str]:
        notes = []
        counts = self._episodes_by_split()
        for name, text in self._meta.splits.items():
            if name not in self._splits:
                notes.append(f"The split {name!r} was left out: it needs a plain name, and a range as 0:50.")
            elif counts[name] != len(self._splits[name]):
                notes.append(f"The split {name!r} names episodes {text}, of which {counts[name]:,} exist.")
        if self._splits and counts[None]:
            notes.append(f"{counts[None]:,} of the episodes are in no split of meta/info.json.")
        return notes

    def close(self) -> None:
        if self._data_file:
            self._data_file.close()
        self._data_file = None

    def _episodes_by_split(self) -> Counter[str | None]:
        counts = Counter[str | None]()
        for episode in self._meta.episodes():
            names = [name for name, numbers in self._splits.items() if episode.number in numbers]
            counts.update(names if names else [None])
        return counts

    def _rows(self, episode: Episode) -> Any:
        name = os.path.relpath(episode.data_path, self._meta.folder)
        is_open = self._data_file is not None and self._data_file.path == episode.data_path
        if not is_open and not paths.is_file(episode.data_path):
            raise InputError(f"{name} is missing; fetch it again")
        try:
            if self._data_file is None or not is_open:
                self.close()
                self._data_file = DataFile(episode.data_path)
            is_alone = self._meta.version == "v2.1"
            rows = self._data_file.whole() if is_alone else self._data_file.episode(episode.number)
        except (arrow().ArrowException, OSError, KeyError, ValueError) as error:
            raise InputError(f"{name} is damaged ({error}); fetch it again") from None
        if len(rows) != episode.length or not episode.length:
            raise InputError(f"the metadata lists {episode.length:,} frames, and {name} has {len(rows):,}")
        return rows

    def _item(self, episode: Episode, rows: Any) -> Item:
        streams: dict[str, Any] = {}
        for name in self._meta.cameras:
            if name in episode.videos:
                streams[name] = self._video(name, episode.videos[name], episode.length)
            else:
                frames = self._images(name, rows)
                streams[name] = StreamSource(frames, raw=name in self._raw, fps=self._meta.fps)

        arrays, fields = {}, dict(episode.fields)
        for name in rows.column_names:
            if name in streams:
                continue
            array = to_array(rows[name].combine_chunks())
            if array is not None:
                arrays[name] = array
                continue
            values = rows[name].to_pylist()
            is_constant = all(value == values[0] for value in values)
            fields[name] = values[0] if is_constant else values
            if not is_constant:
                self._notes[f"{name!r} is no array of numbers, so it is a field that lists every frame"] += 1
        self._check_times(arrays.get("timestamp"))
        fields |= self._task_fields(fields.pop("tasks", None), arrays.get("task_index"))
        if self._depth:
            fields["depth_scales"] = self._depth
        return Item(_key(episode), streams, meta=self._storable(fields), arrays=arrays)

    def _video(self, name: str, span: VideoSpan, length: int) -> StreamSource:
        """The edges are put half a frame early, where drift in the listed times cannot move them past one."""
        half_frame_seconds = 0.5 / self._meta.fps
        start, end = None, length / self._meta.fps
        if span.from_seconds is not None and span.to_seconds is not None:
            start = max(0.0, span.from_seconds - half_frame_seconds)
            end = min(span.from_seconds + end, span.to_seconds)  # or a short one would borrow from the next
        end -= half_frame_seconds
        if not (start or 0.0) < end:
            raise InputError(f"the metadata lists {length:,} frames, but gives {name!r} no time")
        return StreamSource(span.path, start, end, raw=name in self._raw, listed_frames=length)

    def _images(self, name: str, rows: Any) -> list[File]:
        if name not in rows.column_names:
            raise InputError(f"its table has no column for the camera {name!r}")
        files: list[File] = []
        for number, cell in enumerate(rows[name].to_pylist()):
            if not isinstance(cell, dict) or not (cell.get("bytes") or cell.get("path")):
                raise InputError(f"frame {number} of the camera {name!r} has no picture")
            files.append(cell.get("bytes") or self._meta.path_of(cell["path"]))
        return files

    def _task_fields(self, listed: Any, task_indices: NDArray[Any] | None) -> dict[str, Any]:
        """`task` is the first frame's. Where there are several, `tasks` has each one by its `task_index`."""
        indices = [] if task_indices is None else dict.fromkeys(task_indices.ravel().tolist())
        tasks = {str(index): self._tasks[index] for index in indices if index in self._tasks}
        if not tasks or len(tasks) < len(indices):
            self._notes["a frame's task_index names no task, so `task` is the first that is listed"] += 1
            first = listed[0] if isinstance(listed, list) and listed else ""
            return {"task": first, "tasks": tasks, "listed_tasks": listed}
        fields: dict[str, Any] = {"task": next(iter(tasks.values()))}
        if len(tasks) > 1:
            self._notes["the task changes: `task` is the first, and `tasks` has each by task_index"] += 1
            fields["tasks"] = tasks
        if isinstance(listed, list) and any(text not in tasks.values() for text in listed):
            fields["listed_tasks"] = listed
        return fields

    def _check_times(self, seconds: NDArray[Any] | None) -> None:
        if seconds is None or seconds.size != len(seconds):
            return
        if np.abs(seconds.ravel() * self._meta.fps - np.arange(len(seconds))).max() >= 0.5:
            self._notes[
                "`timestamp` does not count up from 0 at fps; rows and frames are paired in order"
            ] += 1

    def _storable(self, fields: dict[str, Any]) -> dict[str, Any]:
        stored = {}
        for name, value in fields.items():
            try:
                dumps(value)
                stored[name] = value
            except (TypeError, ValueError, OverflowError):
                self._notes[f"{name!r} is not plain data, and is kept as text"] += 1
                stored[name] = [str(cell) for cell in value] if isinstance(value, list) else str(value)
        return stored


def _key(episode: Episode) -> str:
    return f"episode_{episode.number:06d}"


def _is_among(episodes: range, key: str) -> bool:
    match = _KEY.fullmatch(key)
    return match is not None and int(match[1]) in episodes


def _depth_scale(camera: dict[str, Any]) -> dict[str, Any] | None:
    """What turns a depth camera's values into distances. None for any other camera."""
    info = camera.get("info") or camera.get("video_info") or {}
    if not (info.get("is_depth_map") or info.get("video.is_depth_map")):
        return None
    scale = {"depth_unit": info.get("depth_unit")}
    if camera["dtype"] == "video":
        scale |= {name: info.get(f"video.{name}", default) for name, default in _DEPTH_DEFAULTS.items()}
    return scale
