import json
import pickle
import shutil

import numpy as np
import pytest

from lmdbvid import Clip, InputError, Item, LMDBVideoDataset, PackError, Store, annotate, pack
from lmdbvid.lists.classes import read_classes
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.matched import Matched
from lmdbvid.lists.row import ListOptions
from tools.support.commands import cli
from tools.support.lists import read_rows
from tools.support.media import encode, image_bytes, write

KEYS = ["run/a b.mp4", "run/é 2.mp4", "swim/c.mp4"]


def read(path, keys=KEYS, classes=None, **options):
    """(key, labels, span) of each row, and the rows' fields."""
    listing, rows, _ = read_rows(path, classes, **options)
    found = [next(iter(found.all()), None) for _, found in Matched(listing, keys)]
    placed = [(key, row.labels, row.span and tuple(row.span)) for key, row in zip(found, rows, strict=True)]
    return placed, [row.fields for row in rows]


CLEAN = {
    "list": "run/a b.mp4 7\nrun/é 2.mp4 0\nswim/c.mp4 12\n",
    "headerless": "run/a b.mp4,7\nrun/é 2.mp4,0\nswim/c.mp4,12\n",
    "table": "path,label,text\nrun/a b.mp4,7,one\nrun/é 2.mp4,0,two\nswim/c.mp4,12,3\n",
}
SPELLINGS = {
    "clean": lambda text: text,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "decomposed": lambda text: text.replace("é", "e\u0301"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t").replace("mp4 ", "mp4\t"),
    "padded": lambda text: text.replace(",", " , ").replace("\n", "  \n"),
    "excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "header case": lambda text: text.replace("path,label,text", "File Name,LABEL,Text"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n" if "," not in text else "\n,,\n"),
    "title": lambda text: "Videos for training 2024\n\n" + text,
    "comment": lambda text: "# made by hand\n" + text,
    "backslashes": lambda text: text.replace("/", "\\"),
    "another machine": lambda text: text.replace("run/", "D:\\data\\run\\").replace("swim/", "/mnt/x/swim/"),
    "bare names": lambda text: text.replace("run/", "").replace("swim/", "./"),
    "no extension": lambda text: text.replace("c.mp4", "c"),
    "upper case": lambda text: text.replace("c.mp4", "C.MP4"),
    "floats": lambda text: text.replace("12", "12.0"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kind", CLEAN)
def test_spellings(kind, spelling, tmp_path):
    rows, fields = read(write(tmp_path / "list", SPELLINGS[spelling](CLEAN[kind])))
    assert rows == [(key, [label], None) for key, label in zip(KEYS, (7, 0, 12), strict=True)]
    assert [row.get("text") for row in fields] == (["one", "two", "3"] if kind == "table" else [None] * 3)


@pytest.mark.parametrize(
    ("text", "options", "labels", "span"),
    [
        ("swim/c.mp4", {}, [], None),
        ("c", {}, [], None),
        ("c.mp4 front crawl", {}, [0], None),
        ("c.mp4 0 3", {"format": "labels"}, [0, 3], None),
        ("c.mp4 0 3 4 5", {}, [0, 3, 4, 5], None),
        ("c.mp4 2 1.5 -4", {}, [2], (1.5, -4, "seconds")),
        ("c.mp4 2 10", {"format": "dali-frames"}, [2], (10, None, "frames")),
        ("swim/c 5 3 4", {"format": "frames"}, [3, 4], (0, 5, "frames")),
        ("swim/c 2 5 9", {"format": "frames-offset"}, [9], (2, 7, "frames")),
        ("swim/c 1 17 0", {"format": "frames-range"}, [0], (0, 17, "frames")),
        ("video;start;end\nc;1,5;00:01:02.5", {}, [], (1.5, 62.5, "seconds")),
        ('clip,kind,label\nc,"1 2",0.5', {"path_column": "Clip", "label_column": "kind"}, [1, 2], None),
        ('{"file_name": "c.mp4", "label": [4, 5]}', {}, [4, 5], None),
        ('{"c.mp4": 3}', {}, [3], None),
        ('["c.mp4"]', {}, [], None),
    ],
)
def test_formats(text, options, labels, span, tmp_path):
    assert read(write(tmp_path / "list", text), **options)[0] == [("swim/c.mp4", labels, span)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c.mp4 0 3", r"line 1.*\n.*--format dali.*\n.*\n.*--format labels"),
        ("c 5 3", r"\n.*--format frames:"),
        ("c,0902,0.03,0.1,0.6,0.9,12,0", "Add a header"),
        ("path,text\nc.mp4,a, b", "line 2 has 3 cells"),
        ('path,text\nc.mp4,"open\nd.mp4,x', "stray quote"),
        ("path,label\nc.mp4,0.5", "line 2: the label"),
        ("path,label\nc.mp4,1\nd.mp4,cat", "Use one kind"),
        ("path,Path\nc.mp4,d", "twice"),
        ('{"id": 1}\n{"id": ', "line 2 is not valid JSON"),
        ('[{"clip": "c"}]', "--path-column"),
        ("[" * 100_000, "nested deeper"),
        ('[{"id": 1, "x": ' + "[" * 70 + "]" * 70 + "}]", "nested deeper"),
        ("x" * (17 << 20), "over the limit"),
        ("", "no rows"),
        ("same.mp4 1", "could be 'a/same.mp4' or 'b/same.mp4'"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_file_and_the_fix(text, message, tmp_path):
    with pytest.raises(InputError, match=f"the-list: .*{message}"):
        read(write(tmp_path / "the-list", text), ["a/same.mp4", "b/same.mp4"])


def test_a_row_never_takes_a_namesake(tmp_path):
    assert read(write(tmp_path / "list", "run/c.mp4 1\nc.png 1\n"))[0] == [(None, [1], None)] * 2
    assert read(write(tmp_path / "list", "c.avi 1\n"))[0] == [("swim/c.mp4", [1], None)]  # it was converted
    assert read(write(tmp_path / "list", "c.avi 1\nc.mp4 1\n"))[0][0] == (None, [1], None)


def test_columns_get_their_types(tmp_path):
    fields = read(write(tmp_path / "a.csv", "path,n,score,zip,caption\nc,1,2,007,12\nc,2,,1,13\n"))[1]
    assert [(f["n"], str(f["score"]), f["zip"], f["caption"]) for f in fields] == [
        (1, "2.0", "007", "12"),
        (2, "nan", "1", "13"),
    ]


def test_what_spreadsheets_and_pandas_add(tmp_path):
    path = write(tmp_path / "a.csv", "label,video_id,n\nrun,7.0,1\nswim,8.0,2\nTotal,,\n")
    rows, fields = read(path, ["7.mp4", "8.mp4"])
    assert rows == [("7.mp4", [0], None), ("8.mp4", [1], None), (None, [], None)]
    assert repr(fields[0]["n"]) == "1"
    coco = {
        "images": [{"id": 4, "file_name": "swim/c.mp4"}],
        "annotations": [{"image_id": 4, "category_id": "13", "bbox": ["5", "8.5", 40, 30]}],
        "categories": [{"id": 13.0, "name": "sign"}],
    }
    (fields,) = read(write(tmp_path / "a.json", json.dumps(coco)))[1]
    assert (fields["boxes"], fields["categories"]) == ([[5, 8.5, 40, 30]], [13])


@pytest.mark.parametrize(("other", "notes"), [("Café", 1), ("cafe\u0301", 0), ("café.", 1), ("tea", 0)])
def test_classes_that_look_alike_get_a_note(other, notes, tmp_path):
    path = write(tmp_path / "a.csv", f"path,label\na.mp4,café\nb.mp4,{other}\n")
    assert len(Listing(str(path), ListOptions(), None).notes) == notes


def test_parquet(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(
        pyarrow.table({"path": ["c.mp4"], "label": [4], "v": [[0.5]]}), tmp_path / "a"
    )
    assert read(tmp_path / "a") == (
        [("swim/c.mp4", [4], None)],
        [{"path": "c.mp4", "v": [0.5], "labels": [4]}],
    )


REAL = {
    "dali_image_list.txt": ({}, "425/abandoned-2179173_1280.jpg", [425], None, 30),
    "framefolder_demo_annotations.txt": (
        {"format": "frames-range"},
        "jumping/0001",
        [0],
        (0, 17, "frames"),
        4,
    ),
    "hf_imagefolder_metadata.jsonl": ({}, "下載 (1).jpg", [], None, 9),
    "kinetics-400_val.csv": ({}, "x/0wR5jVB-WPk_000417_000427.mp4", [0], (417, 427, "source"), 29),
    "mmaction2_rawframe_test_list_with_offset.txt": (
        {"format": "frames-offset"},
        "imgs",
        [127],
        (2, 7, "frames"),
        2,
    ),
    "mmaction2_video_test_list_multi_label.txt": ({"format": "labels"}, "test.mp4", [0, 3], None, 2),
    "mmaction2_video_text_test_list.json": ({}, "test.mp4", [], None, 2),
    "opensora_train_doc_example.csv": ({}, "image1.jpg", [], None, 3),
    "ssv2_test.json": ({}, "1420.webm", [], None, 29),
    "ssv2_validation.json": ({}, "74225.webm", [140], None, 29),
    "ucf101_testlist01.txt": ({}, "ApplyEyeMakeup/v_ApplyEyeMakeup_g01_c01.avi", [1], None, 30),
    "ucf101_trainlist01.txt": ({}, "ApplyEyeMakeup/v_ApplyEyeMakeup_g08_c01.avi", [1], None, 30),
    "uniformer_k400_val.csv": ({}, "0wR5jVB-WPk.mp4", [341], None, 30),
    "uniformer_ssv2_rawframes_val.txt": ({"format": "frames"}, "74225", [140], (0, 156, "frames"), 30),
    "uniformer_ucf101_train.csv": ({}, "ApplyEyeMakeup/v_ApplyEyeMakeup_g08_c01.avi", [0], None, 30),
    "webvid.csv": ({}, "027701_027750/1053841541.mp4", [], None, 20),
    "coco/person_keypoints.json": ({}, "000000000785.jpg", [], None, 4),
}


@pytest.mark.parametrize("name", REAL)
def test_real_lists(name, corpus):
    options, key, labels, span, count = REAL[name]
    rows, _ = read(corpus / "annotations" / name, [key], **options)
    assert (rows[0], len(rows)) == ((key, labels, span), count)


def test_class_files(tmp_path):
    for text in (
        "1 run fast\r\n2 swim\r\n",
        '{"swim": "2", "run fast": 1}',
        '{"1": "run fast", "2": "swim"}',
    ):
        assert read_classes(str(write(tmp_path / "a", text))) == ["", "run fast", "swim"]
    assert read_classes(str(write(tmp_path / "a", "swim\n3 legged race\n"))) == ["swim", "3 legged race"]


def test_packing_a_list_and_annotating_while_reading(folder, truth, tmp_path):
    rows = "path,label,text,start,end\n5.mp4,swim,a,0.5,1\n0.mp4,run,b,,\n"
    rows += "5.mp4,dive,c,,\ngone.mp4,run,d,,\n0,run,e,9,10\n"
    result = cli("pack", folder, tmp_path / "a.lmdb", "--annotations", write(tmp_path / "a.csv", rows))
    assert "3 rows; 2 rows without a file, 8 files without a row" in result.stdout
    assert [path.name for path in (tmp_path / "a.lmdb").iterdir()] == ["data.mdb"]
    store = Store(tmp_path / "a.lmdb")
    assert [(v.key, v.label) for v in store] == [("run/0.mp4", 1), ("swim/5.mp4", 2)]
    unmatched = json.loads(cli("info", store.path, "--json").stdout)["splits"]["default"]["unmatched"]
    assert [entry["name"] for entry in unmatched[:3]] == ["gone.mp4", "0", "run/1.mp4"]

    dataset = LMDBVideoDataset(store.path, frames=Clip(20, views=1), fields=["text"], layout="THWC")
    pickled, media = pickle.dumps(dataset), (store.path / "data.mdb").read_bytes()
    assert dataset.rows.columns()["num_frames"].tolist() == [15, 40, 45]
    assert dataset[0]["frame_indices"].tolist() == [*range(15, 30), *[29] * 5]
    assert np.array_equal(dataset[0]["video"], truth["swim/5.mp4"][dataset[0]["frame_indices"]])
    for split in ("default", "val"):
        listed = write(tmp_path / "b.csv", f"path,label,text\n5,swim,{split}\n")
        assert cli("annotate", store.path, listed, "--split", split).exit_code == 0
        new = LMDBVideoDataset(store.path, split=split, fields=["Text"])
        assert [(sample["Text"], sample["label"]) for sample in new] == [(split, 2)]
    for old in (dataset, pickle.loads(pickled)):
        assert [(sample["text"], old.classes[sample["label"]]) for sample in old] == [
            ("a", "swim"),
            ("b", "run"),
            ("c", "dive"),
        ]
    assert (len(pickled) < 2048, (store.path / "data.mdb").read_bytes()) == (True, media)
    with pytest.raises(KeyError, match=r"no split 'test', only \['default', 'val'\]"):
        LMDBVideoDataset(store.path, split="test")
    with pytest.raises(KeyError, match=r"no field 'caption', only .*'text'"):
        LMDBVideoDataset(store.path, fields=["caption"])[0]
    with pytest.raises(InputError, match="no row fits a file"):
        annotate(store.path, write(tmp_path / "c.txt", "nope.mp4 1"))
    with pytest.raises(PackError, match=r"c\.txt names"):
        pack(folder, tmp_path / "b.lmdb", annotations=tmp_path / "c.txt")


def test_kinetics_clips_cut_and_uncut(tmp_path):
    files = {"a_000002_000003.mp4": 30, "b.mp4": 30, "c.mp4": 120}
    items = [Item(name, encode(tmp_path / name, frames=frames)) for name, frames in files.items()]
    listed = write(tmp_path / "a.csv", "label,youtube_id,time_start,time_end\nx,a,2,3\nx,b,2,3\nx,c,2,3\n")
    rows = Store(pack(items, tmp_path / "a.lmdb", annotations=listed).path).split("default")
    assert [(video.first_frame, video.num_frames) for video in rows] == [(0, 30), (0, 30), (60, 30)]


def test_hugging_face_metadata_is_found(tmp_path):
    for split, name, text in (
        ("train", "metadata.jsonl", '{"file_name": "a.png", "text": "train"}'),
        ("test", "metadata.csv", "file_name,text\na.png,test"),
    ):
        write(tmp_path / "in" / split / name, text)
        write(tmp_path / "in" / split / "a.png", image_bytes())
    path = pack(tmp_path / "in", tmp_path / "a.lmdb", strict=True).path
    for split in ("train", "test"):
        sample = LMDBVideoDataset(path, split=split, fields=["text"])[0]
        assert (sample["key"], sample["text"]) == (f"{split}/a.png", split)
    shutil.rmtree(path)
    assert LMDBVideoDataset(pack(tmp_path / "in/train", path).path, fields=["text"])[0]["text"] == "train"


def test_a_frame_list_implies_frame_folders(tmp_path):
    for n in range(1, 9):
        write(tmp_path / f"in/clip/img_{n:05d}.jpg", image_bytes("JPEG", seed=n))
    pack(
        tmp_path / "in",
        tmp_path / "a.lmdb",
        annotations=write(tmp_path / "a", "clip 2 5 127"),
        format="frames-offset",
    )
    sample = LMDBVideoDataset(tmp_path / "a.lmdb", frames=5)[0]
    assert (sample["frame_indices"].tolist(), sample["label"]) == ([2, 3, 4, 5, 6], 127)


@pytest.mark.parametrize(
    ("text", "labels", "span"),
    [
        ("path,labels\nswim/c.mp4,\"['y', 'x']\"", [1, 0], None),
        ('path,label\nswim/c.mp4,"1,2"', [1, 2], None),
        ("path;label\nswim/c.mp4;3,0", [3], None),
        ("video_id,start_frame,stop_frame\nc,10,20", [], (10, 20, "frames")),
        ("swim/c.mp4 1\nrun/a b.mp4\t2\nrun/é 2.mp4 3", [1], None),
    ],
)
def test_cells_as_other_tools_write_them(text, labels, span, tmp_path):
    rows, fields = read(write(tmp_path / "a.csv", text))
    assert (rows[0], "text" in fields[0]) == (("swim/c.mp4", labels, span), False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,start,duration\nswim/c.mp4,1,2", "times in 'start', but no start and end"),
        ("train/swim/c.mp4 0\nval/swim/c.mp4 1", "both end with 'swim/c.mp4'"),
    ],
)
def test_what_could_be_misread_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "a.csv", text))
