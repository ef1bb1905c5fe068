"""Margins that the container, and not the bitstream, says to cut off."""

import struct

import numpy as np
import pytest

from lmdbvid import Item, PackError, Store, import_dataset, merge, pack, unpack, verify
from lmdbvid.format import schema as format
from lmdbvid.media.pixels import orientation
from tools.support.media import copy_packets, encode, plain_decode, psnr

SHOWN = np.s_[:, 10:74, 6:118]  # of 96 rows and 128 columns


def cropped_file(folder, suffix, turn=0):
    """The file, and the frames that a player shows of it."""

    def prepare(stream):
        stream.set_display_matrix(orientation.to_matrix(turn))

    whole = plain_decode(encode(folder / "whole.mp4", frames=4))
    data = bytearray(encode(folder / "turned.mp4", frames=4, prepare=prepare).read_bytes())
    # Width, height, and how far the centre lies right of and below the frame's, each as a fraction.
    clap = struct.pack(">I4s8i", 40, b"clap", 112, 1, 64, 1, -2, 1, -6, 1)
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = data.rindex(name) - 4
        size = int.from_bytes(data[start : start + 4])
        data[start : start + 4] = (size + len(clap)).to_bytes(4)
    data[start + size : start + size] = clap
    (path := folder / "a.mp4").write_bytes(data)
    shown = np.stack([orientation.upright(frame, turn) for frame in whole[SHOWN]])
    return (path if suffix == "mp4" else copy_packets(path, folder / "a.mkv")), shown


@pytest.mark.parametrize(("suffix", "turn"), [("mp4", 0), ("mkv", 0), ("mp4", 5)])
def test_it_is_applied_unless_told_not_to(suffix, turn, tmp_path):
    path, shown = cropped_file(tmp_path, suffix, turn)
    items = [Item("a", path), Item("b", path), Item("whole", tmp_path / "whole.mp4")]
    report = pack(items, tmp_path / "plain.lmdb", container_crop=False)
    assert sorted(Store(report.path)[0].read([0]).shape[1:3]) == [96, 128]

    report = pack(items, tmp_path / "cropped.lmdb")
    unpack(report.path, tmp_path / "files")
    again = import_dataset(tmp_path / "files", tmp_path / "again.lmdb", workers=1)
    assert np.array_equal(Store(again.path)["a"].read(), shown)
    video = Store(report.path)[0]
    assert np.array_equal(video.read(), shown)
    assert np.array_equal(video.read(crop=(1, 3, 20, 30)), shown[:, 1:21, 3:33])
    assert psnr(video.read(size=40), video.read(size=40, exact=True)) > 40
    assert Store(report.path).columns("height")["height"][0] == shown.shape[1]
    assert (report.notes, verify(report.path, decode=True).problems) == ([], {})


def test_a_shrunk_video_loses_the_same_share(tmp_path):
    path, _ = cropped_file(tmp_path, "mp4")
    pack([Item("a", path)], tmp_path / "a.lmdb", transcode=True, short_side=48, container_crop=True)
    assert Store(tmp_path / "a.lmdb")[0].read([0]).shape == (1, 32, 56, 3)


def test_a_release_that_would_not_crop_refuses_the_pack(tmp_path, monkeypatch):
    path, _ = cropped_file(tmp_path, "mp4")
    for name in ("plain", "appended"):
        pack([Item("whole", tmp_path / "whole.mp4")], tmp_path / name, container_crop=True)
    pack([Item("a", path)], tmp_path / "appended", container_crop=True, append=True)
    merge([tmp_path / "appended"], tmp_path / "merged")
    with pytest.raises(PackError, match="container_crop=True"):
        pack([Item("b", path)], tmp_path / "appended", container_crop=False, append=True)
    monkeypatch.setattr(format, "FEATURES", format.FEATURES - {"container_crop"})
    assert len(Store(tmp_path / "plain")) == 1
    for name in ("appended", "merged"):
        with pytest.raises(PackError, match="the feature 'container_crop'"):
            Store(tmp_path / name)
