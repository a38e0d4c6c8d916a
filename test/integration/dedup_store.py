"""Fills a dedup store, and looks at its entries, packs and summary."""

import itertools

import pytest

from harness.topic import Record
from harness.wait import wait_until

ENTRIES = "kafkastream_internal.dedup"
SUMMARY = "kafkastream_internal.dedup_summary"

# For each shard, the first segment that is not closed.
FIRST_OPEN = f"""
SELECT coalesce(max(end_segment), 0)
FROM generate_series(0, 15) shard LEFT JOIN {SUMMARY} ON key >> 59 = shard
GROUP BY shard ORDER BY shard"""

LAST_USED = f"""
SELECT coalesce(max(segment), 0)
FROM generate_series(0, 15) shard LEFT JOIN {ENTRIES} ON hash >> 59 = shard
GROUP BY shard ORDER BY shard"""

MARKS = f"SELECT sum(count) FROM {SUMMARY}"

# Two ids with one hash.
TWINS = ("twin 260395", "twin 2335576")


def put(db, ids, store="s"):
    """Those of the ids that were new."""
    query = "SELECT id FROM unnest(%s::text[]) id WHERE kafkastream.put_if_absent(%s, id)"
    return db.column(query, list(ids), store)


def named(prefix, count):
    return [f"{prefix} {n}" for n in range(count)]


def keep_new(db, name, topic, **settings):
    db.execute(f"CREATE TABLE {name} (id text)")
    db.create_stream(name, topic, target=name, dedup_by="value->>'id'", **settings)


def pages_touched(db, query):
    plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def held(db, store="s"):
    query = "SELECT id_text FROM kafkastream.dedup_state WHERE store = %s"
    return sorted(db.column(query, store))


def is_packed(db, id_):
    query = f"""
        SELECT kind = 'p' FROM {ENTRIES} d,
             kafkastream_internal.dedup_entries(kind, segment, hash, d.id, ordinal, "offset") e
        WHERE e.id = %s"""
    return db.value(query, id_.encode())


@pytest.fixture
def close_segments(db, make_topic):
    """Fills another store until each shard has closed its open segments, `times` over."""
    topic, numbers = make_topic(), itertools.count()
    keep_new(db, "filler", topic, batch_size=500)

    def close(times=1):
        for _ in range(times):
            last = list(map(max, db.column(LAST_USED), db.column(FIRST_OPEN)))

            def fill(last=last):
                topic.produce({"id": f"filler {next(numbers)}"} for _ in range(5000))
                db.catch_up("filler")
                return all(map(int.__gt__, db.column(FIRST_OPEN), last))

            wait_until(fill, "the segments to be closed", timeout=120)

    return close


@pytest.fixture
def stream(db, broker, make_topic):
    """stream(ids) gives the stream `s` these ids at once, so that it packs most of them."""
    topic = make_topic(partitions=2)
    keep_new(db, "s", topic, workers=1, batch_size=10_000)
    producer = broker.transactional_producer()

    def send(ids, wait=True):
        producer.begin_transaction()
        records = (Record({"id": id_}, partition=n % 2) for n, id_ in enumerate(ids))
        topic.produce(records, producer=producer)
        producer.commit_transaction(60)
        if wait:
            db.catch_up("s")

    send.topic = topic
    return send


@pytest.fixture
def packed(db, stream):
    """Ids of the store `s` that are in one pack, among 8,000 others."""
    stream(named("id", 8000))
    return db.column(f"""
        SELECT convert_from(e.id, 'UTF8')
        FROM (SELECT * FROM {ENTRIES} WHERE kind = 'p' ORDER BY length(id) DESC LIMIT 1) d,
             kafkastream_internal.dedup_entries(kind, segment, hash, d.id, ordinal, "offset") e""")
