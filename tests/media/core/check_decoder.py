"""The core's decoding loop, and what its functions do with bad arguments. test_sanitized.py runs them."""

import contextlib
import ctypes
import gc
import sys
from typing import NamedTuple

import av
import numpy as np
import pytest

from lmdbvid.format.blob import checksum
from lmdbvid.media.core import native
from lmdbvid.media.decode.decoder import Resets, frame_hash, hash_prefix
from lmdbvid.media.pixels.painter import layout_of, paint
from lmdbvid.media.reading import compiled
from lmdbvid.media.track import ROW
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
    """A video's packets and frame table, and what the painter makes of each frame that PyAV decodes."""

    decoder_name: str
    extradata: bytes
    data: list[bytes]
    frames: np.ndarray  # the table, without the packets' places
    hash_prefix: str
    pixels: np.ndarray

    def decoder(self, pixel_format="yuv420p"):
        options = f"threads=1,video_size={SHAPE[1]}x{SHAPE[0]}"
        return native.decoder(self.decoder_name, pixel_format, options, 0, self.extradata)

    @property
    def rows(self):
        rows = self.frames.copy()
        rows["size"], rows["checksum"] = list(map(len, self.data)), list(map(checksum, self.data))
        rows["offset"] = rows["size"].cumsum() - rows["size"]
        return rows

    def arguments(self, decoder, outputs, expected=(), to_hold=(), resets=Resets.ALWAYS, rows=None):
        pages = ((0, (self.rows if rows is None else rows).tobytes()),)
        return [decoder, pages, tuple(outputs), list(expected), list(to_hold), resets, self.hash_prefix]

    def read(self, *arguments, **options):
        """Its work, or None if it fails. Each range ends at a guard page."""
        if begun := native.begin_read(*self.arguments(*arguments, **options)):
            for offset, size in begun[1] or [(0, 0)]:
                data = guarded_copy(b"".join(self.data)[offset : offset + size], at_end=True)
                if (outcome := native.feed(begun[0], data)) is not None:
                    return native.work_of(begun[0]) if outcome else None
        return None


def make_stream(path, codec, frames=FRAMES):
    with av.open(str(encode(path, codec, frames=frames, size=SHAPE))) as container:
        context = container.streams.video[0].codec_context
        context.thread_count = 1
        packets = [packet for packet in container.demux() if packet.size]
        for number, packet in enumerate(packets):
            packet.pts = number
        pixels, rows = np.zeros((frames, *SIZE, 3), np.uint8), np.zeros(frames, ROW)
        decoded = [frame for packet in [*packets, None] for frame in context.decode(packet)]
        assert all(paint(new_painter(), frame, out) for frame, out in zip(decoded, pixels, strict=True))
        rows["packet"] = rows["last"] = [frame.pts for frame in decoded]
        rows["hash"] = [frame_hash(frame, {}) for frame in decoded]
        rows["flags"] = [packet.is_keyframe for packet in packets]
        data, prefix = list(map(bytes, packets)), hash_prefix(decoded[0])
        return Stream(context.name, context.extradata or b"", data, rows, prefix, pixels)


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    return {codec: make_stream(folder / name, codec) for codec, name in CODECS.items()}


@pytest.fixture
def h264(streams):
    return streams["libx264"]


def decode(stream, decoder, frames, painter=None, **options):
    """The pixels, and the work."""
    out = guarded(len(frames) * FRAME_BYTES, at_end=True)
    work = stream.read(decoder, [(painter or new_painter(), list(frames), out)], **options)
    return out.reshape(-1, *SIZE, 3), work


@pytest.mark.parametrize("codec", CODECS)
def test_the_loop_gives_the_frames_that_pyav_does(codec, streams):
    stream, rng = streams[codec], np.random.default_rng(0)
    decoder = stream.decoder()
    for resets in [*Resets, *Resets]:
        wanted = rng.integers(FRAMES, size=rng.integers(1, FRAMES)).tolist()
        pixels, (_, _, painted) = decode(stream, decoder, wanted, resets=resets)
        assert sorted(painted) == sorted(set(wanted)) and np.array_equal(pixels, stream.pixels[wanted])


def test_each_output_has_its_own_painter_and_places(h264):
    plain, mirrored = guarded(2 * FRAME_BYTES, at_end=True), guarded(4 * FRAME_BYTES, at_end=True)
    outputs = [(new_painter(), [9, 2], plain), (new_painter(orientation=1), [9, 2, 8, -1], mirrored)]
    assert h264.read(h264.decoder(), outputs)
    assert np.array_equal(plain.reshape(2, *SIZE, 3), h264.pixels[[9, 2]])
    assert np.array_equal(mirrored.reshape(4, *SIZE, 3)[:3], h264.pixels[[9, 2, 8], :, ::-1])
    assert not mirrored[3 * FRAME_BYTES :].any()


