"""A frame has one value, even where a damaged slice leaves a part of it unwritten."""

import av
import numpy as np
import pytest

from lmdbvid import Item, Store, pack
from tools.support.media import encode


@pytest.mark.parametrize("lost", [0, 3, 20])
def test_hevc_that_lacks_a_slice_is_damaged(lost, tmp_path):
    options = {"x265-params": "log-level=none:slices=2:ctu=16:bframes=0:keyint=16:repeat-headers=0:info=0"}
    whole = encode(tmp_path / "whole.mp4", "libx265", frames=30, size=(64, 64), options=options)
    with av.open(str(whole)) as reader, av.open(str(tmp_path / "holed.mp4"), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for number, packet in enumerate(packet for packet in reader.demux(video=0) if packet.size):
            data = bytes(packet)
            copy = av.Packet(
                data[: 4 + int.from_bytes(data[:4])] if number == lost else data
            )  # its first slice
            copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
            copy.stream, copy.is_keyframe = stream, packet.is_keyframe
            writer.mux(copy)
    items = [Item(name, tmp_path / f"{name}.mp4") for name in ("whole", "holed")]
    ((key, reason),) = pack(items, tmp_path / "p", workers=1).skipped
    assert key == "holed" and f"a part of frame {lost} is missing" in reason
    sound, kept = Store(pack(items, tmp_path / "kept", workers=1, keep_damaged=True).path)
    played = np.stack([frame for _, frame in kept.iter_frames()])
    for frame in (29, lost, lost + 1):
        sound.read()
        assert np.array_equal(kept.read([frame])[0], played[frame])
