"""The page, in a real browser."""

import shutil
import subprocess
import threading

import pytest

from lmdbvid import Item, Store, annotate, pack, remove, select, tag
from lmdbvid.packs import batch
from lmdbvid.viewer import pictures, search
from tests.viewer.conftest import LONG_CLASS, TAGS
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
    page.bars("Classes", {"run": 2, f"{LONG_CLASS}harp": 1})
    page.bars("Frames", {26: 1, 40: 1})
    page.bars("Frames a second", {30: 2})
    page.type("#find", "run/0\n")
    page.expect(".caption", ["A GIRAFFE runs"])  # and not its field "path", though the words are there too
    page.type("#find", "okapi (\n")
    page.expect("#grid", ["Nothing matches."])
    page.click("#chips button")
    page.choose("split", "every item")
    page.expect("#status", ["64 rows"])


def test_classes_numbers_and_bars(page, url):
    page.open(url)
    page.bars("Classes", {"photo": 59, "run": 3, MARKUP: 1, f"{LONG_CLASS}harp": 1, f"{LONG_CLASS}horn": 1})
    assert page.run(
        "return [...document.querySelectorAll('.name')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    page.choose("label", "run")
    page.expect(".key", ["run/0.mp4", "run/1.mp4", "run/2.mp4"])
    page.click("#chips button")
    page.click("[data-title=score] .bar", "0.5 to <0.55")
    page.expect("#chips button", ["score >= 0.5 AND score < 0.55"])
    page.choose("sort", "score")
    page.click("#order")
    page.expect(".number", [f"score {score}" for score in (0.54, 0.53, 0.52, 0.51, 0.5)])
    page.type("#where", "scroe > 0.52\n")
    until(lambda: "scroe" in "".join(page.texts("#mistake")))
    page.type("#where", "score > 0.52\n")
    page.expect("#mistake", [])
    page.bars("score", {0.53: 1, 0.54: 1})
    page.expect(".key", photos([33, 16]))
    assert page.texts("#command")[0].endswith(
        "a.lmdb chosen --from default --where '(score >= 0.5 AND score < 0.55) AND (score > 0.52)'"
    )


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
    page.open(f"{url}?row_id=65&frame=18")
    page.expect("#clock", ["frame 18, 0.60 s"])  # of the whole video, in which the row starts at frame 15
    page.press(RIGHT)
    page.expect("#clock", ["frame 19, 0.63 s"])
    until(lambda: page.query == "row_id=65&frame=19")
    assert ", 0.50 to 1.37 s, 26 frames" in page.texts(".card .facts")[1]
    page.expect("#fields button", ["Show 513 more characters"])
    page.click("#fields button")
    page.expect("#fields dd:first-of-type", ["word " * 500 + "last  giraffe"])
    page.click("#next-clip")
    page.expect("#labels .label", [f"{LONG_CLASS}horn", "run"])
    assert "\n".join(f"\u2022 {one}" for one in TAGS) in page.texts("#fields dd")


def test_text_stays_text(page, url):
    page.open(url)
    page.type("#find", f"{MARKUP}\n")
    page.expect(".key, .card .label, .caption, #chips button, [data-title=Classes] .name", [MARKUP] * 5)
    page.choose("sort", MARKUP)
    page.expect(".number", [f"{MARKUP} 1"])
    page.click(".card")
    page.expect("#fields dt", ["text", "source", MARKUP, "path"])
    assert page.run("return document.querySelectorAll('img[src=x]').length") == 0
    loaded = page.run("return performance.getEntriesByType('resource').map(e => e.name)")
    assert (all(name.startswith(url) for name in loaded), page.browser.title[-6:]) == (True, "a.lmdb")


def test_what_was_left_out(page, url):
    page.open(url)
    page.expect("summary", ["Rows without a file: 1", "Files without a row: 1", "Skipped files: 210"])
    assert page.texts("#rows_without_file dt, #files_without_row dt") == ["gone.mp4", "photos/59.png"]
    page.run("const more = document.querySelector('#skipped .more'); more.click(); more.click()")
    page.click("#skipped .more")
    page.expect("#skipped dt", [f"bad/{n:03}{MARKUP}" for n in range(210)])
    assert page.texts("#skipped .more") == []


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
    monkeypatch.setattr(batch, "VALUE_BATCH_ROWS", 8)
    monkeypatch.setattr(search, "_STEP_SECONDS", -1)
    may_go_on, all_words = threading.Event(), batch.Batch.all_words

    def held_up(self, fields):
        if self.positions[0]:
            may_go_on.wait()
        return all_words(self, fields)

    monkeypatch.setattr(batch.Batch, "all_words", held_up)
    with viewing(varied) as url:
        page.open(f"{url}?find=photos")
        page.expect("#status", ["4 matches in 63 rows (12% searched so far)"])
        assert page.texts(".key") == photos(range(4))
        page.click(".card")
        page.expect("#key", photos([0]))
        page.click("#close")
        may_go_on.set()
        page.expect("#status", ["59 matches in 63 rows"])
        page.bars("Classes", {"photo": 59})


def test_the_bars_read_on_for_long_only_when_asked(page, varied, monkeypatch):
    monkeypatch.setattr(batch, "VALUE_BATCH_ROWS", 8)
    monkeypatch.setattr(search, "_STEP_SECONDS", -1)
    with viewing(varied) as url:
        page.open(f"{url}?where=nothing")
        page.expect("#status", [""])
        page.run("let now = 0; performance.now = () => (now += 1e7)")
        page.click("#chips button")
        page.expect("#counting", ["These bars count the first 0 rows (0%)."])
        page.click("#count-on")
        page.bars("Frames a second", {0: 60, 30: 3})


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
    page.open(f"{media_url}?row_id=0&frame=0")
    page.expect("#clock", ["frame 0, 0.00 s"])
    decoding.may_answer.clear()
    page.run("for (let n = 100; n <= 300; n++) { seek.value = n; seek.dispatchEvent(new Event('input')) }")
    decoding.may_answer.set()
    page.expect("#clock", ["frame 300, 10.00 s"])
    assert decoding.asked == [[0], [100], [300]]
    page.press(RIGHT * 3 + LEFT)
    page.click("#step-on")
    until(lambda: page.query == "row_id=0&frame=303")
    page.browser.refresh()
    page.expect("#clock", ["frame 303, 10.10 s"])


def test_played_time_is_clock_time_however_late_the_frames_come(page, media_url, decoding):
    def expect_at(seconds, frame):
        page.run("window.milliseconds = arguments[0]", 1000 * seconds + 1)
        page.expect("#clock", [f"frame {frame}, {frame / 30:.2f} s"])

    page.open(f"{media_url}?row_id=0&frame=0")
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


def test_the_keys_work_after_any_click(page, media_url):
    page.open(f"{media_url}?row_id=0&frame=5")
    page.expect("#clock", ["frame 5, 0.17 s"])
    page.point_at("#step-on").click().perform()
    page.press(" ")
    page.expect("#play", ["Pause"])
    page.press(" ")
    page.expect("#play", ["Play"])
    page.run("seek.value = 30; seek.dispatchEvent(new Event('input')); speed.focus()")
    page.press(RIGHT)
    page.expect("#clock", ["frame 31, 1.03 s"])
    page.run("speed.focus()")
    page.press(" ")
    page.expect("#play", ["Pause"])
    assert page.run("return speed.value") == "1"


def test_the_mouse(page, url):
    page.open(url)
    page.point_at(".card:first-child .key").move_by_offset(
        -105, 0
    ).double_click().perform()  # on the backdrop
    page.expect("#key", ["run/0.mp4"])
    page.point_at("#close").click().perform()
    page.expect("#key", [])
    page.run("scrollTo(0, 600)")
    assert page.run("return scrollY") == 600
    page.choose("sort", "score")
    until(lambda: page.texts(".number"))
    assert page.run("return scrollY") == 0


def test_a_link_names_one_row_and_next_goes_on_from_there(page, varied, tmp_path):
    path = shutil.copytree(varied, tmp_path / "a.lmdb")
    ids = {video.key: video.row.row_id for video in Store(path).split("default")}
    remove(path, photos([0]))
    with viewing(path) as url:
        page.open(f"{url}?row_id={ids['photos/50.png']}")
        page.expect("#key", photos([50]))
        page.click("#next-clip")
        page.expect("#key", photos([51]))
        page.expect(".key", photos(range(45, 59)))
        page.run("for (const key of 'nnnnp') dispatchEvent(new KeyboardEvent('keydown', {key}))")
        page.expect("#key", photos([54]))
        page.open(f"{url}?row_id={ids['photos/0.png']}")
        until(lambda: "It was removed" in "".join(page.texts("#player-trouble")))


def test_versions(page, varied, tmp_path):
    path = shutil.copytree(varied, tmp_path / "a.lmdb")
    annotate(path, [{"key": "photos/5.png", "text": "a giraffe"}], update=True)
    select(path, "runs", where="fps > 0")
    tag(path, "listed", version=2)
    with viewing(path) as url:
        page.open(f"{url}?find=giraffe")
        page.expect("#status", ["3 matches in 63 rows"])
        page.choose(
            "at", next(title for title in page.texts("#at option") if title.startswith("2, listed: "))
        )
        page.expect("#status", ["2 matches in 63 rows"])
        assert page.texts("#split option") == ["default", "every item"]
        assert " chosen.parquet --at 2 --split default " in page.texts("#command")[0]
        page.choose("at", page.texts("#at option")[-1])
        page.expect("#status", ["64 rows"])  # the first version has no splits
        page.browser.back()
        page.expect("#status", ["2 matches in 63 rows"])


def test_all_media_of_a_row_and_text_from_right_to_left(page, folder, tmp_path):
    rows = [
        {"chosen": "run/0.mp4", "others": ["run/1.mp4", "swim/9.mp4"], "text": "قِطَّة تجري!"},
        {"chosen": None, "others": [], "text": "only words"},
    ]
    path = pack(folder, tmp_path / "a", annotations=rows, media_columns=["chosen", "others"], workers=1).path
    with viewing(path) as url:
        page.open(url)
        until(lambda: page.run("return document.querySelectorAll('.card img').length") == 3)
        directions = (
            "return [...document.querySelectorAll('.caption')].map(e => getComputedStyle(e).direction)"
        )
        assert page.run(directions) == ["rtl", "ltr"]
        page.type("#find", "قطة\n")
        page.expect("mark", ["قِطَّة"])
        page.click(".card")
        page.expect("#media button", ["chosen", "others 0", "others 1"])
        page.click("#media button", "others 1")
        page.expect("#key", ["swim/9.mp4"])
        page.open(url)
        page.click(".card", "no media")
        until(lambda: "only words" in page.texts("#fields dd"))
        assert page.texts(".error, .trouble") == []
