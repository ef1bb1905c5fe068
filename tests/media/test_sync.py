"""A flash and a beep that start together stay together, and the right tracks are packed."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from lmdbvid import Item, Store, pack, unpack
from tools.support.media import encode, pack_one, write

FPS = 25
FLASH_FRAME = 10


def add_sound(output, codec, rate, seconds, start_seconds=0, layout="mono"):
    """The packets of a sound that beeps with the flash."""
    stream = output.add_stream(codec, rate, layout=layout)
    time = np.arange(round(seconds * rate)) / rate - FLASH_FRAME / FPS
    beep = 0.8 * np.sin(6000 * time) * ((time >= 0) & (time < 0.1))
    frame = av.AudioFrame.from_ndarray(beep[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start_seconds * rate)
    stream.codec_context.open()
    chunks = av.AudioResampler(
        stream.format, layout, rate, stream.codec_context.frame_size or 1024, threads=1
    )
    pieces = [*chunks.resample(frame), *chunks.resample(None), None]
    return [packet for piece in pieces for packet in stream.encode(piece)]


def add_picture(output, codec="libx264", frames=FPS, start_seconds=0, side=32, b_frames=2):
    options = {"bf": str(b_frames), "b_strategy": "0"}
    stream = output.add_stream(codec, FPS, options, width=side, height=side, thread_count=1)
    packets = []
    for number in range(frames):
        pixels = np.full((side * 3 // 2, side), 128, np.uint8)
        pixels[:side] = 235 if FLASH_FRAME <= number < FLASH_FRAME + 4 else 16
        frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
        frame.pts, frame.time_base = start_seconds * FPS + number, Fraction(1, FPS)
        packets += stream.encode(frame)
    return packets + stream.encode(None)


def flash_and_beep(path, codec="aac", rate=48000, sound_seconds=1.0, start_seconds=0, **picture):
    """One second of picture."""
    options = {"max_delay": "700000"}  # as the ffmpeg command has it, which groups packets of sound
    with av.open(str(path), "w", container_options=options) as output:
        packets = add_picture(output, start_seconds=start_seconds, **picture)
        packets += add_sound(output, codec, rate, sound_seconds, start_seconds)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def joined(folder, segments):
    parts = [flash_and_beep(folder / "part.ts", **segment).read_bytes() for segment in segments]
    return write(folder / "joined.ts", b"".join(parts))


def beep_delays_seconds(video):
    is_white = video.read(size=(8, 8)).mean((1, 2, 3)) > 128
    delays = []
    for time in video.timestamps[is_white & ~np.r_[False, is_white[:-1]]]:
        is_loud = np.abs(video.read_audio(time - 0.3, seconds=0.6, rate=8000, channels=1)[0]) > 0.3
        delays.append(is_loud.argmax() / 8000 - 0.3)
    return np.array(delays)


def unpacked(video, folder, **options):
    unpack(video.row.table.pack.path, folder / "out", progress=False)
    return pack_one(folder / "out" / video.key, **options)


def packed_with_notes(path, **options):
    report = pack([Item(path.name, path)], path.with_suffix(".lmdb"), progress=False, **options)
    return Store(report.path)[0], "\n".join(report.notes)


SEGMENT = st.fixed_dictionaries(
    {
        "start_seconds": st.sampled_from([1, 1, 60, 7200]),
        "sound_seconds": st.sampled_from([0.6, 0.93, 1.0, 1.05, 1.4]),
        "rate": st.sampled_from([48000, 44100, 32000]),
        "b_frames": st.sampled_from([0, 2]),
    }
)


@settings(max_examples=6, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(st.lists(SEGMENT, min_size=2, max_size=5), st.sampled_from(["aac", "mp2", "ac3"]), st.booleans())
def test_flash_and_beep_stay_together(tmp_path_factory, segments, codec, transcode):
    folder = tmp_path_factory.mktemp("joins")
    path = joined(folder, [segment | {"codec": codec} for segment in segments])
    video, _ = packed_with_notes(path, transcode=transcode)
    assert len(segments) - 0.01 < video.duration < 1.5 * len(segments)
    for copy in (video, unpacked(video, folder)):
        delays = beep_delays_seconds(copy)
        assert len(delays) == len(segments)
        assert np.abs(delays).max() < 1 / FPS


@pytest.mark.parametrize("transcode", [False, True])
def test_sound_whose_rate_changes_stays_in_step_and_clean(transcode, tmp_path):
    parts = [(32000, 0.6), (44100, 1.0), (48000, 1.0)]
    path = joined(
        tmp_path, [{"codec": "mp2", "rate": rate, "sound_seconds": length} for rate, length in parts]
    )
    video, _ = packed_with_notes(path, transcode=transcode)
    for copy in (video, unpacked(video, tmp_path)):
        assert np.abs(beep_delays_seconds(copy)).max() < 1 / FPS
        start = copy.timestamps[FPS + FLASH_FRAME] + 0.03
        beep = copy.read_audio(start, seconds=0.06, rate=32000, channels=1)[0]
        # Each sample of a pure tone follows from the two before it, and a click does not.
        assert np.abs(beep[2:] - 2 * np.cos(6000 / 32000) * beep[1:-1] + beep[:-2]).max() < 0.01 < beep.max()


def test_joins_keep_the_frame_rate(tmp_path):
    segments = [{"start_seconds": start} for start in (1, 1, 7200)] + [{"start_seconds": 60, "b_frames": 0}]
    video = pack_one(joined(tmp_path, segments))
    assert video.fps == FPS
    assert np.allclose(video.timestamps, np.arange(4 * FPS) / FPS)


@pytest.mark.parametrize(("suffix", "codec"), [(".mkv", "libopus"), (".mp4", "aac")])
def test_padding_does_not_add_up_where_packets_were_joined(tmp_path, suffix, codec):
    """As the ffmpeg command's concat does it: the clock runs on, and each part keeps its padding."""
    part, path = flash_and_beep(tmp_path / f"part{suffix}", codec, b_frames=0), tmp_path / f"joined{suffix}"
    with av.open(str(part)) as template, av.open(str(path), "w") as output:
        streams = [output.add_stream_from_template(stream) for stream in template.streams]
        latest_ticks = [-(10**6)] * len(streams)
        for seconds in range(5):
            with av.open(str(part)) as reader:
                for packet in filter(lambda packet: packet.size, reader.demux()):
                    index = packet.stream.index
                    ticks = max(packet.pts + int(seconds / packet.time_base), latest_ticks[index] + 1)
                    packet.pts = packet.dts = latest_ticks[index] = ticks
                    packet.stream = streams[index]
                    output.mux(packet)
    delays = beep_delays_seconds(pack_one(path))
    assert len(delays) == 5
    assert np.abs(delays).max() < 0.025


