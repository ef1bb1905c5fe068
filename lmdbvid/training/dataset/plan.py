"""All the choices of one sample. Prefetching, sweeps and every decoder work from them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import ByteRange
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.matching import is_still
from lmdbvid.media.reading import tiles
from lmdbvid.media.reading.canvas import Output, writers_of
from lmdbvid.media.reading.read import ranges_to_read
from lmdbvid.packs.requests import checked_dtype
from lmdbvid.packs.video import Video, raw_of, read_into, reader_of

from . import framing, moments
from .context import DeviceDecoder, SampleContext
from .crops import Cropper
from .framing import Framing
from .moments import Clips, Moments
from .pickers import Picker, can_foresee
from .seeds import SampleSeeds
from .view import Entry
from .windows import Windows

Pixels = NDArray[Any] | torch.Tensor  # (views, T, H, W, C). It is a tensor only on a GPU


_UINT8 = np.dtype(np.uint8)


@dataclass(slots=True, eq=False)
class Shot:
    """What an entry shows of one stream or medium: every crop of every clip.

    Clips A and B with crops 1 and 2 are the four views A1, A2, B1 and B2.
    """

    entry: Entry
    video: Video
    seeds: SampleSeeds  # of what it draws for itself
    moments: Moments
    clips: Clips  # counted from the video's own first frame
    framing: Framing = dataclasses.field(init=False)

    @property
    def is_in_tiles(self) -> bool:
        return reader_of(self.video).track["kind"] == "tiles"

    @property
    def frames(self) -> list[list[int]]:
        """Of each clip, counted in the whole video."""
        first = self.video.first_frame
        return [[first + frame for frame in clip] for clip in self.clips] if first else self.clips


class Read(NamedTuple):
    """All that a sample takes from one track, which is decoded once for it."""

    video: Video
    outputs: list[Output]
    decoder: DeviceDecoder | None

    def run(self) -> None:
        (self.decoder.read_into if self.decoder else read_into)(self.video, self.outputs)


class SamplePlan:
    """Making one reads no packet. It has the frames at once, and the crops after `choose_crops`.

    Attributes:
        shots: In the order of the entries. A media column has one for each of its media.
        lead: The shot on which the sample's own frames were chosen, if any entry shares them.
        is_guess: Whether it was made without a function or a seed that the sample will have.
    """

    def __init__(
        self,
        row: Video,
        entries: Sequence[Entry],
        frames: Picker | Windows | None,
        window_start: int,
        seeds: SampleSeeds | None,
        *,
        runs_user_code: bool = True,
    ) -> None:
        """Without `frames`, there are no shots."""
        self.row, self.entries = row, entries
        self.seeds, self._has_seeds = seeds or SampleSeeds([0]), seeds is not None
        self._runs_user_code, self.is_guess = runs_user_code, False
        self.shots: list[Shot] = []
        self.lead: Shot | None = None
        if frames is not None:
            self._choose_frames(frames, window_start)

    def _choose_frames(self, frames: Picker | Windows, window_start: int) -> None:
        sources = list(self._sources())
        sharing = [video for entry, video, _ in sources if entry.shares_frames]
        lead = _leading(sharing) if sharing else None
        shared = self._moments(lead, frames, window_start, self.seeds) if lead else None
        for entry, video, seeds in sources:
            if shared and entry.shares_frames:
                chosen = shared
            elif entry.is_column and _is_still_medium(video, entry):
                chosen = Moments(video, [[0]])
            else:
                chosen = self._moments(video, entry.frames or frames, 0, seeds)
            self.shots.append(Shot(entry, video, seeds, chosen, chosen.clips_of(entry.name, video)))
            if video is lead:
                self.lead = self.shots[-1]

    def _sources(self) -> Iterator[tuple[Entry, Video, SampleSeeds]]:
        media = self.row.media if any(entry.is_column for entry in self.entries) else {}
        for entry in self.entries:
            if entry.source is None:
                yield entry, self.row, self.seeds
            elif not entry.is_column:
                reader_of(self.row)  # which refuses a row without pictures
                yield entry, self.row.stream(entry.source), self.seeds.branch(entry.name)
            elif found := media[entry.source]:
                for number, video in enumerate(found if isinstance(found, list) else [found]):
                    yield entry, video, self.seeds.branch(f"{entry.name} {number}")

    def _moments(
        self, video: Video, frames: Picker | Windows, window_start: int, seeds: SampleSeeds
    ) -> Moments:
        if isinstance(frames, Windows):
            if not self._runs_user_code and (frames.pick or type(frames) is not Windows):
                self.is_guess = True
                frames = Windows(frames.length, stride=frames.stride, offsets=frames.offsets)
            return moments.window_at(self.row, video, frames, window_start, seeds)
        if self._runs_user_code or can_foresee(frames, with_seeds=self._has_seeds):
            return moments.pick(video, frames, seeds)
        self.is_guess = True
        return Moments(video, [[0]])

    def choose_crops(self, cropper: Cropper | None) -> None:
        if sharing := [shot for shot in self.shots if shot.entry.shares_crop]:
            framings = framing.frame([shot.video for shot in sharing], cropper, self.seeds)
            for shot, found in zip(sharing, framings, strict=True):
                shot.framing = found
        for shot in self.shots:
            if not shot.entry.shares_crop:
                (shot.framing,) = framing.frame([shot.video], shot.entry.crop or cropper, shot.seeds)

    @property
    def main(self) -> Shot | None:
        """The shot whose frames the row's arrays and sound go with."""
        for shot in self.shots:
            if shot.video.row is self.row.row:  # and not another medium's
                return self.lead if shot.entry.shares_frames else shot
        return None

    def ranges(self) -> Iterator[tuple[Video, list[ByteRange]]]:
        """Where each shot's packets lie in its item. Tiles are left to `fetch_tiles`."""
        for shot in (shot for shot in self.shots if not shot.is_in_tiles):
            plan = plan_frames(reader_of(shot.video), (frame for clip in shot.frames for frame in clip))
            yield shot.video, ranges_to_read(plan, may_sweep=shot.moments.windows is not None)

    def fetch_tiles(self) -> None:
        """Ask for those that the crops need, which takes a request for the frames' directories first."""
        for video, outputs, _ in self.allocate(SampleContext(None), is_transformed=False)[1]:
            reader = reader_of(video)
            if reader.track["kind"] == "tiles":
                frames = sorted({frame for output in outputs for frame in output.frames})
                tiles.fetch_ahead(reader, frames, writers_of(reader, outputs, {}))

    def allocate(self, context: SampleContext, *, is_transformed: bool) -> tuple[list[Pixels], list[Read]]:
        """Memory for each shot, and the reads that fill it. Those of many plans can be done together."""
        pixels: list[Pixels] = []
        reads: dict[Hashable, Read] = {}
        for shot in self.shots:
            entry, video, (_, specs, specs_are_for, _) = shot.entry, shot.video, shot.framing
            raw = raw_of(video)
            dtype = checked_dtype(video.key, entry.dtype, raw)
            shape = (len(shot.clips) * len(specs), len(shot.clips[0]), *specs[0].shape)
            decoder = context.decoder if not raw and dtype == _UINT8 else None
            if decoder:
                memory: Any = torch.empty((*shape, 3), dtype=torch.uint8, device=decoder.device)
            else:
                # A transform makes a tensor of its own, so its input has no place in the batch.
                name = None if is_transformed or entry.transform or entry.is_list else entry.name
                memory = context.allocate(name, (*shape, (raw["channels"] if raw else 3) * dtype.itemsize))
                memory = memory if dtype == _UINT8 else memory.view(dtype)
            pixels.append(memory)
            key = (reader_of(video).identity, decoder is None)
            read = reads.get(key) or reads.setdefault(key, Read(video, [], decoder))
            for number, (clip, spec) in enumerate(itertools.product(shot.frames, specs)):
                read.outputs.append(Output(clip, spec, memory[number], specs_are_for if raw else None))
        return pixels, list(reads.values())


def _leading(streams: Sequence[Video]) -> Video:
    """The first, unless that is a still beside a video."""
    for stream in streams:
        if not is_still(reader_of(stream).track):  # which refuses an audio file
            return stream
    return streams[0]


def _is_still_medium(video: Video, entry: Entry) -> bool:
    if not video.reader:
        raise MediaError(
            f"{video.key!r}, in the column {entry.source!r}, is sound alone, and a View reads pictures. "
            "Read it in a sample_transform, from dataset.video(sample['index']).media."
        )
    return is_still(video.reader.track)
