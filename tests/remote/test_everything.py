"""Each kind of content, and each command that reads, gives at a URL what it gives locally."""

import json
import logging
import subprocess
import urllib.request

import numpy as np
import pytest

from lmdbvid import InputError, Item, Store, Stream, annotate, pack, remove, select, show
from tests.media.test_audio import with_sound
from tools.support.commands import cli, running
from tools.support.media import encode, image_bytes
from tools.support.values import noise, video_file
from tools.support.web import serving


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    root = tmp_path_factory.mktemp("varied")
    depth = Stream(video_file(np.stack([noise((96, 128, 1), np.uint16)] * 8), "gray16le"), raw=True)
    streams = {"video": encode(root / "a.mp4", frames=8), "depth": depth}
    items = [
        Item("robot", streams, "a", {"task": "lift"}, {"action": np.arange(16.0).reshape(8, 2)}),
        Item("talk.mp4", with_sound(root / "talk.mp4", "aac", seconds=2), "b"),
        Item("gone.png", image_bytes()),
        Item("junk.mp4", b"junk"),
    ]
    path = pack(items, root / "pack", workers=1, progress=False).path
    pack([Item("later.png", image_bytes(seed=1), "c")], path, append=True, workers=1, progress=False)
    rows = [{"path": "talk.mp4", "start": n / 2, "end": n / 2 + 0.5, "text": f"word {n}"} for n in range(3)]
    annotate(path, rows, split="words")
    scores = [{"row_id": 4 + n, "score": n / 2, "latent": np.full(9, n)} for n in range(3)]
    annotate(path, scores, split="words", update=True)
    select(path, "good", source="words", where="score > 0")
    remove(path, ["gone.png"])
    return path


@pytest.fixture
def url(varied, minio, bucket):
    return minio.upload(varied, f"{bucket}/varied")


def test_streams_arrays_sound_and_fields(varied, url):
    def everything(store):
        robot, words = store["robot"], store.split("good")
        return [
            [*store.keys(), *store.skipped(), store.classes, robot.meta],
            robot.stream("depth").read([1, 7]),
            robot.read_array("action", [2, 3]),
            store["talk.mp4"].read_audio(0.5, seconds=1),
            store["later.png"].read(),
            [(row.meta, row.read([0]), row.read_audio()) for row in words],
            words.columns("score", "num_frames"),
            words.table(["key", "text", "score"], where="score > 0.5").to_pylist(),
            np.asarray(show(store)),
        ]

    np.testing.assert_equal(everything(Store(url)), everything(Store(varied)))


COMMANDS = [
    "info",
    "info --json",
    "verify",
    "verify --decode --workers 2",
    "show -o OUT/a.png --split good",
    "export OUT/a.jsonl --split good",
    "export OUT/a.parquet --split words --where score>0",
    "unpack OUT/files",
]


def test_the_commands_say_and_write_the_same(varied, url, tmp_path):
    def outcome(path, out):
        out.mkdir()
        said = []
        for name, *arguments in map(str.split, COMMANDS):
            result = cli(name, path, *(argument.replace("OUT", str(out)) for argument in arguments))
            assert result.exit_code == 0, result.output
            said.append(result.stdout.replace(str(path), "PACK").replace(str(out), "OUT"))
        files = sorted(filter(type(out).is_file, out.rglob("*")))
        files.remove(out / "files/robot/depth")  # Matroska, which gets a random id
        return said, {file.relative_to(out): file.read_bytes() for file in files}

    assert outcome(url, tmp_path / "remote") == outcome(varied, tmp_path / "local")


def test_bench_and_merge(varied, url, tmp_path):
    result = cli("bench", url, "--seconds", "0.1", "--size", "32", "--json")
    assert json.loads(result.stdout)
    assert cli("merge", url, tmp_path / "merged").exit_code == 0
    assert np.array_equal(Store(tmp_path / "merged")["talk.mp4"].read(), Store(varied)["talk.mp4"].read())


def test_view(varied, url):
    def pages(path):
        with running("-m", "lmdbvid", "view", path, stdout=subprocess.PIPE, text=True) as server:
            address = server.stdout.readline().split()[1].rstrip("/")
            return [urllib.request.urlopen(address + page).read() for page in ("/rows", "/frames?row_id=1")]

    assert pages(url) == pages(varied)


def test_no_command_shows_or_writes_a_secret(varied, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with serving(varied.parent) as server:
        url = server.url.replace("://", "://me:s3cr3t@") + "/pack?token=s3cr3t"
        for is_refused in (False, True):
            server.interfere = lambda handler, is_refused=is_refused: is_refused and handler.reply(403)
            (out := tmp_path / str(is_refused)).mkdir()
            for name, *arguments in map(str.split, [*COMMANDS, "merge OUT/merged"]):
                result = cli(name, url, *(argument.replace("OUT", str(out)) for argument in arguments))
                assert bool(result.exit_code) == is_refused, result.output
                assert "s3cr3t" not in result.output + caplog.text
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in written if b"s3cr3t" in bytes(path) + path.read_bytes()]


def test_a_url_is_never_taken_for_a_local_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in (
        ["unpack", url, f"{url}.out"],
        ["export", url, f"{url}.csv"],
        ["show", url, "-o", f"{url}.png"],
    ):
        assert "must be a local path" in cli(*arguments).stderr
    with pytest.raises(InputError, match="cache must be a local path"):
        Store(url, cache_dir=f"{url}.cache")
    assert not list(tmp_path.iterdir())


def test_the_keys_to_remove_may_be_at_a_url(url, minio, bucket, tmp_path):
    (tmp_path / "keys.txt").write_bytes(b"robot\r\n")
    folder = minio.upload(tmp_path, f"{bucket}/lists")
    assert cli("remove", url, "--list", f"{folder}/keys.txt").exit_code == 0
    assert list(Store(url).keys()) == ["talk.mp4", "later.png"]
