"""Bytes that cannot be decoded get one attempt, and many of them share a transaction."""

import pytest

from harness.group import Group
from harness.registry import Registry
from harness.topic import Record

SCHEMA = """
CREATE TABLE seen (n int);
CREATE FUNCTION take(v seen) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (v.n)';
CREATE FUNCTION take_all(v seen[]) RETURNS void LANGUAGE sql AS
    'INSERT INTO seen SELECT * FROM unnest(v)';
"""

# A second attempt would outlast any test.
PATIENT = {"max_attempts": 5, "retry_delay": "1 min"}

READERS = {
    "target": {"target": "seen"},
    "processor": {"processor": "take"},
    "batch processor": {"processor": "take_all"},
    "order_by": {"target": "seen", "order_by": "(value->>'n')::int * 0"},
    "dedup_by": {"target": "seen", "dedup_by": "value->>'n'"},
}
each_reader = pytest.mark.parametrize("reader", READERS.values(), ids=READERS)


def run(db, topic, values, **settings):
    db.execute(SCHEMA)
    topic.produce(Record(value, "k") for value in values)
    db.create_stream("s", topic, **{"on_error": "dead_letter"} | PATIENT | settings)
    db.catch_up("s", "30 s")


def seen(db):
    return db.column("SELECT n FROM seen ORDER BY n")


def offsets(db):
    return db.column('SELECT "offset" FROM kafkastream.dead_letters ORDER BY 1')


def transactions(db):
    return db.value("SELECT count(DISTINCT xmin::text) FROM kafkastream_internal.dead_letter")


@each_reader
def test_a_run_of_undecodable_records_is_set_aside_in_few_transactions(db, topic, reader):
    run(db, topic, [{"n": 0}, *[b"{broken"] * 3000, {"n": 1}], **reader)
    assert (seen(db), offsets(db)) == ([0, 1], list(range(1, 3001)))
    assert transactions(db) < 300
    kinds = db.rows("SELECT DISTINCT attempts, held, error_sqlstate FROM kafkastream.dead_letters")
    assert kinds == [(1, False, "22P02")]
    status = db.wait_for_status("s", state="running", error_sqlstate="22P02")
    assert (status.processed, status.retries) == (2, 0)


@each_reader
def test_each_undecodable_record_among_good_ones_keeps_its_own_error(db, topic, reader):
    values = [{"n": f"word {n}" if n % 3 else n} for n in range(900)]
    run(db, topic, values, **reader)
    assert seen(db) == list(range(0, 900, 3))
    assert offsets(db) == [n for n in range(900) if n % 3]
    assert db.count("""kafkastream.dead_letters WHERE error !~ ('word ' || "offset" || '"')""") == 0
    assert transactions(db) < 150


def in_connect_envelope(n, field="n"):
    schema = {"type": "struct", "fields": [{"field": field, "type": "int32"}]}
    return {"schema": schema, "payload": {"n": n}}


@pytest.mark.parametrize(
    ("settings", "good", "bad"),
    [
        (
            {"format": "csv", "format_options": {"header": True}},
            lambda n: b"n\n%d" % n,
            [b'n\n"open', b"n\n1000\nword", b"n\n1,2"],
        ),
        (
            {"envelope": "connect"},
            in_connect_envelope,
            [in_connect_envelope(0, field=None), {"n": 0}, in_connect_envelope("word")],
        ),
        (
            {"envelope": "debezium", "mode": "upsert"},
            lambda n: {"op": "c", "after": {"n": n}},
            [{"op": "?"}, {"op": "c", "after": {"n": "word"}}, b"{"],
        ),
        (
            {"order_by": "number_in(value)", "dedup_by": "number_in(value)"},
            lambda n: {"n": n},
            [{"n": "word"}, {"n": 2**40}, b"{"],
        ),
    ],
    ids=["csv", "connect", "debezium", "function"],
)
def test_an_undecodable_record_does_not_spoil_the_next(db, topic, settings, good, bad):
    db.execute("""
        CREATE TABLE keyed (n int PRIMARY KEY);
        CREATE FUNCTION number_in(v jsonb) RETURNS int IMMUTABLE LANGUAGE sql AS
            $$SELECT 1; SELECT (v->>'n')::int$$""")
    values = [value for n in range(150) for value in (bad[n % 3], good(n))]
    run(db, topic, values, target="keyed", **settings)
    assert db.column("SELECT n FROM keyed ORDER BY n") == list(range(150))
    assert offsets(db) == list(range(0, 300, 2))


