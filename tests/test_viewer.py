"""Contact sheets, and the page in a real browser."""

import http.client
import os
import shutil
import subprocess

import numpy as np
import pytest
from torch.utils.data import DataLoader

from lmdbvid import (
    CenterCrop,
    Clip,
    InputError,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    Store,
    annotate,
    pack,
    show,
)
from lmdbvid.store import sheet
from lmdbvid.viewer import queries

from .commands import cli, running, until
from .media import image_bytes, psnr, write

MARKUP = "<img src=x onerror=\"document.title='owned'\">"


@pytest.fixture
def drawn(monkeypatch):
    strips, draw = [], sheet.draw
    monkeypatch.setattr(sheet, "draw", lambda new: (strips.__setitem__(slice(None), new), draw(new))[1])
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


@pytest.fixture(scope="module")
def varied(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("varied")
    items = [
        Item(f"{path.parent.name}/{path.name}", path, path.parent.name) for path in sorted(folder.glob("*/*"))
    ]
    items += [Item(f"photos/{n}.png", image_bytes(seed=n), "photo") for n in range(70)]
    items += [Item(MARKUP, image_bytes(), MARKUP, {"text": MARKUP}), Item(f"bad{MARKUP}", b"junk")]
    annotate(
        pack(items, root / "a.lmdb").path,
        write(root / "a.csv", "path,start,text\nswim/7.mp4,0.5,a dive"),
        split="val",
    )
    return root / "a.lmdb"


def test_notebooks(varied):
    for thing in (Store(varied), Store(varied).split("val"), Store(varied)[MARKUP]):
        page = thing._repr_html_()
        assert (page.count("<img"), "data:image/jpeg" in page) == (1, True)


def test_a_search_that_takes_long_answers_in_pieces(varied, monkeypatch):
    clock = iter(np.arange(0, 100, 0.6))
    monkeypatch.setattr(queries.time, "monotonic", lambda: next(clock))
    ask = queries.Queries(Store(varied)).rows
    first = ask(find="/69")
    assert (first["rows"], [row["key"] for row in ask(find="/69", start=first["next"])["rows"]]) == (
        [],
        ["photos/69.png"],
    )


@pytest.fixture(scope="module")
def url(varied):
    with running("-m", "lmdbvid", "view", varied, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().split()[1]


def test_the_server_answers_only_to_its_own_name(url):
    def status(path, **headers):
        connection = http.client.HTTPConnection(url.split("/")[2])
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    assert url.startswith("http://127.0.0.1:")
    assert [status(path) for path in ("/", "/../server.py", "/frames?row=999", "/rows?x=1")] == [
        200,
        404,
        400,
        400,
    ]
    assert status("/rows", Host="other.example") == 403


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = [
        f"disable-{what}" for what in ("gpu", "quic", "background-networking", "component-update", "sync")
    ]
    for flag in [
        "headless",
        "window-size=1300,900",
        "no-first-run",
        *quiet,
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_the_page(url, browser):
    def texts(selector):
        return browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def one(selector):
        return browser.find_element("css selector", selector)

    def choose(name, text):
        browser.find_element("xpath", f"//select[@id='{name}']/option[.='{text}']").click()

    browser.get(url)
    until(lambda: len(texts(".key")) == 24)
    until(lambda: one(".card img").get_property("naturalWidth") == 200)
    assert texts("#classes span")[:4] == ["photo", "70", "run", "5"]
    assert (texts("#lengths span"), texts("#sizes span")) == (["1 to <2 s", "10"], ["0 to <128 px", "81"])
    one("#next").click()
    until(lambda: texts(".key")[0] == "photos/14.png")
    choose("label", "swim")
    until(lambda: texts(".key") == [f"swim/{n}.mp4" for n in range(5, 10)])
    choose("label", "all")
    one("#find").send_keys("onerror\n")
    until(lambda: texts(".key") == [MARKUP])
    assert texts(".caption") + texts(".label") + texts("#skipped dt") == [MARKUP, MARKUP, f"bad{MARKUP}"]
    one("#find").clear()
    choose("split", "val")
    until(lambda: texts(".caption") == ["a dive"])
    one(".card").click()
    until(lambda: texts("#clock")[0].startswith("frame 4"))
    one("#play").click()
    browser.execute_script("seek.value = 3; seek.oninput()")
    until(lambda: texts("#clock") == ["frame 18, 0.60 s"])
    assert one("#screen").get_property("naturalHeight") == 432
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert all(name.startswith(url) for name in loaded)
    assert (browser.title.endswith("a.lmdb"), browser.get_log("browser")) == (True, [])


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
