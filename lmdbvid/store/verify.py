"""Checking that a pack is as it was written."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import av
import numpy as np

from .. import checks
from ..compat import cores
from ..errors import MediaError, PackError
from ..media.proof import wrong_frames, wrong_without_droppable
from ..media.read import pictures
from ..progress import Bar
from ..storage.format import Kind, name_hash
from ..storage.reader import SealedFile
from ..storage.snapshot import Snapshot
from .video import Video


@dataclass(frozen=True)
class VerifyReport:
    """`problems` gives the reason for each bad key, and for each file that is damaged outside its items."""

    items: int
    decoded: bool
    problems: dict[str, str]

    def __str__(self) -> str:
        what = "checksum and frame" if self.decoded else "checksum"
        end = f"{len(self.problems):,} problems" if self.problems else f"every {what} is right"
        return "\n".join(
            [*(f"{key}: {why}" for key, why in self.problems.items()), f"{self.items:,} items: {end}."]
        )


def verify(
    path: str | os.PathLike[str], *, decode: bool = False, workers: int | None = None, progress: bool = True
) -> VerifyReport:
    """Check every checksum of a pack, reading it from front to back. One that cannot be opened raises.

    Args:
        decode: Also decode every frame by its plan, and compare it with the hash that the packer took.
        workers: Threads; by default one per core.
    """
    checks.optional(checks.whole, workers=workers)
    snapshot = Snapshot(path)
    verifier = _Verifier(snapshot, workers or cores())
    parts = {
        part["file"]: part for part in [*snapshot.manifest["parts"], *snapshot.manifest["splits"].values()]
    }
    with Bar("verifying", progress, snapshot.__len__) as bar:
        first = 0
        for part in parts.values():
            verifier.check_file(snapshot.file(part), first, decode, bar)
            first += part["items"]
    return VerifyReport(len(snapshot), decode, verifier.problems)


class _Verifier:
    def __init__(self, snapshot: Snapshot, workers: int) -> None:
        self._snapshot, self._workers = snapshot, workers
        self.problems: dict[str, str] = {}

    @contextlib.contextmanager
    def _noting(self, file: SealedFile, item: int | None = None) -> Iterator[None]:
        try:
            yield
        except (PackError, MediaError) as error:
            name = os.path.basename(file.path)
            if item is not None:
                name = f"item {item}"
                with contextlib.suppress(PackError):
                    name = self._snapshot.key_of(item)
            self.problems.setdefault(name, str(error))

    def check_file(self, file: SealedFile, first: int, decode: bool, bar: Bar) -> None:
        """`first` is the number of its first item in the pack."""
        with self._noting(file):
            items, bad, known = file.table("items"), set[int](), len(self.problems)
            chunks, before = file.header["chunks"], bar.n

            def check_chunk(chunk: int) -> None:
                bad.add(chunk)
                with contextlib.suppress(PackError):
                    if file.chunk_is_whole(chunk):
                        bad.remove(chunk)

            def check_item(number: int) -> None:
                with self._noting(file, first + number):
                    if not bad.isdisjoint(items.blob(number).chunks):
                        Video(self._snapshot, first + number)._check_bytes()
                    if decode:
                        _check_frames(Video(self._snapshot, first + number), file)

            for done in self._each(check_chunk, range(chunks)):
                bar.update(0 if decode else before + done * len(items) // chunks - bar.n)
            with self._noting(file):
                _check_catalogue(file)
            if bad or decode or len(self.problems) > known:
                for _ in self._each(check_item, range(len(items))):
                    bar.update(decode)
            if bad and len(self.problems) == known:
                raise file.damaged(f"chunk {min(bad)}, outside any item,")

    def _each(self, check: Callable[[int], None], numbers: Iterable[int]) -> Iterator[int]:
        """Run checks in parallel, a bounded number ahead, and yield how many have been started."""
        with ThreadPoolExecutor(self._workers) as threads:
            running: deque[Future[None]] = deque()
            for count, number in enumerate(numbers, 1):
                running.append(threads.submit(check, number))
                if len(running) > 4 * self._workers:
                    running.popleft().result()
                yield count
            for future in running:
                future.result()


def _check_catalogue(file: SealedFile) -> None:
    for name in file.header["tables"]:
        deque(file.table(name).pages(), 0)
    for number, key in enumerate(file.keys()):
        if number not in file.value(Kind.NAME, name_hash(key)):
            raise file.damaged(f"the index entry of {key!r}")


def _check_frames(video: Video, file: SealedFile) -> None:
    for stream in map(video.stream, video.streams):
        track, every = stream._track, np.arange(stream.num_frames)
        if track["kind"] != "video":
            deque(pictures(track, stream._table, video._blob, every, []), 0)
            continue
        rows, codec = stream._table.slice(0, len(stream._table)), track["codec"]
        wrong = np.union1d(
            wrong_frames(rows, every, codec, video._blob, drop=False),
            wrong_without_droppable(rows, len(every), codec, video._blob),
        )
        if len(wrong):
            raise MediaError(
                f"{len(wrong):,} frames, from frame {wrong[0]} on, differ from the packer's. It had FFmpeg "
                f"{file.header['about']['ffmpeg']}, and this is {av.ffmpeg_version_info}. Pack it again."
            )
