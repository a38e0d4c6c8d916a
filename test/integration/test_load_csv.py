"""CSV as spreadsheets write it: the rows of the clean form, or a message that names the option."""

import datetime
from decimal import Decimal

import pytest

from loading import Table, check_values, feed, refusal

COLUMNS = "id int, full_name text, price numeric, sold date"
ROW = (1, "Zoë", Decimal("1234.5"), datetime.date(2026, 4, 3))
CLEAN = "1,Zoë,1234.5,2026-04-03"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        f"\ufeff{CLEAN}\r\n",
        f"\n{CLEAN},,\r,,,\r\n\n",
        '"1","Zoë","1234.5","2026-04-03"',
        ' 1 , "Zoë" ,\u00a01234.5, 3 Apr 2026',
        "sep=;\r\n1;Zoë;1234.5;2026-04-03",
        CLEAN.encode("utf-16"),
    ],
)
def test_harmless_differences_give_the_same_row(offline_db, text):
    assert Table(offline_db, COLUMNS, format="csv").load(text) == [ROW]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1;Zoë;1234.5;2026-04-03", {"delimiter": ";"}),
        ('"1"\t"Zoë"\t1234.5\t2026-04-03', {"delimiter": "\t"}),
        ('1,Zoë,"1234,5",2026-04-03', {"decimal_separator": ","}),
        ('1,Zoë,"1,234.5",2026-04-03', {"thousands_separator": ","}),
        ("1,Zoë,1234.5,03.04.2026", {"date_order": "DMY"}),
        ("1,Zoë,1\u202f234.5,2026-04-03", {"thousands_separator": " "}),
        (CLEAN.encode("cp1252"), {"encoding": "WIN1252"}),
        (f"id,full_name,price,sold\r\n{CLEAN}\r\n", {"header": True}),
        (f"ID,Full Name,Price,Sold\n{CLEAN}", {"header": "skip"}),
        ("Sold, price ,Full Name,ID\n2026-04-03,1234.5,Zoë,1", {"header": True}),
        ("Zoë,x,1,1234.5,2026-04-03", {"columns": ["full_name", None, "id", "price", "sold"]}),
    ],
)
def test_a_dialect_loads_with_the_option_that_the_error_names(offline_db, text, options):
    [option] = options
    assert f'"{option}"' in Table(offline_db, COLUMNS, format="csv").refusal(text)
    assert Table(offline_db, COLUMNS, options, format="csv").load(text) == [ROW]


def test_quotes_keep_line_breaks_and_tell_empty_from_null(offline_db):
    table = Table(offline_db, "n int, a text, b text, c int", {"null": "NA"}, format="csv")
    assert table.load('1,"x\r\n""y"",z",5" disk,\n2,"",,""\n3,NA,"NA",NA') == [
        (1, 'x\r\n"y",z', '5" disk', None),
        (2, "", None, None),
        (3, None, "NA", None),
    ]
    assert "cell 2 of row 2: a quoted cell is never closed" in table.refusal('1,a,b,2\n1,"a')
    assert "3 cells, not 4" in table.refusal("1,a,b")
    assert 'field "c"' in table.refusal("1,a,b,c")
    assert "no line" in table.refusal("\r\n")


def test_a_header_line_is_never_data_nor_data_a_header_line(offline_db):
    assert '"header"' in Table(offline_db, "a text, b text", format="csv").refusal("b,a")
    assert '"skip"' in Table(offline_db, COLUMNS, {"header": True}, format="csv").refusal(CLEAN)

    table = Table(offline_db, "a text, b text", {"header": "skip"}, format="csv")
    assert table.feed("a,b").feed("1,2").rows() == [("1", "2")]
    assert '"columns"' in table.refusal("b,a")


def test_a_header_lines_padding_is_not_paid_for_on_every_line(offline_db):
    table = Table(offline_db, "n int", {"header": True}, format="csv")
    offline_db.execute("SET statement_timeout = '20 s'")
    table.feed("n" + "," * 1_000_000 + "\n1" * 100_000)
    assert offline_db.count(table.name) == 100_000


def test_separators_must_stand_where_they_belong(offline_db):
    options = {"delimiter": ";", "decimal_separator": ",", "thousands_separator": "."}
    cases = [
        ("numeric", "-1.234.567,50", "-1234567.50"),
        ("numeric", "1.5", ["thousands_separator"]),
        ("numeric", "1234.567", ["thousands_separator"]),
        ("bigint", "1.234", "1234"),
        ("bigint", "1,23457E+11", ["drops digits"]),
        ("float8", "1,5E3", "1500"),
        ("jsonb", '"{""a"": 1.5}"', '{"a": 1.5}'),
        ("int[]", "[1, 2]", "{1,2}"),
    ]
    check_values(offline_db, cases, str, options, format="csv")


def test_a_processor_takes_one_line_as_a_composite(offline_db):
    offline_db.execute(f"""
        CREATE TABLE sales ({COLUMNS});
        CREATE FUNCTION sell(s sales) RETURNS void LANGUAGE sql
        AS 'INSERT INTO sales SELECT s.*'""")
    offline_db.create_stream("s", "unused", processor="sell", format="csv", paused=True)
    feed(offline_db, "s", CLEAN)
    assert offline_db.rows("TABLE sales") == [ROW]
    assert "more than one CSV line" in refusal(feed, offline_db, "s", f"{CLEAN}\n{CLEAN}")
