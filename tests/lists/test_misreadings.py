"""Lists that could be read in a wrong way are read rightly, or get a note."""

import io
import json
import math

import pytest
from PIL import Image

from lmdbvid import InputError, Item, Store, annotate, pack
from tools.support.commands import cli
from tools.support.lists import read_rows
from tools.support.media import encode, write


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        """The rows, with class names as their labels, and the notes."""
        path = write(tmp_path / "list", text if isinstance(text, str | bytes) else json.dumps(text))
        listing, rows, names = read_rows(path, **options)
        if names:
            rows = [row._replace(labels=[names[label] for label in row.labels]) for row in rows]
        return rows, " ".join(listing.notes)

    return read


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """A pack of videos at 30 fps: two of 2 seconds, and one of 13."""
    folder = tmp_path_factory.mktemp("clips")
    frames = {"video0.mp4": 60, "cut_000001.mp4": 60, "video1.mp4": 390}
    items = [Item(name, encode(folder / name, frames=count)) for name, count in frames.items()]
    return pack(items, folder / "a.lmdb", workers=1).path


def spans(path, listed, **options):
    annotate(path, listed, **options)
    return [(video.first_frame, video.num_frames) for video in Store(path).split("default")]


def misfits(path, listed):
    return [note for note in annotate(path, listed).notes if "Among their files" in note]


def test_a_quoted_comma_is_no_decimal_comma(read):
    text = 'path,label,tags,start,end\na.mp4,"1,0","3,10","0,5",2'
    (row,), notes = read(text)
    assert (row.labels, row.fields["tags"], row.fields["start"], row.span.start) == ([1, 0], "3,10", 0.5, 0.5)
    assert notes.count("--decimal-comma") == 2
    (row,), notes = read(text, decimal_comma=True)
    assert (row.labels, row.fields["tags"], notes) == ([1], 3.1, "")
    (row,), _ = read("path;label;score\na.mp4;1,0;3,10")
    assert (row.labels, row.fields["score"]) == ([1], 3.1)


@pytest.mark.parametrize("head", ["", "path\tlabel\n"])
@pytest.mark.parametrize("cells", [("1,0", "1,2"), ("2", "1,0")])
def test_no_class_is_lost_to_a_decimal_comma(head, cells, read):
    text = head + "".join(f"{name}.mp4\t{cell}\n" for name, cell in zip("ab", cells, strict=True))
    with pytest.raises(InputError, match="'1,0' may be one number or two"):
        read(text)
    assert [1, 0] in [row.labels for row in read(text, label_separator=",")[0]]


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ('a.mp4,"1,0"', {}, [1, 0]),
        ('a.mp4,"1,0"', {"decimal_comma": True}, [1]),
        ('a.mp4,"1,2,3"', {}, [1, 2, 3]),
        ('{"path": "a.mp4", "label": "1,0"}', {}, [1, 0]),
        ('path,label\na.mp4,"1,234"', {"label_separator": ","}, [1, 234]),
        ("path,label\na.mp4,dog; cat", {"label_separator": ";"}, ["dog", "cat"]),
        ('path,label\na.mp4,"tench, Tinca tinca"', {}, ["tench, Tinca tinca"]),
        ("path,label\na.mp4,Boeing 737 800", {}, ["Boeing 737 800"]),
    ],
)
def test_cells_of_labels(text, options, labels, read):
    (row,), notes = read(text, **options)
    assert (row.labels, "--label-separator" in notes) == (labels, False)


@pytest.mark.parametrize("cell", ["cat;dog", "cat|dog", '"cat,dog"', '"cat, dog"'])
def test_a_class_that_looks_like_several_gets_a_note(cell, read):
    assert "--label-separator" in read(f"path,label\na.mp4,cat\nb.mp4,{cell}")[1]


@pytest.mark.parametrize("cell", ["1,200.5", "1.200,5", "1 200,5", "1,200", "N/A"])
@pytest.mark.parametrize("delimiter", ",;")
def test_the_cell_that_turns_a_column_to_text_is_named(cell, delimiter, read):
    _, notes = read(f'path{delimiter}score\na.mp4{delimiter}7\nb.mp4{delimiter}"{cell}"')
    assert f"{cell!r} (line 3)" in notes


def test_an_id_stands_in_only_where_no_row_has_a_path(read):
    rows, _ = read([{"id": 2, "label": "x"}, {"id": 3, "image": "a.png"}, {"id": 4, "video": "b.mp4"}])
    assert [(row.names, row.labels) for row in rows] == [([], ["x"]), (["a.png"], []), (["b.mp4"], [])]
    assert [row.names for row in read([{"id": 2}, {"id": 3}])[0]] == [["2"], ["3"]]


@pytest.mark.parametrize("nested", [False, True])
def test_msr_vtt_gives_whole_clips(nested, clips, tmp_path):
    times = [("video0", 137.5, 139.5), ("video0", 0.2, 2.2), ("video1", 1, 3)]
    videos = [{"video_id": name, "url": "u", "start time": a, "end time": b} for name, a, b in times]
    document = {"videos": videos, "sentences": [{"video_id": "video0", "caption": "a dog"}]}
    listed = write(tmp_path / "a", json.dumps(document if nested else videos))
    assert (spans(clips, listed), misfits(clips, listed)) == ([(0, 60), (0, 60), (30, 60)], [])
    if nested:
        assert Store(clips).split("default")[0].meta["captions"] == ["a dog"]


