import gc
from fractions import Fraction

import av
import numpy as np
import pytest
from torch.utils.data import DataLoader

from lmdbvid import Audio, Clip, Item, LMDBVideoDataset, Store, pack, unpack
from lmdbvid.media.audio import ingest
from lmdbvid.media.audio.sound import read
from tools.support.media import encode, pack_one, plain_decode


def sweep(rate, seconds):
    t = np.arange(int(rate * seconds)) / rate
    return (0.4 * np.stack([np.sin(2 * np.pi * (200 + 150 * t) * t), np.sin(2 * np.pi * 330 * t)])).astype(
        np.float32
    )


def with_sound(path, codec, rate=48000, video="libx264", delay=0.0, seconds=4):
    with av.open(str(path), "w") as output:
        packets = []
        if video:
            source = av.open(
                str(
                    encode(
                        path.with_name("silent.asf" if path.suffix == ".asf" else "silent.mkv"),
                        video,
                        frames=30 * seconds,
                        size=(32, 32),
                    )
                )
            )
            stream = output.add_stream_from_template(source.streams.video[0])
            packets = [p for p in source.demux() if p.size]
        sound = output.add_stream(codec, rate, layout="stereo", bit_rate=192000)
        frame = av.AudioFrame.from_ndarray(sweep(rate, seconds), "fltp", "stereo")
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), int(delay * rate)
        for number, packet in enumerate(packets):
            packet.stream, packet.dts = stream, packet.dts if packet.dts is not None else 33 * (number - 2)
            output.mux(packet)
        sound.codec_context.open(strict=False)
        size = sound.codec_context.frame_size or 1024
        chunks = av.AudioResampler(sound.format, "stereo", rate, size, threads=1)
        for piece in [*chunks.resample(frame), *chunks.resample(None), None]:
            output.mux(sound.encode(piece))
    return path


def plain_sound(path, rate, layout):
    """A decode of the whole, and when it starts after the first frame."""
    with av.open(str(path)) as container:
        container.streams.best("audio").thread_count = 1
        frames = list(container.decode(container.streams.best("audio")))
    with av.open(str(path)) as container:
        for stream in container.streams.video:
            stream.thread_count = 1  # a threaded decoder hangs the next fork that collects it
        origin = next(container.decode(video=0)).time if container.streams.video else frames[0].time
    resampler = av.AudioResampler("fltp", layout, rate, options={"rematrix_maxval": "1"}, threads=1)
    pieces = [out.to_ndarray() for frame in [*frames, None] for out in resampler.resample(frame)]
    return np.concatenate(pieces, axis=1), frames[0].time - origin


