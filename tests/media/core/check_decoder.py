"""The core's decoding loop, and what its functions do with bad arguments. test_sanitized.py runs them."""

import contextlib
import ctypes
import gc
import sys
from typing import NamedTuple

import av
import numpy as np
import pytest
from lmdbvid.media.decode.feed import Feed, Start

from lmdbvid.media.core import native
from lmdbvid.media.decode import compiled
from lmdbvid.media.pixels.painter import layout_of, paint
from tools.support.media import encode

from .guard_pages import guarded, guarded_copy

SHAPE, SIZE, FRAMES = (48, 64), (21, 35), 12
FRAME_BYTES = SIZE[0] * SIZE[1] * 3
YUV420 = layout_of("yuv420p")
CODECS = {"libx264": "a.mp4", "mpeg4": "a.avi", "libvpx-vp9": "a.webm", "ffv1": "a.mkv"}


@pytest.fixture(autouse=True)
def _linked():
    assert compiled.loop_works(), f"the core's loop does not know FFmpeg {av.ffmpeg_version_info}"


def new_painter(shape=SHAPE, orientation=0):
    return native.painter(shape, YUV420, (1, 3, 41, 55), SIZE, orientation, 0)


class Stream(NamedTuple):
    """A video's packets, and what the painter makes of the frame that PyAV decodes from each."""

    decoder_name: str
    extradata: bytes
    data: list[bytes]
    flags: list[int]
    pixels: np.ndarray

    def decoder(self, pixel_format="yuv420p"):
        options = f"threads=1,video_size={SHAPE[1]}x{SHAPE[0]}"
        return native.decoder(self.decoder_name, pixel_format, options, 0, self.extradata)

    def feed(self, wanted, start=Start.REOPEN, first=0, keep=()):
        """Each packet ends at a guard page, as it may at the end of a pack's mapping."""
        data = [guarded_copy(packet, at_end=True) for packet in self.data[first:]]
        targets = [(number, 0, place) for place, number in enumerate(wanted)]
        numbers = list(range(first, len(self.data)))
        return Feed(start, data, numbers, self.flags[first:], targets, list(keep))


def make_stream(path, codec, frames=FRAMES):
    with av.open(str(encode(path, codec, frames=frames, size=SHAPE))) as container:
        context = container.streams.video[0].codec_context
        context.thread_count = 1
        packets = [packet for packet in container.demux() if packet.size]
        for number, packet in enumerate(packets):
            packet.pts = number
        pixels = np.zeros((frames, *SIZE, 3), np.uint8)
        for packet in [*packets, None]:
            for frame in context.decode(packet):
                assert paint(new_painter(), frame, pixels[frame.pts])
        flags = [int(packet.is_keyframe) for packet in packets]
        return Stream(context.name, context.extradata or b"", list(map(bytes, packets)), flags, pixels)


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    return {codec: make_stream(folder / name, codec) for codec, name in CODECS.items()}


@pytest.fixture
def h264(streams):
    return streams["libx264"]


def decode(decoder, feed, painter=None):
    """The frames, and the feed's (sent, drained, complete); that is None if the frames do not suit."""
    out = guarded(len(feed.targets) * FRAME_BYTES, at_end=True)
    results = native.decode(decoder, [feed], [(painter or new_painter(), out)])
    return out.reshape(-1, *SIZE, 3), results and results[0]


@pytest.mark.parametrize("codec", CODECS)
def test_the_loop_gives_the_frames_that_pyav_does(codec, streams):
    stream, rng = streams[codec], np.random.default_rng(0)
    decoder = stream.decoder()
    for start in [Start.CARRY_ON, Start.FLUSH, Start.REOPEN, Start.FLUSH]:
        wanted = sorted(rng.choice(FRAMES, rng.integers(1, FRAMES), replace=False).tolist())
        pixels, (_, _, complete) = decode(decoder, stream.feed(wanted, start))
        assert complete and np.array_equal(pixels, stream.pixels[wanted])