@pytest.mark.parametrize(("header", "scale"), [("start,end", 1), ("start_frame,end_frame", 30)])
def test_spans_that_overrun_are_counted(header, scale, clips, tmp_path):
    rows = [f"video0,{start * scale},{end * scale}" for start, end in [(7, 9), (1, 3), (0, 2)]]
    listed = write(tmp_path / "a", "\n".join([f"path,{header}", *rows]))
    (note,) = misfits(clips, listed)
    assert note.startswith("2 rows") and "--ignore-spans" in note and "video0.mp4" in note
    assert cli("annotate", clips, listed, "--ignore-spans").exit_code == 0
    assert [video.num_frames for video in Store(clips).split("default")] == [60] * 3
    with pytest.raises(InputError, match="--ignore-spans"):
        annotate(clips, write(tmp_path / "b", f"path,{header}\n{rows[0]}"))


@pytest.mark.parametrize("options", [{}, {"path_column": "YTID", "label_column": "positive_labels"}])
def test_audioset(options, read):
    text = "# Segments csv\n# num_ytids=1, num_segs=1\n# YTID, start_seconds, end_seconds, positive_labels\n"
    (row,), _ = read(text + '-a, 30.000, 40.000, "/m/0b,/t/dd1"', **options)
    assert (row.names[-1], row.labels, row.span) == ("-a", ["/m/0b", "/t/dd1"], (30, 40, "source"))


def test_vggsound(clips, tmp_path):
    listed = write(tmp_path / "a", 'cut,1,"male speech, man speaking",train\nvideo1,2,dog,test\n')
    annotate(clips, listed)
    train, test = map(Store(clips).split, ("train", "test"))
    assert [(row.first_frame, row.num_frames) for row in (*train, *test)] == [(0, 60), (60, 300)]
    assert train.classes == test.classes == ["dog", "male speech, man speaking"]


def test_charades(read):
    text = "id,actions\nA,c092 11.9 21.2;c147 0.0 12.6\nB,c001 1.0 2.0\nC,"
    rows, _ = read(text, label_column="actions")
    assert [(row.names[0], row.labels, row.span and row.span[:2]) for row in rows] == [
        ("A", ["c092"], (11.9, 21.2)),
        ("A", ["c147"], (0, 12.6)),
        ("B", ["c001"], (1, 2)),
        ("C", [], None),
    ]
    rows, _ = read(text, label_column="actions", ignore_spans=True)
    assert [(row.labels, row.span) for row in rows] == [
        (["c092", "c147"], None),
        (["c001"], None),
        ([], None),
    ]


@pytest.mark.parametrize("short_side", [None, 16])
def test_coco_sizes_and_crowds(short_side, tmp_path):
    def jpeg(orientation):
        exif, data = Image.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        Image.new("RGB", (64, 32)).save(data, "JPEG", exif=exif)
        return data.getvalue()

    names = ["plain.jpg", "turned.jpg"]
    for name, orientation in zip(names, (1, 6), strict=True):
        write(tmp_path / "in" / name, jpeg(orientation))
    box = {"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4]}
    coco = {
        "images": [{"id": n, "file_name": name, "width": 64, "height": 32} for n, name in enumerate(names)],
        "annotations": [box, box | {"iscrowd": 1}],
    }
    listed = write(tmp_path / "a.json", json.dumps(coco))
    path = pack(
        tmp_path / "in", tmp_path / "a.lmdb", annotations=listed, short_side=short_side, workers=1
    ).path
    assert Store(path).split("default")[0].meta["iscrowd"] == [0, 1]
    (note,) = misfits(path, listed)
    assert note.startswith("1 rows") and note.endswith(": turned.jpg.")


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("id,video_file_name\n1,a.mp4", ["a.mp4"]),
        ("input_file_name,output_file_name\na.png,b.png", ["a.png"]),
        ([{"file_names": ["a.png", "b.png"]}], ["a.png", "b.png"]),
        ("frames_file_names\n\"['a.png', 'b.png']\"", ["a.png", "b.png"]),
    ],
)
def test_hugging_face_columns(text, paths, read):
    assert [row.names[0] for row in read(text)[0]] == paths


def test_nulls_suit_their_columns(read):
    import pyarrow.parquet

    columns = {"score": [None, 2], "text": [None, "a"], "tags": [None, [1]], "label": [math.nan, 3.0]}
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"path": ["a", "b"], **columns}), data)
    rows, notes = read(data.getvalue())
    values = [[*(row.fields[name] for name in ("score", "text", "tags")), row.labels] for row in rows]
    assert repr(values) == "[[nan, '', [], []], [2.0, 'a', [1], [3]]]"
    assert not notes


def test_dali_floors_the_end(clips, tmp_path):
    times = ["0.25 1.25", "0.5 1.0", "0.1 0.7", "1.5 2.0", "1.5 0", "0.0 -0.25"]
    listed = write(tmp_path / "a", "\n".join(f"video0.mp4 0 {pair}" for pair in times))
    assert spans(clips, listed) == [(8, 29), (15, 15), (3, 18), (45, 15), (45, 15), (0, 52)]
    assert spans(clips, write(tmp_path / "b", "path,start,end\nvideo0,0.25,1.25")) == [(8, 30)]


def test_numbers_that_fit_no_layout_ask_for_a_header(tmp_path):
    with pytest.raises(InputError, match=r"line 1 has columns of unknown meaning\. Add a header row"):
        read_rows(write(tmp_path / "list", "a.mp4 1 -2 3 4\n"))