def assert_span(video, whole, begins, rate, start, seconds):
    got = video.read_audio(start, seconds=seconds, rate=rate, channels=len(whole))
    assert (got.dtype, got.shape) == (np.float32, (len(whole), round(seconds * rate)))
    padded, at = np.pad(whole, ((0, 0), (2 * rate, 9 * rate))), round((start - begins + 2) * rate)
    errors = [
        np.abs(got - padded[:, at + s : at + s + got.shape[1]]).mean()
        for s in range(-rate // 1000, rate // 1000 + 1)
    ]
    assert min(errors) <= 0.1 * np.abs(got).mean() + 1e-4


KINDS = {
    "aac.mp4": {"codec": "aac", "rate": 44100},
    "late.mp4": {"codec": "aac", "delay": 0.5},
    "aac.mkv": {"codec": "aac"},
    "aac.ts": {"codec": "aac"},
    "opus.webm": {"codec": "libopus", "video": "libvpx"},
    "mp2.mkv": {"codec": "mp2"},
    "flac.mkv": {"codec": "flac"},
    "ac3.mp4": {"codec": "ac3"},
    "pcm.mov": {"codec": "pcm_s16le"},
    "wma.asf": {"codec": "wmav2", "rate": 44100, "video": "msmpeg4v2"},
}


@pytest.mark.parametrize("name", KINDS)
def test_any_span_is_within_a_millisecond(name, tmp_path):
    path = with_sound(tmp_path / name, **KINDS[name])
    video = pack_one(path)
    assert video.item.record["audio"]["codec"]["name"] != "pcm_f32le"
    unpack(video.row.table.pack.path, tmp_path / "out")
    again = pack_one(tmp_path / "out" / name)
    assert np.array_equal(plain_decode(tmp_path / "out" / name), video.read())
    for rate, layout in ((16000, "mono"), (48000, "stereo")):
        whole, begins = plain_sound(path, rate, layout)
        for start, seconds in ((0, 0.7), (1.234, 0.5), (3.7, 1), (-0.25, 1)):
            assert_span(video, whole, begins, rate, start, seconds)
        assert_span(again, whole, begins, rate, 1.234, 0.5)


@pytest.mark.parametrize(("layout", "channels"), [("stereo", 1), ("5.1", 1), ("5.1", 2), ("7.1", 2)])
def test_a_downmix_keeps_the_level(layout, channels, tmp_path):
    tone = (0.9 * np.sin(np.arange(8000) / 10)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(np.tile(tone, (av.AudioLayout(layout).nb_channels, 1)), "fltp", layout)
    frame.sample_rate = 8000
    with av.open(str(tmp_path / "a.wav"), "w") as output:
        stream = output.add_stream("pcm_s16le", 8000, layout=layout)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    sound = pack_one(tmp_path / "a.wav", audio_files=True)
    assert np.abs(sound.read_audio(rate=8000, channels=channels) - tone).max() < 1e-3
    assert np.abs(sound.read_audio(rate=16000, channels=channels)).max() == pytest.approx(0.9, abs=0.05)


def test_real_files(corpus, tmp_path):
    names = [
        p
        for p in sorted((corpus / "video").iterdir())
        if p.stat().st_size < 800_000 and "attached" not in p.name
    ]
    store = Store(
        pack([Item(p.name, p) for p in names], tmp_path / "a.lmdb", audio_files=True, strict=True).path
    )
    heard = [video for video in store if video.has_audio]
    assert len(heard) >= 15
    for video in heard:
        whole, begins = plain_sound(corpus / "video" / video.key, 16000, "mono")
        for start in (0, min(video.duration, whole.shape[1] / 16000) / 2):
            assert_span(video, whole, begins, 16000, start, 0.4)


def test_samples_have_their_clips_sound_or_silence(tmp_path):
    items = [
        Item("loud", with_sound(tmp_path / "a.mkv", "flac")),
        Item("mute", encode(tmp_path / "b.mp4", size=(32, 32))),
    ]
    path = pack(items, tmp_path / "a.lmdb", transcode=True).path
    dataset = LMDBVideoDataset(path, frames=Clip(8, stride=2), audio=Audio(rate=48000, channels=2))
    batch = next(iter(DataLoader(dataset, 2, num_workers=1)))
    assert (batch["audio"].shape, batch["has_audio"].tolist()) == ((2, 2, 15 * 1600), [True, False])
    first = round(float(batch["timestamps"][0, 0]) * 48000)
    assert np.abs(batch["audio"][0].numpy() - sweep(48000, 4)[:, first : first + 24000]).max() < 1e-3
    assert not batch["audio"][1].any()
    assert not Store(pack(items, tmp_path / "b.lmdb", audio=False).path)["loud"].has_audio


def test_reading_leaves_nothing_for_the_collector(tmp_path):
    video = pack_one(with_sound(tmp_path / "a.mp4", "aac"))
    video.read_audio(1, seconds=1), video.read([5], size=16)
    while gc.collect():  # what earlier tests have left may take several passes
        pass
    video.read_audio(1, seconds=1), video.read([5], size=16)
    assert gc.collect() == 0


def test_audio_files(tmp_path):
    (tmp_path / "in").mkdir()
    with_sound(tmp_path / "in/a.flac", "flac", video=None)
    report = pack(tmp_path / "in", tmp_path / "a.lmdb", audio_files=True)
    assert (report.videos, report.images, report.audio_files) == (0, 0, 1)
    sample = LMDBVideoDataset(report.path, audio=Audio(rate=48000, channels=2))[0]
    assert np.abs(sample["audio"].numpy() - sweep(48000, 4)).max() < 1e-3
    unpack(report.path, tmp_path / "out")
    assert np.array_equal(plain_sound(tmp_path / "out/a.flac", 48000, "stereo")[0], sample["audio"])


def test_what_no_bare_decoder_gives_is_stored_as_samples(tmp_path, monkeypatch, spool):
    def open_wrong_decoder(codec):
        return open_decoder(codec | {"decoder": "pcm_s16be"})

    open_decoder = ingest.open_decoder
    monkeypatch.setattr(ingest, "open_decoder", open_wrong_decoder)
    path = with_sound(tmp_path / "a.wav", "pcm_s16le", video=None, seconds=1)
    with path.open("rb") as file:
        track = ingest.ingest_audio(file, spool, origin_seconds=None)
    assert track["codec"]["name"] == "pcm_f32le"
    assert np.array_equal(read(track, spool, 0, 48000, 48000, 2), plain_sound(path, 48000, "stereo")[0])


def test_a_gap_in_the_timestamps_is_silence(tmp_path):
    whole = with_sound(tmp_path / "whole.mka", "pcm_s16le", video=None)
    with av.open(str(whole)) as reader, av.open(str(tmp_path / "gap.mka"), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.audio[0])
        for packet in reader.demux():
            if packet.size and not 1 < packet.pts * packet.time_base < 2:
                packet.stream = stream
                writer.mux(packet)
    video = pack_one(tmp_path / "gap.mka", audio_files=True)
    assert not video.read_audio(1.1, seconds=0.8, rate=48000, channels=2).any()
    assert_span(video, sweep(48000, 4), 0, 48000, 2.5, 0.5)


def test_a_resampled_span_lies_on_the_grid_of_the_whole(tmp_path):
    video = pack_one(with_sound(tmp_path / "a.flac", "flac", 44100, video=None), audio_files=True)
    whole = video.read_audio(rate=16000)
    span = video.read_audio(16100 / 16000, seconds=0.5, rate=16000)
    assert np.abs(span - whole[:, 16100:24100]).max() < 1e-5