def test_each_target_has_its_own_painter_and_place(h264):
    plain, mirrored = guarded(2 * FRAME_BYTES, at_end=True), guarded(3 * FRAME_BYTES, at_end=True)
    feeds = [
        h264.feed([])._replace(targets=[(8, 1, 2), (9, 0, 0), (9, 1, 0)]),
        h264.feed([], Start.FLUSH)._replace(targets=[(2, 0, 1), (2, 1, 1)]),
    ]
    native.decode(h264.decoder(), feeds, [(new_painter(), plain), (new_painter(orientation=1), mirrored)])
    assert np.array_equal(plain.reshape(2, *SIZE, 3), h264.pixels[[9, 2]])
    assert np.array_equal(mirrored.reshape(3, *SIZE, 3), h264.pixels[[9, 2, 8], :, ::-1])


def test_it_carries_on_with_the_frames_that_it_holds(streams):
    stream = streams["mpeg4"]
    decoder = stream.decoder()
    _, (sent, _, _) = decode(decoder, stream.feed([5], keep=[2, 3, 4]))
    assert native.hold_only(decoder, [3, 4, 9]) == [3, 4]
    pixels, (_, _, complete) = decode(decoder, stream.feed([3, 4, 8], Start.CARRY_ON, first=sent))
    assert complete and np.array_equal(pixels, stream.pixels[[3, 4, 8]])
    _, (_, drained, complete) = decode(decoder, stream.feed([2], Start.CARRY_ON, first=FRAMES))
    assert drained and not complete


def test_it_holds_a_bounded_number_of_frames(streams):
    stream, count = streams["mpeg4"], 300
    stream = stream._replace(data=stream.data[:1] * count, flags=[1] * count)
    decoder = stream.decoder()
    decode(decoder, stream.feed([count - 1], keep=range(count)))
    assert 0 < len(native.hold_only(decoder, list(range(count)))) < count


@pytest.mark.parametrize("codec", CODECS)
def test_damaged_packets_leave_the_decoder_usable(codec, streams):
    stream, rng = streams[codec], np.random.default_rng(0)
    decoder, everything = stream.decoder(), list(range(FRAMES))
    for _ in range(10):
        data = list(stream.data)
        for number in rng.integers(0, FRAMES, 3):
            data[number] = data[number][: rng.integers(len(data[number]) + 1)] + rng.bytes(rng.integers(9))
        decode(decoder, stream._replace(data=data).feed(everything, Start.FLUSH, keep=everything))
        native.hold_only(decoder, [])
    assert np.array_equal(decode(decoder, stream.feed(everything))[0], stream.pixels)


def test_frames_that_are_not_as_announced_are_not_painted(h264):
    for decoder, painter in [
        (h264.decoder(), new_painter(shape=(480, 64))),
        (h264.decoder(), new_painter(shape=(48, 640))),
        (h264.decoder("yuv444p"), None),
        (h264._replace(decoder_name="no such decoder").decoder(), None),
        (native.decoder("h264", "yuv420p", "no_such_option=1", 0, b""), None),
    ]:
        pixels, progress = decode(decoder, h264.feed([0]), painter)
        assert progress is None and not pixels.any()


def bad_decode_calls(stream):
    """Arguments for `native.decode`, each with one thing wrong."""
    feed, painter = stream.feed([0, 1]), new_painter()
    out = guarded(2 * FRAME_BYTES, at_end=True)
    good = {"decoder": stream.decoder(), "feeds": [feed], "outputs": [(painter, out)]}
    bad_feeds = [
        None,
        feed[:-1],
        feed._replace(data=tuple(feed.data)),
        feed._replace(data=[*feed.data[:-1], "text"]),
        feed._replace(packets=feed.packets[:-1]),
        feed._replace(packets=[2**70] * FRAMES),
        feed._replace(flags=[]),
        feed._replace(keep=["text"]),
        feed._replace(targets=feed.targets[::-1]),
        *(feed._replace(targets=[(0, 0, position)]) for position in (-1, 2, 2**63 - 1, 2**70)),
        *(feed._replace(targets=[target]) for target in [(0, -1, 0), (0, 1, 0), (0, 0), [0, 0, 0], None]),
    ]
    bad_buffers = (bytearray(), bytearray(2 * FRAME_BYTES - 1), bytes(2 * FRAME_BYTES))
    changes = [
        *({"feeds": [feed, bad]} for bad in bad_feeds),
        *({"decoder": other} for other in (None, painter)),
        *({"outputs": [(painter, out), bad]} for bad in (None, (None, out), (good["decoder"], out))),
        *({"outputs": [(painter, buffer)]} for buffer in bad_buffers),
    ]
    return [list((good | change).values()) for change in changes]


