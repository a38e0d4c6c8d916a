"""A few bytes such as 1e100000 cannot make a record grow without bound."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from harness.registry import Registry
from loading import Table, feed, refusal

TOO_LONG = r"54000 .*numbers are too long to write out"


def repeated(number, count=100):
    return ",".join([number] * count)


def peak_megabytes(db):
    status = Path(f"/proc/{db.value('SELECT pg_backend_pid()')}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


@pytest.mark.parametrize(
    "settings",
    [
        {"order_by": "value->>'a'"},
        {"dedup_by": "value->>'a'"},
        {"processor": "print"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_record_of_huge_numbers_is_set_aside_and_the_stream_goes_on(db, topic, settings):
    db.execute("""
        CREATE FUNCTION ignore(v bytea) RETURNS void LANGUAGE sql AS '';
        CREATE FUNCTION print(v jsonb) RETURNS void LANGUAGE sql AS 'SELECT length(v::text)'""")
    topic.produce([f'{{"a": [{repeated("1e100000", 200)}]}}', '{"a": [1e100000]}'])
    settings = {"processor": "ignore", "on_error": "dead_letter", "max_attempts": 1} | settings
    db.create_stream("s", topic, **settings)
    db.catch_up("s")

    letter = db.row("SELECT * FROM kafkastream.dead_letters")
    assert (letter.offset, letter.error_sqlstate) == (0, "54000")
    assert db.status("s").processed == 1


@pytest.mark.sanitized(False)
def test_refusal_takes_little_memory(offline_db):
    db = offline_db
    db.execute("CREATE FUNCTION p(v jsonb) RETURNS void LANGUAGE sql AS 'SELECT length(v::text)'")
    db.create_stream("s", "unused", processor="p", paused=True)
    before = peak_megabytes(db)

    assert re.match(TOO_LONG, refusal(feed, db, "s", f"[{repeated('1e100000', 100_000)}]"))
    assert peak_megabytes(db) - before < 50


def test_every_way_into_numeric_and_jsonb_has_the_limit(offline_db):
    offline_db.execute("CREATE TYPE pair AS (a numeric[], b text)")
    huge = repeated("1e100000")
    for column, value in [
        ("jsonb", f"[{huge}]"),
        ("jsonb", f"[{repeated('1E-16000')}]"),
        ("jsonb", f"[{repeated('1e+308', 210_000)}]"),
        ("jsonb[]", f"[{huge}]"),
        ("numeric[]", f"[{huge}]"),
        ("numeric[]", "[" + repeated('"1e100000"') + "]"),
        ("numeric[]", f'"{{{huge}}}"'),
        ("numeric[]", '"{' + repeated(r"1\\e100000") + '}"'),
        ("pair", f'{{"a": [{huge}]}}'),
        ("pair", rf'"(\"{{{huge}}}\",b)"'),
        ("nummultirange", '"{' + repeated("[1,1e100000]") + '}"'),
    ]:
        error = Table(offline_db, f"v {column}").refusal(f'{{"v": {value}}}')
        assert re.match(TOO_LONG, error) and 'field "v' in error, (column, value[:30])

    for column, cell in [("jsonb", f'"[{huge}]"'), ("numeric[]", f'"{{{huge}}}"')]:
        assert re.match(TOO_LONG, Table(offline_db, f"v {column}", format="csv").refusal(cell))


def test_avro_decimals_of_an_extreme_scale_have_the_limit(offline_db):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 16000, "scale": 16000}
    field = {"name": "v", "type": {"type": "array", "items": decimal}}
    schema = {"type": "record", "name": "row", "fields": [field]}
    tiny = Decimal("1e-16000")
    with Registry() as registry:
        registry.attach(offline_db)
        write = registry.writer(schema)
        for column in ("jsonb", "numeric[]"):
            table = Table(offline_db, f"v {column}", format="avro")
            assert re.match(TOO_LONG, table.refusal(write({"v": [tiny] * 100})))
            assert table.load(write({"v": [tiny]}), "length(v::text)") == [(16004,)]


def test_large_numbers_load_and_each_record_has_its_own_limit(offline_db):
    table = Table(offline_db, "v jsonb")
    values = [f'{{"v": [{repeated("1e131071", 7)}]}}'] * 3
    offline_db.execute(
        "SELECT kafkastream.feed(%s, v) FROM unnest(%s::text[]) v", table.name, values
    )
    assert table.rows("length(v->>6)") == [(131072,)] * 3

    doubles = f'{{"v": [{repeated("1.7976931348623157e308", 20_000)}]}}'
    assert Table(offline_db, "v numeric[]").load(doubles, "cardinality(v)") == [(20_000,)]


def test_text_that_keeps_its_spelling_has_no_limit(offline_db):
    huge = repeated("1e100000")
    for column in ("json", "text"):
        loaded = Table(offline_db, f"v {column}").load(f'{{"v": [{huge}]}}', "v::text")
        assert loaded == [(f"[{huge}]",)]

    for column, element in [
        ("text[]", "1e100000"),
        ("uuid[]", "550e8400-0000-4000-8000-" + "0" * 12),
    ]:
        literal = {"v": f"{{{repeated(element, 500)}}}"}
        assert Table(offline_db, f"v {column}").load(literal, "cardinality(v)") == [(500,)]
