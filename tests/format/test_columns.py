"""Columns and subsets, against a dict and a list."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmdbvid import DamagedPackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import (
    CELL,
    Column,
    ColumnFiles,
    check_column_file,
    column_file_name,
    empty_column,
    value_of,
    values_of,
)
from lmdbvid.format.paging import search_sorted
from lmdbvid.format.subset import Subset
from lmdbvid.io.local import open_file

NUM_ROWS = 70_000  # three levels
ROWS = st.integers(0, NUM_ROWS - 1) | st.integers(250, 260) | st.integers(65_530, 65_540)
VALUES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.text()
quick = settings(max_examples=40, deadline=None, derandomize=True)


def files_in(folder):
    return ColumnFiles(lambda file_id: open_file(str(folder / column_file_name(file_id))))


@quick
@given(st.lists(st.lists(st.lists(st.tuples(ROWS, VALUES), max_size=8), max_size=2), max_size=4))
def test_a_column_is_a_dict_and_its_old_versions_stay(tmp_path_factory, updates):
    folder = tmp_path_factory.mktemp("columns")
    files, info, model, versions = files_in(folder), empty_column(), {}, []
    for batches in updates:
        writer = ColumnWriter(folder)
        for batch in map(dict, batches):
            cells = np.array([writer.add_value(batch[row]) for row in sorted(batch)], CELL)
            info = writer.set_cells(files, info, np.array(sorted(batch), np.int64), cells)
            model |= batch
        writer.flush()
        versions.append((Column(files, info), dict(model)))
    rows = np.array([*model, 0, 255, NUM_ROWS - 1])
    for column, wanted in versions:
        expected = repr([wanted.get(row) for row in rows.tolist()])
        assert repr(values_of(column.take(rows), files)) == expected
        assert repr([value_of(column.cell(row), files) for row in rows.tolist()]) == expected
        assert (column.take(rows)["holds"] > 0).tolist() == [row in wanted for row in rows.tolist()]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_a_subset_maps_rows_both_ways_and_has_what_was_appended(share, tmp_path):
    files, kept = files_in(tmp_path), np.flatnonzero(np.random.default_rng(0).random(9000) < share)
    writer = ColumnWriter(tmp_path)
    info = Subset.of(files, 9000, np.array_split(kept, 3)).write(writer.append)
    writer.flush()
    subset, kept = Subset(files, info).grown(9000, 9005), [*kept.tolist(), *range(9000, 9005)]
    assert np.concatenate(list(subset.batches(100))).tolist() == kept
    assert [subset.position(row) for row in range(len(subset))] == kept
    rows = {position: row for row, position in enumerate(kept)}
    assert subset.rows(np.arange(-2, 9010)).tolist() == [rows.get(n, -1) for n in range(-2, 9010)]


@quick
@given(st.lists(st.integers(0, 30)).map(sorted), st.integers(1, 5))
def test_a_paged_search_is_numpys(values, page_rows):
    values, wanted = np.array(values, np.int64), np.arange(32, -2, -1)
    found = search_sorted(lambda page: values[page * page_rows :][:page_rows], page_rows, len(values), wanted)
    assert found.tolist() == np.searchsorted(values, wanted).tolist()


def test_every_byte_of_an_array_is_checked(tmp_path):
    writer, values = ColumnWriter(tmp_path), np.arange(6, dtype=np.int16).reshape(2, 3)
    array = writer.add_array("int16", values.shape, values.tobytes())
    entry = writer.seal()
    assert array.open(files_in(tmp_path)).to_numpy().tolist() == values.tolist()
    check_column_file(entry, open_file(str(writer.path)))
    good = writer.path.read_bytes()
    for place in range(len(good)):
        for bad in (good[:place], good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :]):
            writer.path.write_bytes(bad)
            with pytest.raises(DamagedPackError, match=writer.path.name):
                array.open(files_in(tmp_path)).to_numpy()
            with pytest.raises(DamagedPackError, match=writer.path.name):
                check_column_file(entry, open_file(str(writer.path)))
