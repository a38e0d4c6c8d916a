"""Kafka Connect's schema and payload, and Debezium's change events."""

import base64

import pytest

from harness.topic import Record
from loading import Table, both_paths, check_values, feed, refusal

UNAVAILABLE = "__debezium_unavailable_value"


def decimal(**parameters):
    name = "org.apache.kafka.connect.data.Decimal"
    return {"type": "bytes", "name": name, "parameters": parameters}


def named(name, kind="int64", **parameters):
    return {"type": kind, "name": f"io.debezium.{name}", "parameters": parameters}


def with_schema(sent):
    schema, value = sent
    return {
        "schema": {"type": "struct", "fields": [schema | {"field": "v"}]},
        "payload": {"v": value},
    }


def event(op, after=None, before=None):
    return {"before": before, "after": after, "source": {"table": "t"}, "op": op}


def test_a_connect_schema_gives_values_their_meaning(offline_db):
    scaled = named("data.VariableScaleDecimal", "struct")
    micros = named("time.MicroTimestamp")
    cases = [
        ("numeric", (decimal(scale="2"), "B88="), "19.99"),
        ("numeric", (decimal(scale="2"), "+DE="), "-19.99"),
        ("numeric", (decimal(scale="2"), "AIA="), "1.28"),
        ("numeric", (decimal(scale="2"), "AA=="), "0.00"),
        ("numeric", (decimal(scale="4"), "/wA="), "-0.0256"),
        ("numeric", (decimal(scale="-2"), "AQ=="), "100"),
        ("numeric", (decimal(scale="100"), "AQ=="), "0." + "0" * 99 + "1"),
        ("numeric", (decimal(scale="2"), 19.99), "19.99"),
        ("numeric", (decimal(), "B88="), ['field "v"', "scale is unknown"]),
        ("numeric", (decimal(scale="2"), "?"), ['field "v"', "base64"]),
        ("numeric", (scaled, {"scale": 3, "value": "MDk="}), "12.345"),
        ("numeric", ({"type": "string"}, "1234"), "1234"),
        ("jsonb", (scaled, {"scale": 3, "value": "MDk="}), "12.345"),
        ("text", (decimal(scale="2"), "B88="), "19.99"),
        ("numeric[]", ({"type": "array", "items": decimal(scale="1")}, ["AQ=="]), "{0.1}"),
        ("date", (named("time.Date", "int32"), 20454), "2026-01-01"),
        ("timestamp", (micros, 1767225600123456), "2026-01-01 00:00:00.123456"),
        ("timestamptz", (micros, 1767225600123456), "2026-01-01 00:00:00.123456+00"),
        ("timestamp", (micros, 9223372036825200000), "infinity"),
        ("jsonb", (micros, 1767225600123456), '"2026-01-01T00:00:00.123456"'),
        ("time", (named("time.MicroTime"), 3600000001), "01:00:00.000001"),
        ("interval", (named("time.MicroDuration"), 90000000), "00:01:30"),
        ("bit(10)", (named("data.Bits", "bytes", length="10"), "BQE="), "0100000101"),
        ("int", (named("data.Bits", "bytes", length="3"), "BQ=="), "5"),
        ("bytea", ({"type": "bytes"}, "AP8="), "\\x00ff"),
        ("jsonb", (named("data.Json", "string"), '{"a": 1}'), '{"a": 1}'),
        ("jsonb", ({"type": "string"}, "1"), '"1"'),
    ]
    check_values(offline_db, cases, with_schema, envelope="connect")
    assert "schemas.enable" in Table(offline_db, "v int", envelope="connect").refusal({"v": 1})


def test_a_schema_that_changes_between_records_is_followed(db, topic):
    scales = [2, 2, 3, 3, 2, 2]
    values = [with_schema((decimal(scale=str(scale)), "B88=")) for scale in scales]
    values[3] = dict(reversed(values[3].items()))
    topic.produce(values)
    table = Table(db, "kafka_offset bigint, v numeric", topic=topic, envelope="connect", workers=1)
    assert [str(v) for _, v in table.caught_up()] == [str(1999 / 10**scale) for scale in scales]


def test_without_a_schema_only_what_is_certain_loads(offline_db):
    def check(options, *cases):
        for type_name, sent, expected in cases:
            table = Table(
                offline_db, f"id int PRIMARY KEY, v {type_name}", options, envelope="debezium"
            )
            value = event("c", {"id": 1, "v": sent})
            if isinstance(expected, list):
                assert expected[0] in table.refusal(value)
            else:
                assert table.load(value, "v::text") == [(expected,)]

    check(
        {},
        ("date", 20454, "2026-01-01"),
        ("timestamp", 1767225600123456, ['"epoch_unit"']),
        ("numeric", "B88=", ['"decimal_scale"']),
        ("numeric", "1234", ['"decimal_strings"']),
        ("numeric", "19.99", "19.99"),
        ("numeric", {"scale": 3, "value": "MDk="}, "12.345"),
        ("bytea", "AP8=", "\\x00ff"),
        ("jsonb", '{"a": 1}', '{"a": 1}'),
    )
    check({"epoch_unit": "us"}, ("timestamp", 1767225600123456, "2026-01-01 00:00:00.123456"))
    check({"decimal_scale": {"v": 2}}, ("numeric", "B88=", "19.99"))
    check({"decimal_strings": True}, ("numeric", "1234", "1234"))


