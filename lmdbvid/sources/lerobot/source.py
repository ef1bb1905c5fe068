"""A LeRobot dataset as a source: an item for each episode."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import InputError, MediaError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.schema import dumps
from lmdbvid.io import paths
from lmdbvid.lists.fields import storable
from lmdbvid.media.container import open_container
from lmdbvid.media.ingest.files import File, StreamSource
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskDict
from lmdbvid.sources.item import Item, Skipped, check_item
from lmdbvid.sources.source import ImportRequest, Source, Unit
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
        self._meta, self._tasks, self._subtasks = meta, meta.texts("task"), meta.texts("subtask")
        self._stats, self._further_tables = meta.stats(), meta.further_tables()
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
        return (Unit(_key(episode.number), None, episode) for episode in self._meta.episodes())

    def count(self) -> int:
        return sum(1 for _ in self._meta.episodes())

    def load(self, unit: Unit) -> Item | Skipped:
        episode: Episode = unit.locator
        self._notes.clear()
        try:
            item = check_item(self._item(episode, self._rows(episode)))
        except InputError as error:
            return Skipped(_key(episode.number), str(error))
        return dataclasses.replace(item, notes=dict(self._notes))

    def split_names(self) -> list[str]:
        counts = self._episodes_by_split()
        return [name for name in self._splits if counts[name]]

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        yield NewTable([], item_fields=self._statistics(pack))
        for name in self.split_names():
            yield split_of_items(
                pack, name, "meta/info.json", functools.partial(_is_among, self._splits[name])
            )

    def _statistics(self, pack: Pack) -> Iterator[tuple[int, dict[str, Any]]]:
        """They are large, so they stay out of the items' records, which every sample reads."""
        by_key = DiskDict((_key(number), stats) for number, stats in self._meta.episode_stats() if stats)
        for number, key in pack.numbered_keys():
            fields = {"stats": self._stats, "episode_stats": by_key.get(key)} if _KEY.fullmatch(key) else {}
            if present := {name: storable(value, name) for name, value in fields.items() if value}:
                yield number, present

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
        """LeRobot reads its tables as one, so an episode may be listed under the wrong file."""
        path = episode.data_path
        with self._reading(path):
            file = self._open(path)
            rows = file.episode(episode.number) if self._meta.shares_files else file.whole()
        if not len(rows) and self._meta.shares_files and episode.number in self._paths_of_episodes:
            with self._reading(path := self._paths_of_episodes[episode.number]):
                rows = self._open(path).episode(episode.number)
        if len(rows) != episode.length or not episode.length:
            name = os.path.relpath(path, self._meta.folder)
            raise InputError(f"the metadata lists {episode.length:,} frames, and {name} has {len(rows):,}")
        return rows

    @functools.cached_property
    def _paths_of_episodes(self) -> dict[int, str]:
        found: dict[int, str] = {}
        for path in self._meta.parquet_files("data"):
            with contextlib.suppress(InputError), self._reading(path):  # its own episodes say what is wrong
                found |= dict.fromkeys(self._open(path).episodes, path)
        return found

    def _open(self, path: str) -> DataFile:
        if self._data_file is None or self._data_file.path != path:
            self.close()
            self._data_file = DataFile(path)
        return self._data_file

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        name = os.path.relpath(path, self._meta.folder)
        try:
            yield
        except (arrow().ArrowException, OSError, KeyError, ValueError) as error:
            cause = f"is damaged ({error})" if paths.is_file(path) else "is missing"
            raise InputError(f"{name} {cause}; fetch it again") from None

    def _item(self, episode: Episode, rows: Any) -> Item:
        arrays, fields = dict[str, NDArray[Any]](), dict(episode.fields)
        self._add_columns(rows, arrays, fields)
        for name, table in self._further_tables.items():
            self._add_further(name, table.get(str(episode.number)) or [], episode, arrays, fields)
        places, streams = _places_by_time(arrays.get("timestamp"), self._meta.fps), dict[str, Any]()
        for name in self._meta.cameras:
            if name in episode.videos:
                streams[name] = self._video(name, episode.videos[name], episode.length, places)
            else:
                streams[name] = StreamSource(
                    self._images(name, rows), raw=name in self._raw or None, fps=self._meta.fps
                )
        fields |= self._task_fields(fields.pop("tasks", None), arrays.get("task_index"))
        if self._subtasks and "subtask_index" in arrays:
            indices = dict.fromkeys(arrays["subtask_index"].ravel().tolist())
            fields["subtasks"] = {str(index): self._subtasks.get(index, "") for index in indices}
        if self._depth:
            fields["depth_scales"] = self._depth
        return Item(_key(episode.number), streams, meta=self._storable(fields), arrays=arrays)

    def _add_columns(self, rows: Any, arrays: dict[str, NDArray[Any]], fields: dict[str, Any]) -> None:
        for name in rows.column_names:
            if name in self._meta.cameras or name in arrays:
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

    def _add_further(
        self,
        name: str,
        rows: list[dict[str, Any]],
        episode: Episode,
        arrays: dict[str, NDArray[Any]],
        fields: dict[str, Any],
    ) -> None:
        """A row for each frame gives arrays, and a lone row fields. Any other number is kept as a list."""
        if [row.get("frame_index") for row in rows] == list(range(episode.length)):
            with self._reading(self._meta.path_of(name)):
                self._add_columns(arrow().Table.from_pylist(rows), arrays, fields)
        elif len(rows) == 1 and fields.keys().isdisjoint(rows[0]):
            fields |= {column: value for column, value in rows[0].items() if column != "episode_index"}
        elif rows:
            fields[name] = rows

    def _video(self, name: str, span: VideoSpan, length: int, places: list[int] | None) -> StreamSource:
        """The edges are put half a frame early, where drift in the listed times cannot move them past one."""
        fps = self._meta.fps
        if places is None or _num_frames(span, fps) == length:  # or it was trimmed along with the rows
            places = list(range(length))
        start = (span.from_seconds or 0.0) + places[0] / fps
        end = (span.from_seconds or 0.0) + (places[-1] + 1) / fps
        if span.to_seconds is not None:
            end = min(end, span.to_seconds)  # or a short one would borrow from the next
        start, end, count = max(0.0, start - 0.5 / fps), end - 0.5 / fps, places[-1] + 1 - places[0]
        if not start < end:
            raise InputError(f"the metadata lists {length:,} frames, but gives {name!r} no time")
        return StreamSource(
            span.path,
            None if span.from_seconds is None and not start else start,
            end,
            raw=name in self._raw or None,
            listed_frames=count,
            frame_places=None if count == length else tuple(place - places[0] for place in places),
        )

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


