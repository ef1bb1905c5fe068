"""Contact sheets, and notebooks."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

from lmdbvid import (
    CenterCrop,
    Clip,
    InputError,
    LMDBImageFolder,
    LMDBVideoDataset,
    Store,
    annotate,
    pack,
    show,
)
from lmdbvid.packs import sheet
from tests.viewer.page import MARKUP
from tools.support.commands import cli
from tools.support.media import psnr, write


@pytest.fixture
def drawn(monkeypatch):
    strips, draw = [], sheet.draw

    def record_and_draw(new_strips):
        strips[:] = new_strips
        return draw(new_strips)

    monkeypatch.setattr(sheet, "draw", record_and_draw)
    return strips


def test_a_sheet_of_a_pack(packed, truth, tmp_path, drawn):
    assert cli("show", packed, "-o", tmp_path / "a.png", "--clips", 2).exit_code == 0
    assert [strip.title for strip in drawn] == ["run/0.mp4   [run]", "swim/9.mp4   [swim]"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    image = show(Store(packed)["run/1.mp4"], frames=3)
    assert drawn[0].notes == ["#0  0.00 s", "#20  0.67 s", "#40  1.33 s"]
    assert psnr(image.crop((168, 22, 328, 142)).resize((128, 96)), truth["run/1.mp4"][20]) > 28
    assert "no picture's suffix" in cli("show", packed, "run/1.mp4", "-o", tmp_path / "a").stderr


@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
def test_a_sheet_shows_what_the_model_gets(layout, packed, drawn):
    options = {"frames": Clip(3, stride=5, views=1), "crop": CenterCrop(32, views=2)}
    dataset = LMDBVideoDataset(packed, layout=layout, **options)
    wanted = LMDBVideoDataset(packed, layout="THWC", **options)[0]["video"][1].numpy()
    batch = next(iter(DataLoader(dataset, 2)))
    for source in (dataset, dataset[0], batch, batch | {"video": batch["video"] / 255}):
        show(source, classes=dataset.classes)
        assert (drawn[1].title, drawn[1].notes[0]) == ("run/0.mp4   [run]   view 1", "#14  0.47 s")
        assert np.array_equal(drawn[1].frames, wanted)
    with pytest.raises(InputError, match="finds no clips"):
        show({"label": 3})


def test_notebooks(varied):
    for thing in (Store(varied), Store(varied).split("default"), Store(varied)[MARKUP]):
        page = thing._repr_html_()
        assert (page.count("<img"), "data:image/jpeg" in page) == (1, True)


@pytest.mark.parametrize(
    ("transform", "strips"), [(lambda v: v[0], 1), (lambda v: [v[:1], v], 2), (lambda v: v[:, :1], 1)]
)
def test_sheets_of_transformed_clips(transform, strips, packed, drawn):
    dataset = LMDBVideoDataset(packed, frames=2, transform=transform)
    for source in (dataset, next(iter(DataLoader(dataset, 2))) | {"epoch": 3}):
        show(source, clips=2)
        assert [strip.frames.shape[1:] for strip in drawn] == [(96, 128, 3)] * 2 * strips


def test_a_sheet_of_an_image_folder_and_of_a_key(folder, truth, tmp_path, drawn):
    path = pack(folder, tmp_path / "a", annotations=write(tmp_path / "a.txt", "run/1.mp4 cat")).path
    show(LMDBImageFolder(path))
    assert np.array_equal(drawn[0].frames, truth["run/1.mp4"][:1])
    annotate(path, write(tmp_path / "a.txt", "run/1.mp4 dog"))
    cli("show", path, "run/1.mp4", "-o", tmp_path / "a.png")
    assert drawn[0].title.endswith("[dog]")