@both_paths
def test_a_value_that_debezium_left_out_is_kept(db, topic, through_sql):
    columns = """id int PRIMARY KEY, n int, body text NOT NULL, doc jsonb, tags text[],
                 counts int[], ids uuid[], data bytea"""
    full = {
        "body": "x" * 9000,
        "doc": "[1]",
        "tags": ["t"],
        "counts": [1],
        "ids": [],
        "data": "AP8=",
    }
    unsent = {
        "body": UNAVAILABLE,
        "doc": UNAVAILABLE,
        "tags": [UNAVAILABLE],
        "counts": list(UNAVAILABLE.encode()),
        "ids": ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
        "data": base64.b64encode(UNAVAILABLE.encode()).decode(),
    }
    changes = [event("c", {"id": 1, "n": 1} | full), event("u", {"id": 1, "n": 2} | unsent)]
    topic.produce(Record(change, {"id": 1}) for change in changes)
    table = Table(db, columns, topic=topic, envelope="debezium", through_sql=through_sql)
    assert table.caught_up() == [(1, 2, "x" * 9000, [1], ["t"], [1], [], b"\0\xff")]
    assert "REPLICA IDENTITY FULL" in table.refusal(event("u", {"id": 2, "n": 2} | unsent))


def test_a_row_that_rivals_are_updating_is_never_taken_for_missing(db, topic):
    columns = "id int PRIMARY KEY, n int UNIQUE, body text"
    table = Table(db, columns, topic=topic, envelope="debezium", batch_size=1, max_attempts=1)
    table.feed(event("c", {"id": 1, "body": "kept"}))
    topic.produce(event("u", {"id": 1, "n": n, "body": UNAVAILABLE}) for n in range(1000))
    assert table.caught_up("id, body") == [(1, "kept")]


@both_paths
def test_deletes_and_key_changes_leave_one_row(offline_db, through_sql):
    columns = "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text UNIQUE"
    table = Table(offline_db, columns, envelope="debezium", through_sql=through_sql)
    table.feed(event("r", {"id": 1, "body": "a"})).feed(event("c", {"id": 2, "body": "b"}))
    table.feed(event("d", before={"id": 2, "body": None}), key={"id": 2}).feed(None, key={"id": 2})
    table.feed(event("u", {"id": 3, "body": UNAVAILABLE}, before={"id": 1}))
    assert table.rows() == [(3, "a")]
    assert table.feed(event("d"), key={"schema": None, "payload": {"id": 3}}).rows() == []
    assert "not a Debezium change event" in table.refusal({"id": 1})
    assert '"after"' in table.refusal(event("u"))


@both_paths
def test_one_partition_in_order_carries_truncates_and_moved_rows(db, topic, through_sql):
    topic.produce(
        [
            Record(event("c", {"id": 1, "body": "gone"}), {"id": 1}),
            Record(event("t")),
            Record(event("c", {"id": 2, "body": "kept"}), {"id": 2}),
            Record(
                event("d", before={"id": 2}), {"id": 2}, headers=[("__debezium.newkey", '{"id":3}')]
            ),
            Record(None, {"id": 2}),
            Record(event("c", {"id": 3, "body": UNAVAILABLE}), {"id": 3}),
        ]
    )
    settings = {"envelope": "debezium", "ordering": "partition", "through_sql": through_sql}
    options = {"single_partition": True}
    table = Table(db, "id int PRIMARY KEY, body text", options, topic=topic, **settings)
    assert table.caught_up() == [(3, "kept")]
    assert "from partition 1" in table.refusal(event("t"), partition=1)


@pytest.mark.parametrize(("on_error", "state"), [("stop", "failed"), ("dead_letter", "retrying")])
def test_a_truncate_that_cannot_be_ordered_holds_the_stream(db, topic, on_error, state):
    topic.send(event("t"))
    table = Table(db, "id int PRIMARY KEY", topic=topic, envelope="debezium", on_error=on_error)
    status = db.wait_for_status(table.name, state=state)
    assert "truncate event" in status.last_error and status.dead_letters == 0


def test_a_processor_gets_the_row_or_the_event_as_its_type_says(offline_db):
    db = offline_db
    db.execute("""
        CREATE TYPE item AS (id int, body text);
        CREATE TYPE change AS (op text, before item, after item);
        CREATE TABLE seen (n serial, value text)""")
    for type_name in ["item", "change", "jsonb"]:
        db.execute(f"""
            CREATE FUNCTION see_{type_name}(v {type_name}) RETURNS void LANGUAGE sql
            AS 'INSERT INTO seen (value) VALUES (v::text)'""")
        db.create_stream(
            type_name, "t", processor=f"see_{type_name}", envelope="debezium", paused=True
        )
    feed(db, "item", event("c", {"id": 1}))
    feed(db, "item", event("d", before={"id": 1}))
    feed(db, "change", event("d", before={"id": 1}))
    feed(db, "jsonb", {"schema": None, "payload": {"op": "t"}})
    seen = db.column("SELECT value FROM seen ORDER BY n")
    assert seen == ["(1,)", None, '(d,"(1,)",)', '{"op": "t"}']
    assert 'field "after.body"' in refusal(feed, db, "item", event("u", {"body": UNAVAILABLE}))
