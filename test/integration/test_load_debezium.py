"""A real Debezium captures a table, and the mirror equals the source."""

import pytest

from harness import connect
from harness.wait import wait_until

TYPES = """
CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('calm', 'tense');
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
"""

# Each column's type, and its value in row n. What `big` makes is too random to compress.
COLUMNS = {
    "small": ("smallint", "-n"),
    "large": ("bigint", "n * 1e15"),
    "flag": ("boolean", "n % 2 = 0"),
    "single": ("real", "n / 7.0"),
    "double": ("float8", "CASE n % 9 WHEN 0 THEN 'NaN' WHEN 1 THEN '-Infinity' ELSE n / 7.0 END"),
    "price": ("numeric(12, 2)", "(n - 20) * 1.28"),
    "exact": ("numeric", "trim_scale((n - 20) / 7.0)"),  # Debezium drops trailing zeros
    "cash": ("money", "n * 1.25"),
    "name": ("varchar(20)", "'é\"\\' || n"),
    "code": ("char(5)", "n"),
    "day": ("date", "date '1969-12-20' + n"),
    "end_day": ("date", "CASE n % 2 WHEN 0 THEN 'infinity' ELSE '-infinity' END"),
    "clock": ("time", "time '23:59' + n * interval '1.000001 s'"),
    "zoned_clock": ("timetz", "'12:00:01.5+00'"),
    "local": ("timestamp", "CASE n % 9 WHEN 0 THEN 'infinity' ELSE localtimestamp END"),
    "local_ms": ("timestamp(3)", "localtimestamp - n * interval '5 years'"),
    "instant": ("timestamptz", "CASE n % 9 WHEN 0 THEN '-infinity' ELSE clock_timestamp() END"),
    "span": ("interval", "n * interval '1 mon -2 days 3.5 s'"),
    "uid": ("uuid", "gen_random_uuid()"),
    "address": ("inet", "inet '10.0.0.1' + n"),
    "feeling": ("mood", "'tense'"),
    "amount": ("positive", "n"),
    "one_bit": ("bit(1)", "n::bit(1)"),
    "bits": ("bit(10)", "n::bit(10)"),
    "place": ("point", "point(n, 0.5)"),
    "period": ("tstzrange", "tstzrange(now(), NULL)"),
    "prices": ("numeric(6, 2)[]", "ARRAY[n, -0.5]"),
    "days": ("date[]", "ARRAY[date '2026-01-01' + n]"),
    "body": ("text NOT NULL", "big(n)"),
    "data": ("bytea", "decode(big(n), 'hex')"),
    "doc": ("jsonb", "jsonb_build_object('big', big(n), 'n', n / 4.0)"),
    "written": ("json", "json_build_array(big(n))"),
    "markup": ("xml", "xmlelement(name a, big(n))"),
    "pairs": ("hstore", "hstore('big', big(n))"),
    "words": ("text[]", "ARRAY[big(n), NULL]"),
    "counts": ("int[]", "ARRAY(SELECT hashint4(n * i) FROM generate_series(1, 2000) i)"),
    "longs": ("bigint[]", "ARRAY(SELECT hashint4(n * i) FROM generate_series(1, 2000) i)"),
    "docs": ("jsonb[]", "ARRAY[to_jsonb(big(n))]"),
    "blobs": ("bytea[]", "ARRAY[decode(big(n), 'hex')]"),
    "dates": (
        "date[]",
        "ARRAY(SELECT current_date + hashint4(i) % 9999 FROM generate_series(1, 2000) i)",
    ),
    "ids": ("uuid[]", "ARRAY(SELECT md5(n || '.' || i)::uuid FROM generate_series(1, 500) i)"),
}
TABLE = (
    "CREATE TABLE {} (id int PRIMARY KEY, "
    + ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
    + ")"
)
VALUES = ", ".join(
    f"({value})::{kind.removesuffix(' NOT NULL')}" for kind, value in COLUMNS.values()
)
BIG = """CREATE FUNCTION big(n int) RETURNS text LANGUAGE sql
         AS $$ SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 400) i $$"""


def insert(table, first, last):
    return f"INSERT INTO {table} SELECT n, {VALUES} FROM generate_series({first}, {last}) n"


def change(source, table, *, truncate):
    if truncate:
        source.execute(f"TRUNCATE {table}; {insert(table, 5, 10)}")
    for statement in [
        insert(table, 11, 60),
        f"INSERT INTO {table} (id, body) VALUES (61, '')",
        f"UPDATE {table} SET small = small + 1",
        f"UPDATE {table} SET body = big(-id), doc = NULL WHERE id % 5 = 0",
        f"DELETE FROM {table} WHERE id % 7 = 0",
        f"UPDATE {table} SET id = id + 100 WHERE id % 3 = 0",
        f"UPDATE {table} SET flag = NOT flag WHERE id > 130",
        f"UPDATE {table} SET id = id - 100 WHERE id > 150",
        insert(table, 14, 14),
    ]:
        source.execute(statement)


def contents(db, table):
    """Each value that the table holds, by row and column."""
    cells = ", ".join(f"('{name}', {name}::text)" for name in COLUMNS)
    shortened = "CASE WHEN length(v) > 99 THEN md5(v) ELSE v END"
    rows = db.rows(f"SELECT id, c, {shortened} FROM {table}, LATERAL (VALUES {cells}) cell (c, v)")
    return {(key, column): value for key, column, value in rows}


@pytest.mark.slow
def test_the_mirror_equals_the_source(db, broker, make_topic, make_postgres):
    source = make_postgres(connect.SOURCE_SETTINGS).create_database(extension=False)
    source.execute(TYPES + BIG)
    db.execute(TYPES)

    # With the whole old row in the log, keys run in parallel; without it, order does the work.
    in_order = {"ordering": "partition", "format_options": {"single_partition": True}}
    tables = {"whole": (3, {}), "keyed": (1, in_order)}
    for table, (partitions, settings) in tables.items():
        source.execute(f"{TABLE.format(table)}; {insert(table, 1, 10)}")
        db.execute(TABLE.format(table))
        topic = make_topic(f"shop.public.{table}", partitions=partitions)
        db.create_stream(table, topic, target=table, envelope="debezium", **settings)
    source.execute("ALTER TABLE whole REPLICA IDENTITY FULL")

    properties = {"skipped.operations": "none", "interval.handling.mode": "string"}
    with connect.capturing(source, broker, {"shop": properties}):
        for table in tables:
            change(source, table, truncate=table == "keyed")
        for table in tables:
            source.execute(insert(table, 999, 999))

        # The connector sends in order, so all else is in the topics once the last row is.
        def finished():
            db.catch_up("whole")
            db.catch_up("keyed")
            return all(db.count(f"{table} WHERE id = 999") for table in tables)

        wait_until(finished, "the last rows")
        for table in tables:
            db.catch_up(table)
            assert contents(db, table) == contents(source, table)
