"""Turning a list's bytes into text."""

import gzip
import tracemalloc

import pytest

from lmdbvid import InputError
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions
from lmdbvid.lists.text import DETECTED_BYTES, TextFile
from tools.support.media import write

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
NOTE = "It is not UTF-8, and was read as Windows-1252; --encoding names another."
LINE = "run/0001.mp4 12\n"  # 16 bytes


def assert_reads_back(text, encoding, tmp_path):
    file = TextFile(str(write(tmp_path / "list", text.encode(encoding))))
    is_same = "".join(file.lines()) == text  # pytest would take minutes to show how megabytes differ
    assert is_same, f"read as {file.encoding}"
    assert file.notes == ([NOTE] if encoding == "cp1252" and not text.isascii() else [])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    [
        "ÀÉÎÕÜ.mp4 1",
        '[{"id":1,"text":"€5"}]',
        "a.mp4 ©®™\nb.mp4 x\n",
        "BMX/é.mp4 1\n",  # begins as a bitmap does
        "74225 156 140\n116154 45 127\n",
        "path,text\na.mp4,\x1b[31mred\x1b[0m\n" * 99,
        "path,text\na.mp4,<meta charset=windows-1252> café\n",
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_short_lists_and_those_unlike_prose(text, encoding, tmp_path):
    assert_reads_back(text, encoding, tmp_path)


def test_a_windows_1252_byte_megabytes_in(tmp_path):
    assert_reads_back(LINE * 200_000 + "café.mp4 1\n", "cp1252", tmp_path)
    late = write(tmp_path / "late", (LINE * (DETECTED_BYTES // len(LINE)) + "café.mp4 1\n").encode("cp1252"))
    with pytest.raises(InputError, match="Pass --encoding"):
        Listing(str(late), ListOptions(), None)


@pytest.mark.parametrize(("encoding", "bytes_per_letter"), [("utf-8", 1), ("utf-16-le", 2), ("utf-16-be", 2)])
def test_a_character_across_the_end_of_what_is_looked_at(encoding, bytes_per_letter, tmp_path):
    letters = (LINE * (DETECTED_BYTES // len(LINE)))[: DETECTED_BYTES // bytes_per_letter - 1]
    assert_reads_back(letters + "\N{GRINNING FACE}" * 5 + "\n", encoding, tmp_path)


def test_a_large_list_is_never_in_memory(tmp_path):
    path = write(tmp_path / "list.csv", "path,text\n" + f"é.mp4,{'word ' * 4000}\n" * 6000)
    tracemalloc.start()
    try:
        listing = Listing(str(path), ListOptions(), None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(listing.rows) == 6000
    assert peak_bytes < path.stat().st_size / 2


def test_a_named_encoding_is_used_without_a_note(tmp_path):
    file = TextFile(str(write(tmp_path / "list", "é".encode())), "windows-1252")
    assert (list(file.lines()), file.notes) == (["Ã©"], [])


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        ("a.mp4 走る、泳ぐ。\r\n".encode("shift_jis") * 2, None, "cannot be decoded .* Pass --encoding"),
        (b"a.mp4 1\nb.mp4 2\0\0\n", None, "line 2 holds a zero byte"),
        (gzip.compress(b"a.mp4 1\n", mtime=0), None, "a workbook or an archive"),
        (b"a.mp4 1\n", "morse", "not an encoding"),
    ],
    ids=["another encoding", "zero bytes", "gzip", "no such encoding"],
)
def test_what_is_not_such_text_is_refused(data, encoding, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Listing(str(write(tmp_path / "list", data)), ListOptions(encoding=encoding), None)
