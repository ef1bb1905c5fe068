"""No secret reaches a message, a warning, a log, a repr or a file, wherever a URL is given."""

import inspect
import logging
import shutil
import traceback
import warnings

import pytest

import lmdbvid
from lmdbvid import InputError, Item, LMDBImageFolder, LMDBVideoDataset, LMDBVidError, Store, Stream
from lmdbvid.cli import main
from lmdbvid.io import retry
from tools.support.commands import cli
from tools.support.media import image_bytes
from tools.support.minio import environment
from tools.support.packs import all_bytes
from tools.support.web import serving

SECRET = "s3cr3t"
QUIET = {"workers": 1, "progress": False}

# Each takes a function from a name to its URL, a local pack, and a path that is free.
CALLS = {
    "Store": [lambda at, *_: [store := Store(at("pack")), store.info(), store[0], store[0].read()]],
    "LMDBVideoDataset": [lambda at, *_: [one := LMDBVideoDataset(at("pack"), frames=1), one[0]]],
    "LMDBImageFolder": [lambda at, *_: [one := LMDBImageFolder(at("pack")), one[0]]],
    "annotate": [
        lambda at, *_: lmdbvid.annotate(at("pack"), [{"path": "a.png"}]),
        lambda at, local, _: lmdbvid.annotate(local, at("list.csv"), split="new"),
        lambda at, local, _: lmdbvid.annotate(local, at("list.csv"), update=True),
        lambda at, local, _: lmdbvid.annotate(local, [{"path": "a.png"}], classes=at("classes.txt")),
    ],
    "copy": [
        lambda at, _, new: lmdbvid.copy(at("pack"), new),
        lambda at, local, _: lmdbvid.copy(local, at("new")),
    ],
    "drop_split": [lambda at, *_: lmdbvid.drop_split(at("pack"), "a")],
    "export": [
        lambda at, _, new: lmdbvid.export(at("pack"), f"{new}.csv"),
        lambda at, local, _: lmdbvid.export(local, at("new.csv")),
    ],
    "finish": [lambda at, *_: lmdbvid.finish(at("pack"))],
    "import_dataset": [
        lambda at, _, new: lmdbvid.import_dataset(at("{0..1}.tar"), new, **QUIET),
        lambda at, _, new: lmdbvid.import_dataset(at("pack"), new, **QUIET),
    ],
    "merge": [
        lambda at, _, new: lmdbvid.merge([at("pack")], new),
        lambda at, _, new: lmdbvid.merge([at("pack"), at("pack")], new, prefix=True),
        lambda at, _, new: lmdbvid.merge(at("pack"), new),
        lambda at, local, _: lmdbvid.merge([local], at("new")),
    ],
    "pack": [
        lambda at, _, new: lmdbvid.pack(at("folder"), new, **QUIET),
        lambda at, _, new: lmdbvid.pack([at("a.png")], new, **QUIET),
        lambda at, _, new: lmdbvid.pack([Item("a", at("a.png")), Item("b", at("list.csv"))], new, **QUIET),
        lambda at, _, new: lmdbvid.pack([Item("a", {"b": Stream(at("a.png"))})], new, **QUIET),
        lambda at, local, new: lmdbvid.pack(local.parent / "in", new, annotations=at("list.csv"), **QUIET),
        lambda at, local, new: lmdbvid.pack(local.parent / "in", new, streams={"b": at("folder")}, **QUIET),
        lambda at, local, _: lmdbvid.pack(local.parent / "in", at("new"), **QUIET),
    ],
    "remove": [lambda at, *_: lmdbvid.remove(at("pack"), ["a.png"])],
    "select": [lambda at, *_: lmdbvid.select(at("pack"), "some", where="true")],
    "show": [
        lambda at, _, new: lmdbvid.show(at("pack"), f"{new}.png"),
        lambda at, local, _: lmdbvid.show(local, at("new.png")),
    ],
    "tag": [lambda at, *_: lmdbvid.tag(at("pack"), "name")],
    "unpack": [
        lambda at, _, new: lmdbvid.unpack(at("pack"), new),
        lambda at, local, _: lmdbvid.unpack(local, at("new")),
    ],
    "verify": [lambda at, *_: lmdbvid.verify(at("pack"), **QUIET)],
    "Item": [lambda at, *_: Item("a", at("a.png")), lambda at, *_: Item("a", {"b": [at("a.png")]})],
    "Stream": [lambda at, *_: Stream(at("a.png"))],
}
# A word that begins with @ is a URL.
COMMANDS = [
    "annotate @pack @list.csv",
    "annotate LOCAL @list.csv --update",
    "annotate LOCAL @list.csv --split new --classes @classes.txt",
    "bench @pack --seconds 0.05 --size 8",
    "copy @pack NEW",
    "copy LOCAL @new",
    "drop-split @pack a",
    "export @pack NEW.csv",
    "export LOCAL @new.csv",
    "finish @pack",
    "import @{0..1}.tar NEW --workers 1",
    "info @pack",
    "info @pack --json",
    "info @pack @pack",
    "log @pack",
    "merge @pack NEW",
    "pack @folder NEW",
    "pack IN @new",
    "pack IN NEW --annotations @list.csv --workers 1",
    "pack IN NEW --stream b=@folder",
    "pack IN NEW --stream @folder",
    "remove @pack a.png",
    "remove LOCAL --list @keys.txt",
    "select @pack some --where true",
    "show @pack -o NEW.png",
    "tag @pack name",
    "unpack @pack NEW",
    "verify @pack --workers 1",
    "view @pack --at none",
]


