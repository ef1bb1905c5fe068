"""The page, in a real browser."""

import shutil
import subprocess
import threading

import pytest

from lmdbvid import Item, annotate, pack
from lmdbvid.viewer import columns, pictures, search
from tests.viewer.conftest import LONG_CLASS
from tests.viewer.page import MARKUP, viewing
from tools.support.commands import free_port, running, until
from tools.support.media import image_bytes
from tools.support.web import serving

LEFT, RIGHT, ESCAPE = "\ue012", "\ue014", "\ue00c"  # WebDriver's codes


def photos(numbers):
    return [f"photos/{n}.png" for n in numbers]


def test_searching(page, url):
    page.open(url)
    page.expect("#status", ["63 rows"])  # the split "default", and not the 64 items
    until(lambda: page.run("return document.querySelector('.card img')?.naturalWidth"))
    assert page.texts(".caption")[0] == "A GIRAFFE runs"
    assert page.texts(".caption")[1].endswith("\u2026")
    page.type("#find", " giraffe")  # it searches without Enter
    page.expect("#status", ["2 matches in 63 rows"])
    page.expect(".card mark", ["GIRAFFE", "giraffe"])
    page.bars("label", {"run": 2, f"{LONG_CLASS}harp": 1})
    page.bars("num_frames", {26: 1, 40: 1})
    page.bars("fps", {30: 2})
    page.type("#find", "run/0\n")
    page.expect(".caption", ["A GIRAFFE runs"])  # and not its field "path", though the words are there too
    page.type("#find", "okapi (\n")
    page.expect("#grid", ["Nothing matches."])
    page.click("#chips button")
    page.choose("split", "every item")
    page.expect("#status", ["64 rows"])