def test_it_carries_on_with_the_frames_that_it_holds(streams):
    stream = streams["mpeg4"]
    decoder = stream.decoder()
    _, (_, first_sent, _) = decode(stream, decoder, [5], expected=range(FRAMES), to_hold=[2, 3, 4])
    assert native.num_held(decoder) == 3
    pixels, (opened, sent, _) = decode(stream, decoder, [3, 4, 8], expected=range(FRAMES), to_hold=[4])
    assert np.array_equal(pixels, stream.pixels[[3, 4, 8]])
    assert (opened, first_sent + sent, native.num_held(decoder)) == (0, list(range(9)), 1)
    native.forget(decoder)
    assert decode(stream, decoder, [9])[1][1] == list(range(10))


def test_it_holds_a_bounded_number_of_frames(streams):
    stream, count = streams["mpeg4"], 300
    frames = stream.frames[:1].repeat(count)
    frames["packet"] = frames["last"] = range(count)
    stream, decoder = stream._replace(data=stream.data[:1] * count, frames=frames), stream.decoder()
    assert decode(stream, decoder, [count - 1], to_hold=range(count))[1]
    assert 0 < native.num_held(decoder) < count


@pytest.mark.parametrize("codec", CODECS)
def test_damaged_packets_leave_the_decoder_usable(codec, streams):
    stream, rng = streams[codec], np.random.default_rng(0)
    decoder, everything = stream.decoder(), range(FRAMES)
    for _ in range(10):
        data = list(stream.data)
        for number in rng.integers(0, FRAMES, 3):
            data[number] = data[number][: rng.integers(len(data[number]) + 1)] + rng.bytes(rng.integers(9))
        decode(stream._replace(data=data, hash_prefix=None), decoder, everything, to_hold=everything)
        native.forget(decoder)
    assert np.array_equal(decode(stream, decoder, everything, resets=Resets.NEVER)[0], stream.pixels)


@pytest.mark.parametrize("column", ["checksum", "hash"])
def test_what_is_not_as_it_was_written_fails_the_read(column, h264):
    rows = h264.rows
    rows[column][0] ^= 1
    pixels, work = decode(h264, h264.decoder(), [0], rows=rows)
    assert work is None and not pixels.any()


def test_any_frame_table_stays_within_the_buffers(h264):
    rng, decoder, finished = np.random.default_rng(0), h264.decoder(), 0
    for _ in range(300):
        rows = h264.rows
        column = str(rng.choice(["packet", "entry", "last", "offset", "size", "flags"]))
        values = np.array([0, 1, 5, FRAMES, 2**31, 2**32 - 1, 2**63, 2**64 - 1], np.uint64)
        rows[column][rng.integers(FRAMES)] = rng.choice(values).astype(rows[column].dtype)
        frames = rng.integers(FRAMES + 1, size=3).tolist()
        finished += bool(decode(h264, decoder, frames, rows=rows, to_hold=frames[:1])[1])
    assert 0 < finished < 300


def test_frames_that_are_not_as_announced_are_not_painted(h264):
    for decoder, painter in [
        (h264.decoder(), new_painter(shape=(480, 64))),
        (h264.decoder(), new_painter(shape=(48, 640))),
        (h264.decoder("yuv444p"), None),
        (h264._replace(decoder_name="no such decoder").decoder(), None),
        (native.decoder("h264", "yuv420p", "no_such_option=1", 0, b""), None),
    ]:
        pixels, work = decode(h264, decoder, [0], painter)
        assert work is None and not pixels.any()


def bad_beginnings(stream):
    """Arguments for `native.begin_read`, each with one thing wrong."""
    decoder, painter, out = stream.decoder(), new_painter(), guarded(2 * FRAME_BYTES, at_end=True)
    output = (painter, [0, 1], out)
    bad_outputs = [
        None,
        output[:2],
        *((other, [0], out) for other in (None, decoder)),
        *((painter, frames, out) for frames in ((0,), ["text"], [2**70], [0, 1, 2])),
        *((painter, [0, 1], one) for one in (bytearray(), bytearray(len(out) - 1), bytes(len(out)))),
    ]
    changes = [
        *((0, other) for other in (None, painter)),
        *((1, pages) for pages in ([], (None,), ((0, "text"),), ((2**70, b""),))),
        *((2, (output, bad)) for bad in bad_outputs),
        *((place, numbers) for place in (3, 4) for numbers in ((1,), ["text"])),
    ]
    good = stream.arguments(decoder, [output])
    return [[*good[:place], bad, *good[place + 1 :]] for place, bad in changes]


REFUSALS = (ValueError, TypeError, IndexError, OverflowError, BufferError, SystemError)


def test_bad_arguments_are_refused(h264):
    for arguments in bad_beginnings(h264):
        with pytest.raises(REFUSALS):
            native.begin_read(*arguments)
    for function in (native.forget, native.num_held, native.work_of, lambda read: native.feed(read, b"")):
        with pytest.raises(ValueError, match="PyCapsule"):
            function(new_painter())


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
            for resets in Resets:
                decode(h264, decoder, [3], to_hold=[0, 1, 2], resets=resets)
            for arguments in bad_beginnings(h264):
                with contextlib.suppress(*REFUSALS):
                    native.begin_read(*arguments)
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of attributes that C code has looked up
        return allocated_bytes()

    rounds = 10
    before = bytes_after(rounds)
    assert bytes_after(rounds) - before < 16 * rounds
