"""Dedup into a table with 20 million ids stored, against 2 million; and bytes an id."""

from bench.bench import Result, require
from bench.events import SCHEMA, Events

STEP = 2_000_000

# The entries go straight into the store, a table at a time so that its index stays in memory.
# Within a table they go in random hash order, so the indexes end up as a stream leaves them.
PRELOAD = """
INSERT INTO kafkastream_internal.dedup
SELECT hash, seen + interval '30 days', seen, -1, store, -1, id
FROM (SELECT n, id, store, kafkastream_internal.hash_bound(id, false) | (store & 255) AS hash,
             now() - interval '1 day' + n / 1000 * interval '1 ms' AS seen
      FROM (SELECT n, s.id AS store, convert_to(md5(n::text)::uuid::text, 'UTF8') AS id
            FROM generate_series({low}, {high}) n, kafkastream_internal.dedup_store s
            OFFSET 0) ids OFFSET 0) entries
ORDER BY hash >> 59, n
"""

SIZES = """
SELECT sum(pg_table_size(relid)) AS tables, sum(pg_indexes_size(relid)) AS indexes
FROM pg_partition_tree('kafkastream_internal.dedup')
"""


def preload(bench, count):
    """A database whose store `bench` holds this many ids, and what they take on disk."""
    with bench.server.create_database(broker=bench.broker) as db:
        db.execute(SCHEMA + "SET work_mem = '512MB'; SET jit = off")
        db.call("put_if_absent", "bench", "first")
        for low in range(1, count, STEP):
            db.execute(PRELOAD.format(low=low, high=min(low + STEP, count) - 1))
        db.execute("VACUUM ANALYZE kafkastream_internal.dedup")
        known = "SELECT kafkastream.put_if_absent('bench', md5('1')::uuid::text)"
        require(db.value(known), False, "answer for a preloaded id")
        tables, indexes = (size / count for size in db.row(SIZES))
    figures = f"{tables + indexes:.0f} ({tables:.0f} in tables, {indexes:.0f} in indexes)"
    return db.dbname, Result(f"bytes an id of 36 characters, with {count:,} stored", figures)


def side(events, template):
    server = events.bench.server

    def rate():
        with server.connect() as admin:
            admin.execute(f"CREATE DATABASE loaded TEMPLATE {template} STRATEGY file_copy")
        result = events.table_rate(server.connect("loaded"))
        server.drop_database("loaded")
        return result

    return rate


def run(bench):
    events = Events(bench, bench.scaled(500_000))
    sides = []
    for count in (20_000_000, 2_000_000):
        template, size = preload(bench, bench.scaled(count))
        sides.append(side(events, template))
        yield size
    yield bench.compare(
        "dedup with 20 million ids stored, against 2 million", *sides, must=0.6, aim=0.8
    )