def test_classes_numbers_and_bars(page, url):
    page.open(url)
    page.bars("label", {"photo": 59, "run": 3, f"{LONG_CLASS}harp": 1, f"{LONG_CLASS}horn": 1, MARKUP: 1})
    assert page.run(
        "return [...document.querySelectorAll('.name')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    page.choose("label", "run")
    page.expect(".key", ["run/0.mp4", "run/1.mp4", "run/2.mp4"])
    page.click("#chips button")
    page.click("[data-column=score] .bar", "0.5 to <0.55")
    page.expect("#chips button", ["score \u2265 0.5", "score < 0.55"])
    page.choose("sort", "score")
    page.click("#order")
    page.expect(".number", [f"score {score}" for score in (0.54, 0.53, 0.52, 0.51, 0.5)])
    page.choose("column", "score")
    page.choose("comparison", ">")
    page.type("#value", "0.52\n")
    page.bars("score", {0.53: 1, 0.54: 1})
    page.expect(".key", photos([33, 16]))


def test_the_view_is_in_the_url(page, url):
    page.open(url)
    page.choose("split", "every item")
    page.expect("#status", ["64 rows"])
    page.choose("label", "photo")
    page.expect("#status", ["60 matches in 64 rows"])
    page.click("#next")
    page.click(".card", "photos/47.png")
    page.browser.refresh()
    page.expect("#key", photos([47]))
    page.expect(".key", photos(range(24, 48)))
    page.browser.back()
    page.expect("#key", [])
    page.browser.back()
    page.expect(".key", photos(range(24)))
    page.browser.forward()
    page.browser.forward()
    page.expect(".key", photos(range(24, 48)))
    page.press("n")  # the next clip is on the next page
    page.expect("#key", photos([48]))
    page.press(ESCAPE)
    page.expect(".key", photos(range(48, 60)))
    until(lambda: "row" not in page.query)
    page.type("#jump", "30\n")
    page.expect(".key", photos(range(30, 54)))
    page.click("#previous")
    page.expect(".key", photos(range(6, 30)))
    page.open(f"{url}?split=gone")
    until(lambda: "has no split 'gone'" in page.texts("#grid")[0] if page.texts("#grid") else False)


def test_fields_are_whole_or_say_that_they_are_not(page, url):
    page.open(f"{url}?row=1&frame=3")
    page.expect("#clock", ["frame 18, 0.60 s"])  # of the whole video
    page.expect("#fields button", ["Show 513 more characters"])
    page.click("#fields button")
    page.expect("#fields dd:first-of-type", ["word " * 500 + "last  giraffe"])
    page.click("#next-clip")
    page.expect("#labels .label", [f"{LONG_CLASS}horn", "run"])
    assert "\u2022 Cafe\u0301\n\u2022 Straße" in page.texts("#fields dd")


def test_text_stays_text(page, url):
    page.open(url)
    page.type("#find", f"{MARKUP}\n")
    page.expect(".key, .card .label, .caption, #chips button, [data-column=label] .name", [MARKUP] * 5)
    page.choose("sort", MARKUP)
    page.expect(".number", [f"{MARKUP} 1"])
    page.click(".card")
    page.expect("#fields dt", ["text", "source", MARKUP, "path"])
    assert page.run("return document.querySelectorAll('img[src=x]').length") == 0
    loaded = page.run("return performance.getEntriesByType('resource').map(e => e.name)")
    assert (all(name.startswith(url) for name in loaded), page.browser.title[-6:]) == (True, "a.lmdb")


def test_what_was_left_out(page, url):
    page.open(url)
    page.expect("summary", ["Rows without a file: 1", "Files without a row: 1", "Skipped files: over 100"])
    assert page.texts("#rows_without_file dt, #files_without_row dt") == ["gone.mp4", "photos/59.png"]
    page.run("const more = document.querySelector('#skipped .more'); more.click(); more.click()")
    page.click("#skipped .more")
    page.expect("#skipped dt", [f"bad/{n:03}{MARKUP}" for n in range(210)])
    assert page.texts("#skipped summary, #skipped .more") == ["Skipped files: 210"]


@pytest.mark.parametrize("place", ["folder", "url"])
def test_a_reload_shows_the_pack_as_it_is_now(place, page, varied, tmp_path):
    path = shutil.copytree(varied, tmp_path / "a.lmdb")
    with serving(tmp_path) as web, viewing(path if place == "folder" else f"{web.url}/a.lmdb") as url:
        page.open(f"{url}?find=giraffe")
        page.expect(".key", ["run/0.mp4", "run/1.mp4"])
        annotate(path, [{"key": "photos/5.png", "text": "a giraffe"}], update=True)
        page.browser.refresh()
        page.expect(".key", ["run/0.mp4", "run/1.mp4", "photos/5.png"])
        pack([Item("giraffe.png", image_bytes())], path, overwrite=True, workers=1)
        page.run("fetch('pack')")  # as a reload in another tab does
        page.expect(".key", ["giraffe.png"])


def test_a_stopped_server_is_plain_to_see_and_the_page_carries_on(page, varied):
    command = ("-m", "lmdbvid", "view", varied, "--port", free_port())
    with running(*command, stdout=subprocess.PIPE, text=True) as server:
        page.open(server.stdout.readline().split()[1] + "?find=zoo")
        page.expect(".key", [MARKUP])
    until(lambda: "The server has stopped" in "".join(page.texts("#trouble")))
    assert page.run("return getComputedStyle(document.querySelector('main[inert]')).opacity") == "0.25"
    with running(*command):
        page.expect("#trouble", [])
        page.click("#chips button")
        page.expect("#status", ["63 rows"])


def test_a_long_search_shows_what_it_has_so_far(page, varied, monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK_ROWS", 8)
    monkeypatch.setattr(search, "_STEP_SECONDS", -1)
    may_go_on, matches = threading.Event(), search.Matcher.matches

    def held_up(self, block):
        if block.rows.start:
            may_go_on.wait()
        return matches(self, block)

    monkeypatch.setattr(search.Matcher, "matches", held_up)
    with viewing(varied) as url:
        page.open(f"{url}?find=photos")
        page.expect("#status", ["4 matches in 63 rows (12% searched so far)"])
        page.expect("#counting", ["These bars count the first 8 rows (12%)."])
        assert page.texts(".key") == photos(range(4))
        page.run("let now = 0; performance.now = () => (now += 1e7)")  # the bars run out of time
        may_go_on.set()
        page.expect("#status", ["59 matches in 63 rows"])
        page.click("#count-on")
        page.bars("label", {"photo": 59})


class Decoding:
    """The frames that the player has asked for. While `may_answer` is clear, no answer comes."""

    def __init__(self):
        self.asked, self.may_answer = [], threading.Event()
        self.may_answer.set()


@pytest.fixture
def decoding(monkeypatch):
    state, streams = Decoding(), pictures.Clip.streams

    def noted(self, indices):
        state.asked.append(list(indices))
        state.may_answer.wait()
        return streams(self, indices)

    monkeypatch.setattr(pictures.Clip, "streams", noted)
    yield state
    state.may_answer.set()


def test_dragging_fetches_single_frames_and_passes_over_stale_ones(page, media_url, decoding):
    page.open(f"{media_url}?row=0&frame=0")
    page.expect("#clock", ["frame 0, 0.00 s"])
    decoding.may_answer.clear()
    page.run("for (let n = 100; n <= 300; n++) { seek.value = n; seek.dispatchEvent(new Event('input')) }")
    decoding.may_answer.set()
    page.expect("#clock", ["frame 300, 10.00 s"])
    assert decoding.asked == [[0], [100], [300]]
    page.press(RIGHT * 3 + LEFT)
    page.click("#step-on")
    until(lambda: page.query == "row=0&frame=303")
    page.browser.refresh()
    page.expect("#clock", ["frame 303, 10.10 s"])


def test_played_time_is_clock_time_however_late_the_frames_come(page, media_url, decoding):
    def expect_at(seconds, frame):
        page.run("window.milliseconds = arguments[0]", 1000 * seconds + 1)
        page.expect("#clock", [f"frame {frame}, {frame / 30:.2f} s"])

    page.open(f"{media_url}?row=0&frame=0")
    page.expect("#clock", ["frame 0, 0.00 s"])
    page.run("window.milliseconds = 0; performance.now = () => window.milliseconds")
    page.press(" ")
    until(lambda: len(decoding.asked) > 2)  # it reads ahead once its clock runs
    expect_at(0.5, 15)
    expect_at(1, 30)
    until(lambda: decoding.asked[-1][-1] >= 90)
    decoding.may_answer.clear()
    expect_at(2, 60)
    page.run("window.milliseconds = 12_000")  # ten seconds pass, in which no frame comes
    decoding.may_answer.set()
    expect_at(12, 360)
    assert not any(200 in frames for frames in decoding.asked)
    assert page.texts("#dropped")[0].endswith("frames passed over to keep time.")
    expect_at(21, 30)  # it loops
    page.choose("speed", "2\u00d7")
    expect_at(22, 90)


def test_every_stream_and_sound(page, media_url):
    page.open(media_url)
    until(lambda: page.run("return document.querySelectorAll('.card img').length") == 6)
    page.click(".card", "streams")
    until(lambda: len(page.texts("figcaption")) == 4)
    assert [text.partition(":")[0] for text in page.texts("figcaption")] == ["video", "slow", "mask", "depth"]
    until(lambda: page.run("return [...document.querySelectorAll('figure img')].every(e => e.naturalWidth)"))
    page.browser.find_element("id", "sound").click()
    until(lambda: page.run("return !audio.paused && audio.duration === 2"))
    page.click("#play")
    assert page.run("return audio.paused")
    page.click("#close")
    page.click(".card", "8.0 s of audio")
    page.expect("figcaption", ["waveform"])
    page.run("audio.play()")
    until(lambda: page.run("return audio.controls && audio.duration === 8 && audio.currentTime > 0"))
