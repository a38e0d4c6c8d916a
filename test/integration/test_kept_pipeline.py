"""A worker keeps what it has prepared from batch to batch, and its stages share each parse."""

import json

import pytest

from harness.topic import Record

SCHEMA = """
CREATE TYPE item AS (id int, name text);
CREATE TABLE items (id int PRIMARY KEY, name text, kafka_value jsonb);
CREATE TABLE seen (id int, name text, whole jsonb);
CREATE FUNCTION id_of(v jsonb) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT v->>'id' $$;
CREATE FUNCTION see(i item, kafka_value jsonb) RETURNS void LANGUAGE sql AS
    'INSERT INTO seen VALUES (i.id, i.name, kafka_value)';
"""
STAGES = {"processor": "see", "target": "items", "mode": "upsert", "workers": 1}


@pytest.mark.parametrize("statements", [False, True], ids=["direct", "statements"])
def test_ddl_between_batches_takes_effect_in_the_same_worker(db, topic, statements):
    def send(**fields):
        topic.send(fields)
        db.catch_up("s")

    db.execute(SCHEMA)
    if statements:
        db.execute("CREATE RULE never AS ON DELETE TO items DO INSTEAD NOTHING")
    db.create_stream("s", topic, dedup_by="id_of(value)", order_by="id_of(value)", **STAGES)
    send(id=1, name="a", size=1)
    send(id=2, name="b", size=2)
    worker = db.pids("worker")

    db.execute("ALTER TABLE items DROP name, ADD size bigint")
    send(id=3, name="c", size=3)
    assert db.rows("SELECT id, size FROM items ORDER BY id") == [(1, None), (2, None), (3, 3)]

    db.execute("ALTER TYPE item DROP ATTRIBUTE name, ADD ATTRIBUTE size int")
    db.execute("""CREATE OR REPLACE FUNCTION see(i item, kafka_value jsonb) RETURNS void
                  LANGUAGE sql AS 'INSERT INTO seen VALUES (i.id, i.size * 2, kafka_value)'""")
    send(id=4, name="d", size=4)
    assert db.value("SELECT name FROM seen WHERE id = 4") == "8"

    db.execute("""CREATE OR REPLACE FUNCTION id_of(v jsonb) RETURNS text IMMUTABLE LANGUAGE sql
                  AS $$ SELECT v->>'size' $$""")
    send(id=5, size=1)
    assert (db.count("items"), db.status("s").duplicates) == (4, 1)
    assert db.pids("worker") == worker


def test_a_processor_that_alters_the_target_is_seen_within_its_batch(db, topic):
    db.execute("""
        CREATE TABLE items (id int, name text);
        CREATE FUNCTION widen(v jsonb) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            IF v ? 'size' THEN ALTER TABLE items DROP IF EXISTS name, ADD IF NOT EXISTS size int;
            END IF;
        END $$""")
    db.create_stream("s", topic, processor="widen", target="items", workers=1)
    for value in ({"id": 1, "name": "a"}, {"id": 2, "name": "b"}, {"id": 3, "size": 30}):
        topic.send(value)
        db.catch_up("s")
    assert db.rows("SELECT * FROM items ORDER BY id") == [(1, None), (2, None), (3, 30)]


def connect(payload):
    fields = [{"field": "id", "type": "int32"}, {"field": "name", "type": "string"}]
    return {"schema": {"type": "struct", "fields": fields}, "payload": payload}


@pytest.mark.parametrize(
    ("envelope", "write"),
    [
        ("none", json.dumps),
        ("none", lambda value: json.dumps(value).encode("utf-16")),
        ("connect", lambda value: json.dumps(connect(value))),
    ],
    ids=["escapes", "utf-16", "connect"],
)
def test_every_stage_reads_each_record_of_a_batch_alike(db, topic, envelope, write):
    """These texts are all copied while they are parsed, and the copies must last for the batch."""
    values = [{"id": n, "name": f'"é"\n{n}' * (1 + n % 7)} for n in range(3000)]
    topic.produce(Record(write(value)) for value in values + values[:100])
    db.execute(SCHEMA)
    db.create_stream("s", topic, envelope=envelope, dedup_by="value->>'name'", **STAGES)
    db.catch_up("s")

    expected = [(value["id"], value["name"], value) for value in values]
    assert db.rows("SELECT * FROM items ORDER BY id") == expected
    assert db.rows("SELECT * FROM seen ORDER BY id") == expected


def test_a_batch_whose_parsed_values_outgrow_the_cache_is_still_read_whole(db, topic):
    """Each record parses to 1.6 MB, and the cache keeps 16 MB."""
    zeros = ",".join("0" * 50_000)
    topic.produce(Record(f'{{"id": {n}, "zeros": [{zeros}], "name": "n{n}"}}') for n in range(200))
    db.execute("""
        CREATE TABLE items (id int, name text);
        CREATE TABLE batches (size int);
        CREATE FUNCTION measure(batch items[]) RETURNS void LANGUAGE sql AS
            'INSERT INTO batches SELECT cardinality(batch)'""")
    db.create_stream("s", topic, processor="measure", target="items", workers=1)
    db.catch_up("s")
    assert db.rows("SELECT * FROM items ORDER BY id") == [(n, f"n{n}") for n in range(200)]
    assert db.value("SELECT max(size) FROM batches") > 10