@pytest.mark.parametrize("reader", ["target", "processor", "order_by"])
def test_an_undecodable_record_stops_the_stream_at_its_first_attempt(db, topic, reader):
    db.execute(SCHEMA)
    topic.produce(Record(value, "k") for value in [{"n": 0}, b"{broken", {"n": 2}])
    db.create_stream("s", topic, **PATIENT | READERS[reader])
    status = db.wait_for_status("s", state="failed")
    assert (status.error_offset, status.retries) == (1, 0)
    db.call("skip_record", "s")
    db.catch_up("s")
    assert (seen(db), offsets(db)) == ([0, 2], [1])


def test_an_undecodable_record_holds_its_key_at_its_first_attempt(db, topic):
    run(db, topic, [{"n": 0}, *[b"{broken"] * 3000], target="seen", on_error="hold_key")
    letters = db.rows('SELECT "offset", attempts FROM kafkastream.dead_letters ORDER BY id')
    assert letters == [(n, int(n == 1)) for n in range(1, 3001)]
    assert transactions(db) < 300


def test_an_undecodable_duplicate_is_dropped_as_a_duplicate(db, topic):
    ids_and_numbers = [("old", 0), *[(f"x{n}", n) for n in range(1, 100)]]
    ids_and_numbers += [("a", "bad"), ("old", "bad"), ("old", "bad"), ("a", "bad")]
    ids_and_numbers += [("a", 100), ("a", "bad")]
    values = [{"id": each, "n": n} for each, n in ids_and_numbers]
    run(db, topic, values, target="seen", dedup_by="value->>'id'")
    assert (seen(db), offsets(db)) == (list(range(101)), [100, 103])
    assert db.status("s").duplicates == 3
    assert db.call("feed", "s", '{"id": "old", "n": 1}') == "duplicate"


def test_an_unknown_schema_id_is_retried_among_undecodable_records(db, topic):
    with Registry() as registry:
        registry.attach(db)
        values = [b"no Avro"] * 50 + [b"\0\0\0\0\x63\2"] + [b"no Avro"] * 50
        run(db, topic, values, target="seen", format="avro", retry_delay="1 ms")
    attempts = db.column('SELECT attempts FROM kafkastream.dead_letters ORDER BY "offset"')
    assert attempts == [1] * 50 + [5] + [1] * 50


def test_a_processors_own_decoding_error_is_retried(db, topic):
    db.execute("""CREATE FUNCTION cast_it(v jsonb) RETURNS void LANGUAGE plpgsql AS
                  $$BEGIN PERFORM (v->>'n')::int; END$$""")
    run(db, topic, [b"{", {"n": "word"}, b"{"], processor="cast_it", retry_delay="1 ms")
    letters = db.rows("SELECT error_sqlstate, attempts FROM kafkastream.dead_letters ORDER BY id")
    assert letters == [("22P02", 1), ("22P02", 5), ("22P02", 1)]


def test_records_that_are_set_aside_together_move_with_their_partition(postgres, make_topic):
    settings = {"processor": "take", "dedup_by": "value->>'n'", "on_error": "dead_letter"}
    group = Group(make_topic(partitions=1), SCHEMA, **settings | PATIENT)
    group.topic.produce(Record({"n": f"word {n}" if n else 0}, "k") for n in range(200))
    first = group.add(postgres)
    group.settle()
    group.drop(first)
    second = group.add(postgres)
    group.settle()
    assert offsets(second) == list(range(1, 200))
