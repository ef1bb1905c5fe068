"""The caller's buffers, and where in them each frame belongs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

from lmdbvid.media.pixels.convert import Picture
from lmdbvid.media.pixels.spec import FrameSpec

Place = tuple[int, int]  # the number of an output, and a position among its frames


class Output(NamedTuple):
    """One clip to make of a track."""

    frames: Sequence[int]  # of the whole track, in any order and with repeats
    spec: FrameSpec
    pixels: NDArray[Any]  # to fill: C-contiguous, and shaped (T, H, W, C)
    spec_is_for: tuple[int, int] | None = None  # for a raw track, the (height, width) of its picture


class Writer(Protocol):
    def write(self, picture: Picture, out: NDArray[Any]) -> None: ...


W = TypeVar("W", bound=Writer)


class Canvas(Generic[W]):
    """Of the places that get a frame by the same spec, the first is painted, and the others are copies."""

    def __init__(self, outputs: Sequence[Output], new_writer: Callable[[Output], W]) -> None:
        self.outputs = outputs
        self.writers: list[W] = []  # by output
        self.places: dict[int, list[Place]] = {}  # by frame, those to paint
        self._repeats: list[tuple[Place, Place]] = []  # each with the place that it copies
        alike: dict[Hashable, tuple[W, dict[int, Place]]] = {}
        for number, output in enumerate(outputs):
            kind = (output.spec, output.pixels.itemsize, output.spec_is_for)
            if kind not in alike:
                alike[kind] = new_writer(output), {}
            writer, painted = alike[kind]
            self.writers.append(writer)
            for position, frame in enumerate(output.frames):
                if frame in painted:
                    self._repeats.append(((number, position), painted[frame]))
                else:
                    painted[frame] = place = (number, position)
                    self.places.setdefault(frame, []).append(place)

    @property
    def specs(self) -> set[FrameSpec]:
        return {output.spec for output in self.outputs}

    def pixels_of(self, frame: int) -> dict[FrameSpec, NDArray[Any]]:
        """Where it is painted."""
        outputs = self.outputs
        return {outputs[number].spec: outputs[number].pixels[at] for number, at in self.places[frame]}

    def paint(self, picture: Picture, frame: int) -> None:
        for number, position in self.places[frame]:
            self.writers[number].write(picture, self.outputs[number].pixels[position])

    def fill_repeats(self) -> None:
        for (number, position), (first_number, first_position) in self._repeats:
            self.outputs[number].pixels[position] = self.outputs[first_number].pixels[first_position]
