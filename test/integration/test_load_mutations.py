"""Damaged records through the conversions, which call PostgreSQL and so are beyond libFuzzer."""

import json
import random
import re

import pytest

from loading import Table

COLUMNS = """id int PRIMARY KEY, n numeric(12, 2), f float8, at timestamptz, day date, clock time,
             span interval, u uuid, b bytea, bits varbit, doc jsonb, raw json, list numeric[],
             p point, note varchar(9)"""
ROW = {
    "id": 1,
    "n": "-1234.50",
    "f": 1.5e3,
    "at": "2026-01-01T00:00:00.123456789+01:00",
    "day": "3 April 2026",
    "clock": "1:30 PM",
    "span": "PT1H",
    "u": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "b": "\\x00ff",
    "bits": "101",
    "doc": {"é": [1e-3, None]},
    "raw": ["\n"],
    "list": [[{"scale": 3, "value": "MDk="}], [2]],
    "p": {"x": 1, "y": 2},
    "note": "é😀",
}
LOGICAL = {
    "n": ("bytes", "org.apache.kafka.connect.data.Decimal", "+DE="),
    "at": ("int64", "io.debezium.time.MicroTimestamp", 1767225600123456),
    "day": ("int32", "io.debezium.time.Date", 20454),
    "clock": ("int64", "io.debezium.time.NanoTime", 1000),
    "span": ("int64", "io.debezium.time.MicroDuration", -5),
    "bits": ("bytes", "io.debezium.data.Bits", "BQE="),
    "doc": ("string", "io.debezium.data.Json", '{"a": 1}'),
}
FIELDS = [
    {"field": field, "type": kind, "name": name, "parameters": {"scale": "2", "length": "9"}}
    for field, (kind, name, _) in LOGICAL.items()
]
EVENT = {
    "schema": {"fields": [{"field": "after", "fields": FIELDS}]},
    "payload": {
        "op": "u",
        "before": {"id": 2},
        "after": ROW | {field: value for field, (_, _, value) in LOGICAL.items()},
    },
}
CANAL = {
    "type": "UPDATE",
    "isDdl": False,
    "sqlType": {"id": 4, "b": 2004},
    "data": [{"id": "1", "n": "5"}, {"id": "1", "b": "\0ÿ", "doc": "[1]"}],
    "old": [{"id": "2"}, {"b": "é"}],
}
DOCUMENT = {
    "_id": {"$numberInt": "1"},
    "at": {"$date": {"$numberLong": "-5"}},
    "b": {"$binary": {"base64": "AP8=", "subType": "00"}},
    "doc": [{"$oid": "65f0"}, {"$numberDecimal": "1E+3"}, {"$undefined": True}],
}
MONGODB = {"op": "u", "before": json.dumps({"_id": 2}), "after": json.dumps(DOCUMENT)}
NESTED = {"id": 1, "rows": [{"n": 1, "Inner": '{"f": [0, 2]}', "doc": "[1]", "note": ""}]}
NESTED_OPTIONS = {
    "rows": ["rows"],
    "paths": {"id": ["$event", "id"], "f": ["inner", "f", 1]},
    "flatten": True,
    "parse_json": True,
    "null": "",
    "unknown_fields": "strict",
}
CSV = 'ID;n;at;day;span;doc;list\r\n1;"-1.234,5";1767225600.5;03.04.26;90;"{""a"":1}";[1]\r\n'
CSV_OPTIONS = {
    "header": True,
    "delimiter": ";",
    "decimal_separator": ",",
    "thousands_separator": ".",
    "date_order": "DMY",
    "epoch_unit": "s",
    "timezone": "Europe/Paris",
}

ODD_TOKENS = [
    *(
        "",
        "null",
        "true",
        "[]",
        "{}",
        "[[]]",
        "[null]",
        '""',
        '" "',
        '"\\u0000"',
        '"-"',
        '"."',
        "-0",
    ),
    *(
        "9223372036854775807",
        "-9223372036854775808",
        "1e400",
        "1e-400",
        "0.5",
        '"16383"',
        '"-16383"',
    ),
    *('"AA=="', '"gA=="', '"infinity"', '"0001-01-01 BC"', '"294276-12-31 23:59:59-15"', "9" * 70),
]
TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[-+.\w]+')

OUTCOMES = """
CREATE FUNCTION outcome(stream text, value bytea) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM kafkastream.feed(stream, value);
    RAISE SQLSTATE 'LOADS';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$
"""


def mutate(rng, data):
    for _ in range(rng.choice([1, 1, 2, 4])):
        tokens = list(TOKEN.finditer(data))
        if tokens and rng.random() < 0.7:
            start, end = rng.choice(tokens).span()
            new = rng.choice([rng.choice(ODD_TOKENS).encode(), rng.choice(tokens)[0]])
        else:
            start = rng.randrange(len(data) + 1)
            end = start + rng.randrange(3)
            new = rng.choice([b"", rng.randbytes(1), rng.choice("0159-+.:/ ,T").encode()])
        data = data[:start] + new + data[end:]
    return data


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("sample", "settings"),
    [
        (json.dumps(ROW).encode(), {}),
        (json.dumps(EVENT).encode(), {"envelope": "debezium"}),
        (json.dumps(CANAL).encode(), {"envelope": "canal", "ordering": "partition"}),
        (json.dumps(MONGODB).encode(), {"envelope": "debezium"}),
        (json.dumps(NESTED).encode(), {"options": NESTED_OPTIONS}),
        (CSV.encode(), {"format": "csv", "options": CSV_OPTIONS}),
        (CSV.encode("utf-16"), {"format": "csv", "options": CSV_OPTIONS}),
    ],
    ids=["json", "debezium", "canal", "mongodb", "nested", "csv", "utf-16"],
)
def test_a_damaged_record_loads_or_is_a_bad_record(offline_db, sample, settings, count):
    table = Table(offline_db, COLUMNS, **settings)
    assert len(table.load(sample, "id")) == 1

    offline_db.execute(OUTCOMES)
    rng = random.Random(count)
    for _ in range(count // 1000):
        values = [mutate(rng, sample) for _ in range(1000)]
        query = "SELECT outcome(%s, v), min(v::text) FROM unnest(%s::bytea[]) v GROUP BY 1"
        outcomes = dict(offline_db.rows(query, table.name, values))

        # Any other class would hold the stream for ever, or be a bug of ours.
        assert {k: v for k, v in outcomes.items() if not re.match("LOADS|22|23|54", k)} == {}
        assert len(outcomes) > 2
