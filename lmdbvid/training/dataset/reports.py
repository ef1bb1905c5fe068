"""The entries of a sample that say what its pixels show, and what in them is made up."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lmdbvid.media.matching import is_still
from lmdbvid.packs.video import raw_of, reader_of
from lmdbvid.training.batches.collate import Ragged

from .moments import match_by_index
from .plan import SamplePlan, Shot


def entries_of(plan: SamplePlan, clips: list[Any]) -> dict[str, Any]:
    """Each shot's finished clip under its name, and then the reports."""
    pixels: dict[str, Any] = {}
    reports = _shared_reports(plan)
    for entry in plan.entries:
        if entry.is_column:  # a row may have no medium in it
            pixels[entry.name] = Ragged() if entry.is_list else None
            reports |= {name: Ragged() if entry.is_list else None for name in entry.reports}
    for shot, clip in zip(plan.shots, clips, strict=True):
        name, own = shot.entry.name, _own_reports(shot)
        if shot.entry.is_list:
            pixels[name].append(clip)
            for report, value in own.items():
                reports[report].append(value)
        else:
            pixels[name] = clip
            reports |= own
    return pixels | reports


def _shared_reports(plan: SamplePlan) -> dict[str, Any]:
    reports: dict[str, Any] = {}
    if lead := plan.lead:
        moments, num_crops = lead.moments, crops_in_reports(lead)
        reports = _frame_reports(lead, "", num_crops)
        if moments.windows:
            reports["start"] = moments.window_start + moments.clock.first_frame
        for name in moments.offset_names:
            reports[f"{name}_is_pad"] = torch.from_numpy(by_view(moments.padding(name), num_crops, bool))
    for shot in plan.shots:
        if shot.entry.shares_crop:
            return reports | _crop_reports(shot, "")
    return reports


def _own_reports(shot: Shot) -> dict[str, Any]:
    entry = shot.entry
    reports: dict[str, Any] = {}
    if not entry.shares_frames:
        reports |= _frame_reports(shot, f"{entry.name}_", len(shot.framing.specs))
    if not entry.shares_crop:
        reports |= _crop_reports(shot, f"{entry.name}_")
    if not entry.is_column and raw_of(shot.video):
        is_held = by_view(_is_held(shot), len(shot.framing.specs), bool)
        reports[f"{entry.name}_is_held"] = torch.from_numpy(is_held)
    return reports


def crops_in_reports(shot: Shot) -> int:
    """Frames that the sample shares are not repeated for the crops that one view has for itself."""
    return 1 if shot.entry.shares_frames and not shot.entry.shares_crop else len(shot.framing.specs)


def by_view(by_clip: list[Any], num_crops: int, dtype: type) -> NDArray[Any]:
    """A single view has no axis of its own."""
    if len(by_clip) == num_crops == 1:
        return np.array(by_clip[0], dtype)
    return np.array(by_clip, dtype).repeat(num_crops, axis=0)


def _frame_reports(shot: Shot, prefix: str, num_crops: int) -> dict[str, Any]:
    frames = by_view(shot.frames, num_crops, np.int64)
    return {
        prefix + "frame_indices": torch.from_numpy(frames),
        prefix + "timestamps": torch.from_numpy(reader_of(shot.video).seconds_of(frames)),
        prefix + "is_pad": torch.from_numpy(by_view(shot.moments.padding(shot.entry.name), num_crops, bool)),
    }


def _crop_reports(shot: Shot, prefix: str) -> dict[str, Any]:
    crops = [*shot.framing.crops] * len(shot.clips)
    return {
        prefix + "crop": torch.from_numpy(by_view([crop.region for crop in crops], 1, np.float32)),
        prefix + "flip": torch.from_numpy(by_view([crop.flip for crop in crops], 1, bool)),
    }


def _is_held(shot: Shot) -> list[list[bool]]:
    """By clip, the frames for which a raw stream has no values of their own, and shows another frame's."""
    stream, clock, own = shot.video, shot.moments.clock, np.array(shot.clips)
    is_held = np.zeros(own.shape, bool)
    marks = f"{shot.entry.source}_is_held"  # as packing parallel folders leaves them
    if marks in stream.arrays:
        is_held |= np.array(stream.read_array(marks, own.ravel()), bool).reshape(own.shape)
    if not match_by_index(clock, stream):
        wanted = np.array(shot.moments.clips_of(shot.entry.name, clock)) + clock.first_frame
        if is_still(reader_of(stream).track):
            is_held |= wanted > 0
        else:
            own_seconds = reader_of(stream).seconds_of(own + stream.first_frame)
            late_seconds = reader_of(clock).seconds_of(wanted) - own_seconds
            is_held |= late_seconds * clock.fps > 0.99  # a frame before this one has shown it already
    by_clip: list[list[bool]] = is_held.tolist()
    return by_clip
