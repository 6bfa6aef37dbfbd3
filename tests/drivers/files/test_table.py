from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from motord_drivers.errors import InputError
from motord_drivers.files import read_table
from tests.drivers.files.samples import save_workbook

REFERENCE_CSV = "path,label,rate_hz\na b.csv,Läufer,1428.5\nc.csv,ok,\nd.csv,ok,1000\n"
ROWS = [line.split(",") for line in REFERENCE_CSV.splitlines()]


@pytest.fixture
def load_table(tmp_path):
    """Return a function that writes text to a CSV file, and reads it as a table."""

    def save_and_read(text):
        (tmp_path / "x.csv").write_bytes(text.encode())
        return read_table(tmp_path / "x.csv")

    return save_and_read


def assert_matches_reference(table):
    """Assert that `table` has the contents of `REFERENCE_CSV`."""
    assert (len(table), len(table.names)) == (3, 3)
    assert table.get_cells("path") == ["a b.csv", "c.csv", "d.csv"]
    assert table.get_cells("label") == ["Läufer", "ok", "ok"]
    assert_array_equal(table.parse_numbers("rate_hz"), [1428.5, np.nan, 1000])


@pytest.mark.parametrize(
    "text",
    [
        REFERENCE_CSV,
        "\ufeffsep=;\r\n" + REFERENCE_CSV.replace(",", ";").replace("1428.5", "1.428,5"),
        "Survey\nBy:,me\n\n" + REFERENCE_CSV.replace("\n", ",\n") + ",,,\n",
        "Files,,Details\n" + REFERENCE_CSV,
        REFERENCE_CSV.replace("path,label,rate_hz\n", "Path , LABEL,Rate Hz\n,,Hz\n"),
        REFERENCE_CSV.replace("ok,\n", "ok\n# left out\n") + "Total,,2428.5\n",
        REFERENCE_CSV.replace("ä", "a\N{COMBINING DIAERESIS}").replace(",", "\t"),
    ],
)
def test_read_table_accepts_spreadsheet_export_variants(load_table, text):
    assert_matches_reference(load_table(text))


def test_read_table_skips_worksheet_title_and_blank_columns(tmp_path):
    save_workbook(tmp_path / "x.xlsx", [[None, "Survey"], [], *([None, *row] for row in ROWS)])
    assert_matches_reference(read_table(tmp_path / "x.xlsx"))


def test_table_reports_names_cell_types_and_line_numbers(load_table):
    loaded_table = load_table("a,a,when,\n\n1,x,2026-01-02\n")
    assert [(name, loaded_table.infer_cell_type(name)) for name in loaded_table.names] == [
        ("a", "number"),
        ("a.1", "text"),
        ("when", "date"),
    ]
    assert loaded_table.locate_row(0).endswith("x.csv: line 3")


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-03-04 06:00", "2026-03-14"],
        ["2026-03-04T07:00:00+01:00"],
        ["04/03/2026 06:00", "14/03/2026"],
        ["3/4/26 6:00 AM"],
        ["04.03.2026 06:00:00"],
        ["4 Mar 2026 06:00"],
        ["04/03/2026 06:00"] * 3 + ["05/03/2026 06:00"] * 3,
    ],
)
def test_parse_timestamps_accepts_common_date_formats(load_table, cells):
    seconds = load_table("when,rms\n" + "".join(f"{cell},1\n" for cell in cells)).parse_timestamps(
        "when"
    )
    assert seconds[0] == datetime(2026, 3, 4, 6, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n", "line 1: no rows follow"),
        ("1.5,2\n3,4\n", "line 1: expected the columns' names"),
        ("a,b\n1,2\n3\n", "line 3: expected 2 columns, but found 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: expected 2 columns, but found 3"),
        ("a,b\n1,2\n3,high\n", "line 3, column b: 'high' is not a number"),
        ("a;b\nx;1.440\n", "line 2, column b: '1.440' could have a decimal mark or a thousands"),
        ("a,c\n1,2\n", "no column 'b'; it has a, c"),
    ],
)
def test_table_errors_state_location_and_cause(load_table, text, message):
    with pytest.raises(InputError, match=f"x.csv: {message}"):
        load_table(text).parse_numbers("b")


def test_parse_timestamps_rejects_ambiguous_day_month_order(load_table):
    with pytest.raises(InputError, match=r"line 2, column when: .* day or the month first"):
        load_table("when,rms\n01/02/2026,1\n01/03/2026,2\n").parse_timestamps("when")


def test_read_table_deduplicates_column_names(data):
    table = read_table(data / "tables/parkinsons.csv")
    assert (len(table), len(set(table.names))) == (195, 24)
    assert table.parse_numbers("MDVPJitter.1")[0] == 0.00007
