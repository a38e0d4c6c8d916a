"""What an Avro schema says about one value, in a key or from a connector."""

import pytest

from harness.registry import Registry
from loading import Table


@pytest.fixture
def registry(offline_db):
    with Registry() as running:
        running.attach(offline_db)
        yield running


def framed(registry, schema, payload):
    return b"\0" + registry.register(schema).to_bytes(4) + payload


def row_writer(registry, kind):
    schema = {"type": "record", "name": "row", "fields": [{"name": "v", "type": kind}]}
    return registry.writer(schema)


@pytest.mark.parametrize(
    ("logical", "payload", "expected"),
    [
        ({"logicalType": "decimal", "precision": 9}, (517).to_bytes(2), "517"),
        ({"logicalType": "decimal", "precision": 9}, (300000).to_bytes(3), "300000"),
        ({"logicalType": "decimal", "precision": 9, "scale": 2}, b"\xf8\x31", "-19.99"),
        ({"logicalType": "big-decimal"}, b"\4\x07\xcf\4", "19.99"),
        ({"connect.name": "io.debezium.data.Bits"}, b"\2\1\0", "258"),
    ],
)
def test_a_key_of_bytes_has_no_length_whatever_its_logical_type(
    offline_db, registry, logical, payload, expected
):
    settings = {"mode": "upsert", "key_format": "avro"}
    table = Table(offline_db, "id numeric PRIMARY KEY, v int", **settings)
    key = framed(registry, {"type": "bytes"} | logical, payload)
    assert table.feed({"v": 1}, key=key).rows("id::text") == [(expected,)]
    assert table.feed(None, key=key).rows() == []


def test_a_schemas_annotations_give_values_their_meaning(offline_db, registry):
    def debezium(name, kind="string"):
        return {"type": kind, "connect.name": f"io.debezium.{name}"}

    for kind, value, type_name, expected in [
        (debezium("data.Json"), '{"a":1}', "jsonb", '{"a": 1}'),
        ({"type": "string", "logicalType": "json"}, '{"a":1}', "jsonb", '{"a": 1}'),
        ({"type": "string", "sqlType": "JSON"}, '{"a":1}', "jsonb", '{"a": 1}'),
        ("string", "1", "jsonb", '"1"'),
        (debezium("data.EnumSet"), "a,b", "text[]", "{a,b}"),
        (debezium("time.IsoTimestamp"), "2026-03-04T09:30:15Z", "timestamp", "2026-03-04 09:30:15"),
        (debezium("time.MicroTime", "long"), 90_000_000_000, "text", "25:00:00"),
        (debezium("time.Year", "int"), 2026, "int", "2026"),
    ]:
        options = {"timezone": "Europe/Paris"}
        table = Table(offline_db, f"v {type_name}", options, format="avro")
        sent = row_writer(registry, ["null", kind])({"v": value})
        assert table.load(sent, "v::text") == [(expected,)], kind

    year = row_writer(registry, debezium("time.Year", "int"))({"v": 2026})
    assert "it is a year" in Table(offline_db, "v date", format="avro").refusal(year)


def test_a_decimal_counts_time_by_the_stated_unit(offline_db, registry):
    write = row_writer(registry, {"type": "bytes", "logicalType": "decimal", "precision": 19})
    sent = write({"v": (90_000).to_bytes(3)})
    for type_name, expected in [("interval", "00:01:30"), ("timestamp", "1970-01-01 00:01:30")]:
        assert '"epoch_unit"' in Table(offline_db, f"v {type_name}", format="avro").refusal(sent)
        table = Table(offline_db, f"v {type_name}", {"epoch_unit": "ms"}, format="avro")
        assert table.load(sent, "v::text") == [(expected,)]