def test_a_pause_in_an_mp4_stays(tmp_path):
    video, notes = packed_with_notes(
        encode(tmp_path / "a.mp4", times=[0, 1, 1800, 1801], options={"bf": "0"})
    )
    assert video.timestamps[2] == 60
    assert "jumps" not in notes


@pytest.mark.parametrize(
    ("name", "codec", "b_frames"),
    [
        ("a.mkv", "ac3", 2),
        ("a.mkv", "aac", 2),
        ("a.mkv", "libopus", 2),
        ("a.avi", "libmp3lame", 2),
        ("a.avi", "ac3", 0),
    ],
)
def test_unpacking_keeps_the_sound_in_step(tmp_path, name, codec, b_frames):
    video = pack_one(flash_and_beep(tmp_path / name, codec, b_frames=b_frames))
    again = unpacked(video, tmp_path)
    assert beep_delays_seconds(again) == pytest.approx(beep_delays_seconds(video), abs=0.0011)
    assert again.item.record["audio"]["samples"] == video.item.record["audio"]["samples"]


@pytest.mark.parametrize("options", [{}, {"write_xing": "0"}])
def test_an_unpacked_mp3_has_the_same_samples(tmp_path, options):
    with av.open(str(tmp_path / "a.mp3"), "w", container_options=options) as output:
        output.mux(add_sound(output, "libmp3lame", 44100, 1))
    sound = pack_one(tmp_path / "a.mp3", audio_files=True)
    again = unpacked(sound, tmp_path, audio_files=True)
    assert np.array_equal(again.read_audio(rate=44100), sound.read_audio(rate=44100))


@pytest.mark.parametrize(("large_frames", "side"), [(FPS, 64), (3, 32)])
def test_the_largest_track_that_moves_is_packed(tmp_path, large_frames, side):
    with av.open(str(tmp_path / "a.mkv"), "w") as output:
        packets = add_picture(output) + add_picture(output, frames=large_frames, side=64)
        packets += add_sound(output, "aac", 48000, 1) + add_sound(output, "aac", 48000, 1, layout="stereo")
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    video, notes = packed_with_notes(tmp_path / "a.mkv")
    assert (video.height, video.item.record["audio"]["codec"]["layout"]) == (side, "stereo")
    assert "further video tracks" in notes
    assert "further sound tracks" in notes