def _key(episode: int) -> str:
    return f"episode_{episode:06d}"


def _places_by_time(seconds: NDArray[Any] | None, fps: float) -> list[int] | None:
    """Each row's frame, if rows were deleted. Times between frames only jitter, and pair in order."""
    if seconds is None or seconds.size != len(seconds) or not np.isfinite(seconds).all():
        return None
    exact = seconds.ravel().astype(np.float64) * fps
    places = np.rint(exact).astype(np.int64)
    is_on_frames = np.abs(exact - places).max() < 0.02 and places[0] >= 0 and (np.diff(places) > 0).all()
    return places.tolist() if is_on_frames and places[-1] >= len(places) else None


def _num_frames(span: VideoSpan, fps: float) -> int | None:
    if span.from_seconds is not None and span.to_seconds is not None:
        return round((span.to_seconds - span.from_seconds) * fps)
    # Packing it says what is wrong with it.
    with (
        contextlib.suppress(OSError, MediaError, av.FFmpegError, IndexError),
        paths.open_binary(span.path) as file,
        open_container(file) as container,
    ):
        return sum(1 for packet in container.demux(video=0) if packet.size and not packet.is_discard)
    return None


def _is_among(episodes: range, key: str) -> bool:
    match = _KEY.fullmatch(key)
    return match is not None and int(match[1]) in episodes


def _depth_scale(camera: dict[str, Any]) -> dict[str, Any] | None:
    """What turns a depth camera's values into distances. None for any other camera."""
    info = (camera.get("video_info") or {}) | (camera.get("info") or {})
    if not (info.get("is_depth_map") or info.get("video.is_depth_map")):
        return None
    if camera["dtype"] != "video":
        return {"depth_unit": info.get("depth_unit")}
    # A video's limits are in metres, whatever unit the camera recorded in.
    return {"depth_unit": "m"} | {
        name: info.get(f"video.{name}", default) for name, default in _DEPTH_DEFAULTS.items()
    }