def echo(status):
    def reply(handler):
        request = f"{handler.path} {handler.headers}".encode()
        return handler.reply(status, {}, b"<Error><Code>No</Code><Message>%s</Message></Error>" % request)

    return reply


FAILURES = {
    "none": lambda handler: False,
    "missing": echo(404),
    "refused": echo(403),
    "down": echo(503),
    "nonsense": lambda handler: handler.reply(206, {"Content-Range": "bytes 0-0/1"}, b"?"),
}


def test_every_function_and_command_is_tried():
    functions = {name for name in lmdbvid.__all__ if inspect.isfunction(getattr(lmdbvid, name))}
    assert functions <= set(CALLS)
    assert set(main.list_commands(None)) == {command.split()[0] for command in COMMANDS}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    (root / "in").mkdir()
    for path in (root / "a.png", root / "in/a.png"):
        path.write_bytes(image_bytes())
    for number in range(2):
        shutil.make_archive(root / str(number), "tar", root / "in")
    for name, text in [
        ("list.csv", "path,score\na.png,1\n"),
        ("classes.txt", "a\n"),
        ("keys.txt", "a.png\n"),
    ]:
        (root / name).write_text(text)
    lmdbvid.pack(root / "in", root / "pack", **QUIET)
    return root


@pytest.mark.parametrize(
    ("scheme", "failure"), [*(("http", name) for name in FAILURES), ("s3", "refused"), ("s3", "missing")]
)
def test_no_secret_is_shown_or_stored(scheme, failure, served, tmp_path, monkeypatch, caplog, capfd):
    for name in ("PATIENCE_SECONDS", "SHORT_PATIENCE_SECONDS", "_WARN_AFTER_SECONDS"):
        monkeypatch.setattr(retry, name, 0.01 if "PATIENCE" in name else 0)
    monkeypatch.setenv("LMDBVID_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "urllib3")
    local = shutil.copytree(served, tmp_path / "local") / "pack"
    seen = {}
    with serving(served) as server, warnings.catch_warnings(record=True, action="always") as warned:
        server.interfere, host = FAILURES[failure], server.url.removeprefix("http://")
        for name, value in (environment(server.url) | {"AWS_SESSION_TOKEN": f"{SECRET}-token"}).items():
            monkeypatch.setenv(name, value)

        def at(name):
            return (
                f"s3://b/{name}"
                if scheme == "s3"
                else f"http://me:{SECRET}-word@{host}/{name}?a={SECRET}-token"
            )

        for name, calls in CALLS.items():
            for number, call in enumerate(calls):
                try:
                    seen[name, number] = repr(call(at, local, tmp_path / f"{name}{number}"))
                except LMDBVidError as error:
                    seen[name, number] = "".join(traceback.format_exception(error))
        for number, command in enumerate(COMMANDS):
            places = {"LOCAL": str(local), "IN": str(local.parent / "in"), "NEW": f"new{number}"}
            words = [places.get(word, word.replace("NEW", places["NEW"])) for word in command.split()]
            words = [
                word.partition("@")[0] + at(word.partition("@")[2]) if "@" in word else word for word in words
            ]
            result = cli(*words)
            assert "No such option" not in result.output
            seen[command] = result.output
    seen |= {"warnings": str([str(one.message) for one in warned]), "log": caplog.text}
    seen |= {"output": "".join(capfd.readouterr()), "names": str(list(tmp_path.rglob("*")))}
    assert any(SECRET in f"{request.path} {request.headers}" for request in server.requests)
    leaks = [f"{what}: {text[-400:]}" for what, text in seen.items() if SECRET in text]
    assert not leaks, "\n".join(leaks)
    assert SECRET.encode() not in all_bytes(tmp_path)


@pytest.mark.parametrize("password", [f"{SECRET}/a", f"{SECRET}?a", f"{SECRET}#a"])
def test_a_password_that_breaks_its_url_is_not_shown(password):
    with pytest.raises(InputError, match="Write those as") as caught:
        Store(f"https://me:{password}@127.0.0.1/pack")
    assert SECRET not in str(caught.value)


def test_a_query_at_a_servers_root_is_no_part_of_its_name(served, tmp_path):
    with serving(served / "pack") as server:
        assert Store(f"{server.url}?token={SECRET}").path == server.url
    with serving(served) as server:
        lmdbvid.annotate(
            local := shutil.copytree(served / "pack", tmp_path / "pack"), f"{server.url}/list.csv"
        )
        assert lmdbvid.annotate(local, f"{server.url}/list.csv?a=b", update=True)
        assert lmdbvid.import_dataset(f"{server.url}/{{0..1}}.tar?a=b", tmp_path / "new", **QUIET).images == 2
