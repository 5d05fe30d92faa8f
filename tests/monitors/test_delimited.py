from datetime import datetime

import pytest

from tracker.errors import BadFileError
from tracker.readers.delimited import read_table


@pytest.fixture
def table_of(tmp_path):
    def read(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "table.csv", lambda keys: "unit_price" in keys, "unit_price")

    return read


def prices(table):
    return [table.number(row, table.index("unit_price")) for row in table.rows]


@pytest.mark.parametrize(
    "text",
    [
        "name,unit_price\na,1234.5\nb,\nc,2.125\n",
        "\ufeffMy prices;\r\n\r\n Name ; Unit Price \r\na;1.234,5\r\n;\r\nb\r\nc;2,125",
        "name\tUNIT-PRICE\na\t1 234,5\nb\tN/A\nname\tUNIT-PRICE\nc\t2,125\n",
        '"name","unit_price",\n"a, the first","1,234.5",\n# a remark\nb,-,\nc,2.125,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table_of, text):
    assert prices(table_of(text)) == [1234.5, None, 2.125]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;unit_price\na;1.234\n", "Line 2: '1.234' .* could mean 1234 or 1.234"),
        ('name,unit_price\na,"1,234"\n', "could mean 1234 or 1.234"),
        ("name,unit_price\n\na,1,5\n", "Line 3 has 3 cells"),
        ("name,unit_price\na,cheap\n", "'cheap' in column 'unit_price' is not a number"),
        ("name,cost\na,1\n", "header with unit_price"),
    ],
)
def test_what_is_unclear_is_named(table_of, text, message):
    with pytest.raises(BadFileError, match=message):
        prices(table_of(text))


def test_one_clear_date_settles_the_others(table_of):
    table = table_of("unit_price,date\n1,03/04/2024\n1,25/04/2024\n1,2024-04-05\n1,6 Apr 2024\n")
    days = [table.moment(row, 1) for row in table.rows]
    assert days == [datetime(2024, 4, day) for day in (3, 25, 5, 6)]


@pytest.mark.parametrize(
    ("cell", "message"), [("03/04/2024", "day or the month"), ("April 2024", "not a date")]
)
def test_an_unclear_date_is_named(table_of, cell, message):
    table = table_of(f"unit_price,date\n1,{cell}\n")
    with pytest.raises(BadFileError, match=message):
        table.moment(table.rows[0], 1)
