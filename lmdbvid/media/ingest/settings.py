"""What the user asks of a pack, and what that means for one stream."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .encoders import DEFAULT_CODEC, DEFAULT_CRF, CodecChoice
from .thinning import Kept, Thinning
from .timeline import Timeline

Shape = tuple[int, int]


@dataclass(frozen=True)
class Settings:
    """Under the names of `pack`'s options."""

    transcode: bool = False
    short_side: int | None = None
    fps: float | None = None
    crf: float | None = None
    codec: CodecChoice | None = None
    source_fps: float = 30.0  # of frame files
    keep_damaged: bool = False
    audio: bool = True
    audio_files: bool = False
    container_crop: bool = True

    def target(self, thinning: Thinning, *, raw: bool, times: int = 1) -> Target:
        codec = (self.codec or DEFAULT_CODEC) if self.transcode else None
        if raw:  # which is never shrunk, and loses nothing
            codec = codec if codec == "lossless" else None
            return Target(thinning, codec, raw=True, keep_damaged=self.keep_damaged)
        crf = DEFAULT_CRF if self.crf is None else self.crf
        return Target(thinning, codec, crf, self.short_side, times, keep_damaged=self.keep_damaged)


@dataclass(frozen=True)
class Target:
    """How to store one stream of an item."""

    thinning: Thinning
    codec: CodecChoice | None = None  # None keeps its packets or its files. Then only a still is shrunk
    crf: float = DEFAULT_CRF
    short_side: int | None = None
    times: int = 1  # it is so many times as large as another of the item's pictures, and stays so
    raw: bool = False
    keep_damaged: bool = False

    @property
    def is_lossless(self) -> bool:
        return self.codec == "lossless"

    def thin(self, whole: Timeline) -> tuple[Kept, Timeline]:
        return self.thinning.choose(whole, raw=self.raw)

    def shrunk(self, shape: Shape, *, multiple: int = 1) -> Shape:
        """`shape` with its short side at most `short_side`, and a shrunk long side rounded to a `multiple`.

        For 256, (720, 1280) scales to (256, 455.1). That gives 455, or 456 as a multiple of 2.
        """
        old_short, old_long = sorted(side // self.times for side in shape)
        if self.short_side is None or old_short <= self.short_side:
            return shape
        short = long = self.short_side
        if old_short != old_long:
            long = min(old_long, multiple * round(old_long * short / old_short / multiple))
        short, long = self.times * short, self.times * long
        return (short, long) if shape[0] < shape[1] else (long, short)


def times_as_large(shapes: Mapping[str, Shape]) -> dict[str, int]:
    """For each picture, the largest whole multiple that it is of another, as in super-resolution."""
    sides = {name: sorted(shape) for name, shape in shapes.items() if min(shape) > 0}
    return {
        name: max(
            short // other_short
            for other_short, other_long in sides.values()
            if short % other_short == 0 and long == other_long * (short // other_short)
        )
        for name, (short, long) in sides.items()
    }
