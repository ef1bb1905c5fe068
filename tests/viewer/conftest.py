import io
import os
import shutil
import wave

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver

from lmdbvid import Item, Stream, annotate, pack
from tests.conftest import require
from tests.viewer.page import MARKUP, Page, viewing
from tools.support.media import encode, image_bytes, numbered_frames

LONG_CLASS = "a person who is playing a musical instrument: "
LONG_ID = 1234567890123456789  # a float cannot tell it from its neighbours
TAGS = ["Cafe\u0301", "Straße", "a woman\u2019s Łódź", "一只猫在跑"]


@pytest.fixture(scope="session")
def varied(folder, tmp_path_factory):
    """Its split "default" has 3 clips, a photo whose every text is markup, and then 59 of its 60 photos."""
    path = tmp_path_factory.mktemp("varied") / "a.lmdb"
    items = [Item(f"run/{n}.mp4", folder / f"run/{n}.mp4", "run") for n in range(3)]
    items.append(Item(MARKUP, image_bytes(), MARKUP, {"source": "the Zoo", MARKUP: 1}))
    items += [Item(f"photos/{n}.png", image_bytes(seed=n), "photo") for n in range(60)]
    items += [Item(f"bad/{n:03}{MARKUP}", b"junk") for n in range(210)]
    pack(items, path, workers=1, progress=False)
    rows = [
        {
            "path": "run/0.mp4",
            "labels": ["run", f"{LONG_CLASS}harp"],
            "context": "no man",
            "tweet": LONG_ID + 1,
            "text": "A GIRAFFE runs",
        },
        {
            "path": "run/1.mp4",
            "labels": ["run"],
            "start": 0.5,
            "end": None,
            "text": "word " * 500 + "last  giraffe",
        },
        {"path": "run/2.mp4", "labels": [f"{LONG_CLASS}horn", "run"], "tags": TAGS, "tweet": LONG_ID},
        {"path": MARKUP, "labels": [MARKUP], "text": MARKUP},
        *({"path": f"photos/{n}.png", "labels": ["photo"], "score": n * 7 % 59 / 100} for n in range(59)),
        {"path": "gone.mp4", "labels": ["run"]},
    ]
    annotate(path, rows)
    return path


def png_of(values):
    file = io.BytesIO()
    Image.fromarray(values).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    """A video of 20 s, frames that show their numbers beside a mask and depth, and a tone."""
    root = tmp_path_factory.mktemp("media")
    with wave.open(str(root / "tone.wav"), "wb") as file:
        file.setparams((1, 2, 48000, 0, "NONE", ""))
        file.writeframes((9000 * np.sin(np.arange(8 * 48000) / 20)).astype("<i2").tobytes())
    slope = np.arange(32 * 32, dtype=np.uint16).reshape(32, 32)
    streams = {
        "video": Stream(numbered_frames(20, (32, 32)), fps=10),
        "slow": Stream(numbered_frames(10, (32, 32)), fps=5),
        "mask": Stream([png_of((slope // 512).astype(np.uint8))] * 20, raw=True, fps=10),
        "depth": Stream([png_of(slope + 100 * n) for n in range(20)], raw=True, fps=10),
        "sound": root / "tone.wav",
    }
    items = [
        Item("long", encode(root / "long.mp4", frames=600, size=(32, 32), options={"g": "16"})),
        Item("streams", streams),
        Item("tone", root / "tone.wav"),
    ]
    return pack(items, root / "a.lmdb", audio_files=True, workers=1).path


@pytest.fixture(scope="session")
def url(varied):
    with viewing(varied) as url:
        yield url


@pytest.fixture(scope="session")
def media_url(media):
    with viewing(media) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    require(program and driver, "chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = ["headless", "window-size=1300,900", "no-first-run", "mute-audio"]
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync"):
        flags.append(f"disable-{feature}")
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def page(browser):
    """A test fails if a script threw, or broke the page's security policy."""
    yield Page(browser)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []
