"""From a file, or a list of frame files, to a track in a blob. This tells the kinds of media apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.audio.ingest import ingest_audio
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.decode import images
from lmdbvid.media.track import Track, add_note

from . import container_crop
from .arrays import ingest_array
from .files import File, StreamSource, name_of, open_file, read_image_file
from .images.pictures import ingest_animation, ingest_frame_files, ingest_still
from .images.raw import ingest_raw_frame_files, ingest_raw_still
from .spans.frames import frame_files_in
from .spans.recording import recording_of
from .thinning import keep_frames_at, thin_raw_video
from .transcode import Transcode
from .videos import ingest_video

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # Pillow also calls a photo or a TIFF with pages animated
_SOUND_LEFT_OUT = "an item has one sound, so that of its later streams was left out"
_NO_SPAN = "only a video or a list of frame files can be cut; leave out start and end"
_CROP_NOT_APPLIED = "the container crops the picture, which was not applied; --container-crop applies it"


@dataclass(frozen=True)
class Settings:
    transcode: Transcode | None = None
    short_side: int | None = None  # for stills
    source_fps: float = 30.0  # of frame files
    keep_damaged: bool = False
    audio: bool = True
    audio_files: bool = False
    container_crop: bool = False

    def transcode_for(self, *, raw: bool) -> Transcode | None:
        if raw and self.transcode:
            return self.transcode.as_raw() if self.transcode.is_lossless else None
        return self.transcode


class Ingester:
    """Writes the tracks of one item to its spool."""

    def __init__(self, spool: Spool, settings: Settings) -> None:
        self._spool = spool
        self._settings = settings
        self.sound: AudioTrack | None = None  # of the first file that has any
        # What --fps left of pictures, by their number of frames.
        self._kept: dict[int, NDArray[np.bool_]] = {}

    def track(self, stream: StreamSource) -> Track:
        """A raw stream is thinned like an earlier picture that had equally many frames."""
        track = self._track(stream)
        if stream.frame_seconds and track["kind"] == "video":
            keep_frames_at(track, stream.frame_seconds, self._spool)
        if "is_kept" in track:
            self._kept.setdefault(len(track["is_kept"]), track["is_kept"])
        elif stream.raw and track["kind"] == "video" and track["frames"] in self._kept:
            thin_raw_video(track, self._kept[track["frames"]], self._spool)
        return track

    def _track(self, stream: StreamSource) -> Track:
        spool, settings, media = self._spool, self._settings, stream.media
        fps, transcode = stream.fps or settings.source_fps, settings.transcode_for(raw=stream.raw)
        if stream.is_array:
            return ingest_array(stream, fps, spool, settings.transcode)
        if isinstance(media, list):
            media = frame_files_in(media, fps, stream)
            if stream.raw:
                return ingest_raw_frame_files(media, fps, spool, self._kept.get(len(media)), transcode)
            return ingest_frame_files(media, fps, spool, transcode, keep_damaged=settings.keep_damaged)
        with open_file(media) as file:
            image_format = images.sniff(file.read(images.SNIFF_BYTES))
            if image_format is None or _is_named_mjpeg(media):
                return self._video(file, stream)
            if stream.is_span and image_format != "GIF":
                raise MediaError(_NO_SPAN)
            data = read_image_file(file)
            with images.opened(data) as image:
                is_animated = image_format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)
                if stream.raw and is_animated:
                    raise MediaError("an animation cannot be a raw stream; save its frames as PNG files")
                if stream.raw:
                    return ingest_raw_still(data, spool, transcode)
                if not (is_animated or stream.is_span):
                    return ingest_still(
                        data, image, spool, settings.short_side, transcode, keep_damaged=settings.keep_damaged
                    )
            if image_format == "GIF":
                return self._video(file, stream)
            return ingest_animation(data, spool, transcode)

    def audio_file(self, stream: StreamSource) -> None:
        if stream.is_span or isinstance(stream.media, list):
            raise MediaError(_NO_SPAN)
        with open_file(stream.media) as file:
            self.sound = ingest_audio(file, self._spool, origin_seconds=None)
        if not self.sound:
            raise MediaError("none of its audio decodes")

    def _video(self, file: BinaryIO, stream: StreamSource) -> Track:
        settings = self._settings
        # An unpacked raw video is thinned again by its frame table, which only its own packets have.
        transcode = None if stream.frame_seconds else settings.transcode_for(raw=stream.raw)
        spool, keep_damaged = self._spool, settings.keep_damaged
        if stream.is_span:
            assert not isinstance(stream.media, list)
            recording = recording_of(stream.media, file, spool, keep_damaged=keep_damaged, raw=stream.raw)
            video, span = recording.cut(file, stream, spool, transcode)
        else:
            video = ingest_video(file, spool, transcode, keep_damaged=keep_damaged, raw=stream.raw)
        if any(video.playback.margins):
            if settings.container_crop:
                container_crop.apply(video.track, video.playback.margins, video.playback.stored_shape)
            else:
                add_note(video.track, _CROP_NOT_APPLIED)
        if settings.audio and video.playback.has_audio:
            if self.sound:
                add_note(video.track, _SOUND_LEFT_OUT)
            elif stream.is_span:
                self.sound = recording.sound(file, video.playback, span, spool)
            else:
                shifts = video.playback.clock.shifts("audio")
                self.sound = ingest_audio(file, spool, video.playback.timeline().origin_seconds, shifts)
        return video.track


def _is_named_mjpeg(media: File) -> bool:
    """Only the name tells a bare stream of JPEGs from a photo with others appended."""
    return (name_of(media) or "").lower().endswith((".mjpeg", ".mjpg"))
