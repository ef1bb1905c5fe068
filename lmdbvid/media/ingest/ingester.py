"""From a file, or a list of frame files, to a track in a blob. This tells the kinds of media apart."""

from __future__ import annotations

import dataclasses
from typing import BinaryIO

import numpy as np

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.audio.ingest import ingest_audio
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.decode import images
from lmdbvid.media.track import Track, add_note

from . import container_crop
from .arrays import ingest_array
from .files import File, StreamSource, name_of, open_file, read_image_file
from .images.common import frame_files_timeline
from .images.tracks import ingest_animation, ingest_images, ingest_still
from .settings import Settings, Target
from .spans.frames import steady_frames_in
from .spans.recording import recording_of
from .thinning import Thinning, keep_frames_at, thin_in_place
from .videos import ingest_video

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # Pillow also calls a photo or a TIFF with pages animated
_SOUND_LEFT_OUT = "an item has one sound, so that of its later streams was left out"
_NO_SPAN = "only a video or a list of frame files can be cut; leave out start and end"


class Ingester:
    """Writes the tracks of one item to its spool."""

    def __init__(self, spool: Spool, settings: Settings) -> None:
        self._spool = spool
        self._settings = settings
        self.sound: AudioTrack | None = None  # of the first file that has any
        self.thinning = Thinning(settings.fps)

    def track(self, stream: StreamSource, *, times: int = 1, is_further: bool = False) -> Track:
        """Pictures must come before raw streams, which keep the same frames. `times` is as in a Target."""
        target = self._settings.target(self.thinning, raw=bool(stream.raw), times=times)
        track = self._track(stream, target, may_be_mask=is_further)
        if stream.frame_seconds and track["kind"] == "video":
            keep_frames_at(track, stream.frame_seconds, self._spool)
        if stream.raw and track["kind"] == "video":
            thin_in_place(track, self.thinning.kept_of(track["frames"]), self._spool)
        return track

    def _track(self, stream: StreamSource, target: Target, *, may_be_mask: bool) -> Track:
        spool, media, fps = self._spool, stream.media, stream.fps or self._settings.source_fps
        if stream.is_array:
            return ingest_array(stream, fps, spool, target)
        if isinstance(media, list):
            files = media[steady_frames_in(len(media), fps, stream)]
            timeline = frame_files_timeline(len(files), fps)
            if places := stream.frame_places:
                mean_fps = timeline.fps * len(places) / (places[-1] + 1)
                timeline = timeline._replace(
                    frame_ticks=np.array(places), duration_ticks=places[-1] + 1, fps=mean_fps
                )
            track = ingest_images(files.__getitem__, timeline, spool, target, may_be_mask=may_be_mask)
            return track | {"source_fps": fps} if places else track  # a list counts the missing frames too
        with open_file(media) as file:
            image_format = images.sniff(file.read(images.SNIFF_BYTES))
            if image_format is None or _is_named_mjpeg(media):
                return self._video(file, stream, target)
            if stream.is_span and image_format != "GIF":
                raise MediaError(_NO_SPAN)
            data = read_image_file(file)
            is_animated = image_format in _ANIMATED_FORMATS and _is_animated(data)
            if stream.raw and is_animated:
                raise MediaError("an animation cannot be a raw stream; save its frames as PNG files")
            if stream.raw or not (is_animated or stream.is_span):
                return ingest_still(data, spool, target, may_be_mask=may_be_mask)
            if image_format == "GIF":
                return self._video(file, stream, target)
            return ingest_animation(data, spool, target)

    def audio_file(self, stream: StreamSource) -> None:
        if stream.is_span or isinstance(stream.media, list):
            raise MediaError(_NO_SPAN)
        with open_file(stream.media) as file:
            self.sound = ingest_audio(file, self._spool, origin_seconds=None)
        if not self.sound:
            raise MediaError("none of its audio decodes")

    def _video(self, file: BinaryIO, stream: StreamSource, target: Target) -> Track:
        spool, settings = self._spool, self._settings
        if stream.frame_seconds:  # it is thinned again by its frame table, which only its own packets have
            target = dataclasses.replace(target, codec=None)
        if stream.is_span:
            assert not isinstance(stream.media, list)
            recording = recording_of(
                stream.media, file, spool, keep_damaged=target.keep_damaged, raw=target.raw
            )
            video, span = recording.cut(file, stream, spool, target)
        else:
            video = ingest_video(file, spool, target)
        if any(video.playback.margins) and settings.container_crop:
            container_crop.apply(video.track, video.playback.margins, video.playback.stored_shape)
        if settings.audio and video.playback.has_audio:
            if self.sound:
                add_note(video.track, _SOUND_LEFT_OUT)
            elif stream.is_span:
                self.sound = recording.sound(file, video.playback, span, spool)
            else:
                shifts = video.playback.clock.shifts("audio")
                self.sound = ingest_audio(file, spool, video.playback.timeline().origin_seconds, shifts)
        return video.track


def _is_animated(data: bytes) -> bool:
    with images.opened(data) as image:
        return bool(getattr(image, "is_animated", False))


def _is_named_mjpeg(media: File) -> bool:
    """Only the name tells a bare stream of JPEGs from a photo with others appended."""
    return (name_of(media) or "").lower().endswith((".mjpeg", ".mjpg"))
