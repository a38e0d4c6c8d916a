"""What test/pgtap/load_*.sql cannot show of records' shapes: running streams, and a registry."""

import json

import pytest

from harness.registry import Registry
from harness.topic import Record
from loading import Table, both_paths, refusal
from test_load_exponents import peak_megabytes


@pytest.fixture
def registry(offline_db):
    with Registry() as running:
        running.attach(offline_db)
        yield running


def canal(kind, *ids, old=None):
    rows = [{"id": str(n), "v": kind} for n in ids]
    return {"data": rows, "old": old, "isDdl": kind == "ALTER", "type": kind}


@both_paths
def test_canals_events_apply_in_order_and_its_ddl_is_counted(db, topic, through_sql):
    topic.produce(
        [
            canal("INSERT", *range(3000)),
            canal("ALTER"),
            canal("DELETE", *range(2, 3000)),
            canal("UPDATE", 2, 1, old=[{"id": "1"}, {"id": "0"}]),
        ]
    )
    settings = {"envelope": "canal", "through_sql": through_sql}
    table = Table(db, "id int PRIMARY KEY, v text", topic=topic, **settings)
    assert table.caught_up() == [(1, "UPDATE"), (2, "UPDATE")]
    assert db.status(table.name).filtered == 1


def test_change_events_without_a_key_keep_their_partitions_order(db, topic):
    """The first change fails, and the second must not overtake it."""
    db.execute("CREATE TABLE t (id int PRIMARY KEY, v text CONSTRAINT held CHECK (v <> 'INSERT'))")
    topic.produce([canal("INSERT", 1), canal("UPDATE", 1)])
    db.create_stream("s", topic, target="t", envelope="canal", on_error="hold_key", max_attempts=2)
    db.catch_up("s")
    assert (db.count("t"), db.count("kafkastream.dead_letters")) == (0, 2)

    db.execute("ALTER TABLE t DROP CONSTRAINT held")
    db.call("retry_dead_letters", "s")
    topic.send(canal("INSERT", 2))
    db.catch_up("s")
    assert db.rows("TABLE t ORDER BY id") == [(1, "UPDATE"), (2, "INSERT")]


def test_a_batch_processor_gets_the_rows_between_heartbeats(db, topic):
    db.execute("CREATE TABLE t (id int, at bigint)")
    db.execute(
        """CREATE FUNCTION see(v t[], r kafkastream.kafka_record[]) RETURNS void LANGUAGE sql AS
           'INSERT INTO t SELECT v[i].id, r[i].offset FROM generate_subscripts(v, 1) i'"""
    )
    beat = {"ts_ms": 1}
    topic.produce([beat, {"op": "c", "after": {"id": 7}}, beat, {"op": "d"}, beat])
    db.create_stream("s", topic, processor="see", envelope="debezium")
    db.catch_up("s")
    assert db.rows("TABLE t ORDER BY at") == [(7, 1), (None, 3)]
    assert db.status("s").filtered == 3


def test_a_record_with_one_bad_row_is_set_aside_whole(db, topic):
    topic.produce([[{"n": 1}, {"n": 2}], '{"n": 3}\n{"n": "x"}', '{"n": 4}\n{"n": 5}'])
    table = Table(db, "n int", topic=topic, on_error="dead_letter")
    assert table.caught_up() == [(1,), (2,), (4,), (5,)]
    assert db.column('SELECT "offset" FROM kafkastream.dead_letters') == [1]


def test_a_shared_parse_is_not_changed_by_the_reader_that_unwraps_it(db, topic):
    document = json.dumps({"_id": {"$oid": "a"}, "v": 'quote"d'})
    event = {"op": "c", "after": document}
    topic.produce(Record(event, key=n) for n in range(3))
    columns = "_id text PRIMARY KEY, v text, kafka_value jsonb"
    table = Table(db, columns, topic=topic, envelope="debezium")
    assert table.caught_up() == [("a", 'quote"d', event)]


def test_a_stream_waits_while_a_column_with_a_path_is_renamed(db, topic):
    table = Table(db, "ua text", {"paths": {"ua": ["page", "ua"]}}, topic=topic)
    topic.send({"page": {"ua": "a"}})
    assert table.caught_up() == [("a",)]

    db.execute(f"ALTER TABLE {table} RENAME ua TO agent")
    topic.send({"page": {"ua": "b"}})
    assert 'names "ua"' in db.wait_for_status(table.name, state="retrying").last_error

    db.call("alter_stream", table.name, format_options={"paths": {"agent": ["page", "ua"]}})
    assert table.caught_up() == [("a",), ("b",)]


def test_the_registry_tells_a_json_digit_from_an_avro_integer(offline_db, registry):
    table = Table(offline_db, "id int PRIMARY KEY", mode="upsert", key_format="json")
    as_json = b"\0" + registry.register({}, schemaType="JSON").to_bytes(4, "big")
    as_avro = b"\0" + registry.register("int").to_bytes(4, "big")
    assert table.load({}, key=as_json + b"0") == [(0,)]
    assert "key_format => 'avro'" in table.refusal({}, key=as_avro + b"0")

    offline_db.call("alter_stream", table.name, key_format="avro")
    assert table.load({}, key=as_avro + b"0") == [(24,)]


def test_apicurios_long_id_is_named_for_avro(offline_db, registry):
    table = Table(offline_db, "kafka_value jsonb", format="avro")
    schema_id = registry.register("int")
    assert "Apicurio" in refusal(table.feed, b"\0" + schema_id.to_bytes(8, "big") + b"\2")
    assert table.load(b"\0" + schema_id.to_bytes(4, "big") + b"\2") == [(1,)]


@pytest.mark.sanitized(False)
def test_many_null_fields_with_accented_names_take_bounded_memory(offline_db):
    columns = ", ".join(f"a_{n} int" for n in range(50))
    offline_db.execute(f"CREATE TABLE t (id int, {columns})")
    options = '{"flatten": true}'
    offline_db.create_stream("s", "t", target="t", format_options=options, paused=True)
    record = {"id": 1} | {f"\xe9{n:0>240}": None for n in range(4000)}
    before = peak_megabytes(offline_db)
    assert offline_db.call("feed", "s", json.dumps(record)) == "processed"
    assert peak_megabytes(offline_db) - before < 50
