"""Putting packets back into a container."""

import io
from fractions import Fraction

import pytest

from lmdbvid import Item, PackError, pack, unpack
from lmdbvid.media.remux import end_edit_list
from tools.support.media import encode, image_bytes, plain_decode


def test_an_edit_list_that_ends_early_is_restored(tmp_path):
    path = encode(
        tmp_path / "a.mp4",
        frames=30,
        options={"bf": "3", "b_strategy": "0"},
        container_options={"movie_timescale": "1000"},
    )
    file = io.BytesIO(path.read_bytes())
    end_edit_list(file, Fraction(10, 30))  # among B-frames, which need a later packet
    path.write_bytes(file.getvalue())
    unpack(pack([Item("a.mp4", path)], tmp_path / "a.lmdb").path, tmp_path / "out")
    assert len(plain_decode(tmp_path / "out/a.mp4")) == len(plain_decode(path)) == 10


def test_unpacking_counts_all_failures_and_lists_some(tmp_path):
    items = [Item("a", image_bytes())]
    items += [Item(f"a/{number}.png", image_bytes()) for number in range(12)]  # below what is a file
    with pytest.raises(PackError, match="12 of 13 items") as error:
        unpack(pack(items, tmp_path / "a.lmdb").path, tmp_path / "out")
    assert str(error.value).count("File exists") == 5