REFUSALS = (ValueError, TypeError, IndexError, OverflowError, BufferError, SystemError)


def test_decode_refuses_bad_arguments_and_writes_nothing(h264):
    for arguments in bad_decode_calls(h264):
        with pytest.raises(REFUSALS):
            native.decode(*arguments)
        assert not any(arguments[-1][0][1])


def test_hold_only_refuses_bad_arguments(h264):
    for arguments in [(new_painter(), []), (h264.decoder(), [1, "text"]), (h264.decoder(), (1,))]:
        with pytest.raises((ValueError, TypeError)):
            native.hold_only(*arguments)


def test_paint_refuses_buffers_that_do_not_fit():
    def call(sizes=(48 * 64, 24 * 32, 24 * 32), strides=(64, 32, 32), matrix=2, out_bytes=FRAME_BYTES):
        planes, out = [guarded(size, at_end=True) for size in sizes], guarded(out_bytes, at_end=True)
        return native.paint(new_painter(), *planes, strides, matrix, 1, False, out)

    assert call()
    assert not any(call(matrix=matrix) for matrix in (-1, 0, 3, 8, 10, 2**31 - 1))
    for change in [
        {"sizes": (48 * 64 - 1, 24 * 32, 24 * 32)},
        {"sizes": (48 * 64, 24 * 32 - 1, 24 * 32)},
        {"sizes": (48 * 64, 24 * 32, 24 * 32 - 1)},
        *({"strides": (stride, 32, 32)} for stride in (63, 65, 0, -64, 2**62)),
        *({"out_bytes": size} for size in (0, FRAME_BYTES - 1, FRAME_BYTES + 1)),
    ]:
        with pytest.raises(ValueError, match="wrong size"):
            call(**change)


def test_no_painter_is_made_for_impossible_numbers():
    def painter(numbers, instruction_set=0):
        shape, layout, box, size = numbers[:2], numbers[2:6], numbers[6:10], numbers[10:12]
        return native.painter(shape, (*layout, False), box, size, 0, numbers[12], instruction_set)

    good = [*SHAPE, *YUV420[:4], 0, 0, *SHAPE, *SIZE, 0]
    assert painter(good)
    for place in range(len(good)):
        for number in (-(2**31), -1, 2**31 - 1):
            assert painter([*good[:place], number, *good[place + 1 :]]) is None
    for box in [(1, 0, 48, 64), (0, 1, 48, 64), (0, 0, 0, 64), (0, 0, 48, 0)]:
        assert native.painter(SHAPE, YUV420, box, SIZE, 0, 0) is None
    for instruction_set in (-1, len(native.instruction_sets())):
        with pytest.raises(ValueError, match="instruction set"):
            painter(good, instruction_set)


def test_nothing_leaks(h264):
    allocated_bytes = getattr(ctypes.CDLL(None), "__sanitizer_get_current_allocated_bytes", None)
    if not allocated_bytes:
        pytest.skip("needs AddressSanitizer, which counts the bytes")
    allocated_bytes.restype = ctypes.c_size_t

    def bytes_after(rounds):
        for _ in range(rounds):
            decoder = h264.decoder()
            for start in (Start.REOPEN, Start.REOPEN, Start.FLUSH):
                decode(decoder, h264.feed([3], start, keep=[0, 1, 2]))
            native.hold_only(decoder, [0])
            for arguments in bad_decode_calls(h264):
                with contextlib.suppress(*REFUSALS):
                    native.decode(*arguments)
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of attributes that C code has looked up
        return allocated_bytes()

    rounds = 10
    before = bytes_after(rounds)
    assert bytes_after(rounds) - before < 16 * rounds
