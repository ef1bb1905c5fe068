"""`--codec` among the options that a pack remembers."""

import pytest

from lmdbvid import InputError, Item, PackError, Store, finish, merge, pack
from tools.support.commands import cli
from tools.support.media import encode, image_bytes


def clips(*keys):
    return [Item(key, [image_bytes()] * 3) for key in keys]


def test_a_codec_needs_transcoding_and_a_known_name(tmp_path):
    with pytest.raises(InputError, match="need --transcode"):
        pack([], tmp_path / "a.lmdb", codec="mpeg2")
    with pytest.raises(InputError, match="'mpeg2' or 'lossless', not 'av1'"):
        pack([], tmp_path / "a.lmdb", transcode=True, codec="av1")


def test_an_append_keeps_the_packs_codec(tmp_path):
    path = pack(clips("a"), tmp_path / "a.lmdb", transcode=True, workers=1).path
    with pytest.raises(PackError, match="packed with codec='h264'"):
        pack(clips("b"), path, transcode=True, codec="mpeg2", append=True)
    assert pack(clips("b"), path, transcode=True, codec="h264", append=True, workers=1).videos == 2


def test_mpeg2_goes_through_parts_merge_and_append(tmp_path):
    options = {"transcode": True, "codec": "mpeg2", "workers": 1}
    for part in ("0/2", "1/2"):
        pack(clips("a", "b"), tmp_path / "parts.lmdb", part=part, **options)
    path = merge([finish(tmp_path / "parts.lmdb").path], tmp_path / "a.lmdb").path
    folder = encode(tmp_path / "in/c.mp4", frames=3).parent
    assert "packed with codec='mpeg2'" in cli("pack", folder, path, "--codec", "h264", "--append").stderr
    assert cli("pack", folder, path, "--append").exit_code == 0
    assert [(video.codec, len(video.read())) for video in Store(path)] == [("mpeg2video", 3)] * 3
