"""Tables as they really are, on the direct path and on the one through SQL."""

import random
import threading

import pytest

from harness.topic import Record
from harness.wait import wait_until
from loading import Table, both_paths, feed, refusal


@both_paths
def test_a_missing_field_gives_the_default_and_a_null_gives_null(offline_db, through_sql):
    offline_db.execute("CREATE DOMAIN label AS text NOT NULL DEFAULT 'none'")
    columns = """id int GENERATED ALWAYS AS IDENTITY, gone int, qty int DEFAULT 5, tag label,
                 twice int GENERATED ALWAYS AS (qty * 2) STORED"""
    table = Table(offline_db, columns, through_sql=through_sql)
    offline_db.execute(f"ALTER TABLE {table} DROP gone")
    table.feed({"qty": None}).feed({}).feed({"id": 9, "qty": 1, "twice": 0, "tag": "x"})
    assert table.rows() == [(1, None, "none", None), (2, 5, "none", 10), (9, 1, "x", 2)]
    assert 'field "tag"' in table.refusal({"tag": None})


@both_paths
def test_constraints_hold(offline_db, through_sql):
    offline_db.execute("CREATE DOMAIN needed AS int NOT NULL")
    columns = "id int PRIMARY KEY, a int NOT NULL CHECK (a > 0), b needed, r int4range"
    table = Table(offline_db, f"{columns}, EXCLUDE USING gist (r WITH &&)", through_sql=through_sql)
    good = {"id": 1, "a": 1, "b": 1, "r": "[1,5)"}
    table.feed(good)
    for value, sqlstate in [
        (good, "23505"),
        ({"id": 2, "b": 1}, "23502"),
        ({"id": 2, "a": 1}, "23502"),
        ({"id": 2, "a": 0, "b": 1}, "23514"),
        (good | {"id": 2}, "23P01"),
    ]:
        assert table.refusal(value).startswith(sqlstate)


@both_paths
def test_an_update_keeps_what_the_record_leaves_out(offline_db, through_sql):
    columns = """id int PRIMARY KEY, a text NOT NULL, b text DEFAULT 'new' CHECK (b <> 'bad'),
                 joined text GENERATED ALWAYS AS (a || b) STORED"""
    table = Table(offline_db, columns, mode="upsert", through_sql=through_sql)
    table.feed({"id": 1, "a": "x"}).feed({"id": 1, "b": "y"}).feed({"id": 1})
    table.feed({"a": "z", "b": None}, key="2")
    assert table.rows() == [(1, "x", "y", "xy"), (2, "z", None, None)]
    assert table.refusal({"id": 1, "b": "bad"}).startswith("23514")
    assert table.refusal({"id": 3, "b": "y"}).startswith("23502")
    assert '"id" of the primary key' in table.refusal({"a": "x"})


@both_paths
def test_only_a_null_value_deletes(offline_db, through_sql):
    table = Table(offline_db, "id text PRIMARY KEY", mode="upsert", through_sql=through_sql)
    for value in [{"id": "7"}, None, {"id": "7"}, None, None]:
        table.feed(value, key="7")
    table.feed({"id": "8"}).feed({"id": "9"})
    assert "invalid JSON" in table.refusal(b"", key="8")
    assert "is null" in table.refusal("null", key="9")
    assert "primary key" in table.refusal(None)
    assert "key_format" in table.refusal(None, key={"id": "8"})
    assert table.rows() == [("8",), ("9",)]


@both_paths
def test_a_key_of_several_columns_comes_from_a_structured_key(offline_db, through_sql):
    columns = "shop text, n numeric, PRIMARY KEY (n, shop)"
    table = Table(offline_db, columns, mode="upsert", key_format="json", through_sql=through_sql)
    table.feed({"shop": "a", "n": 1}).feed({"shop": "b", "n": 1})
    assert table.feed(None, key='{"n": 1.0, "shop": "a"}').rows() == [("b", 1)]
    assert "primary key" in table.refusal(None, key="1")


def test_columns_named_for_the_record_are_filled_from_it(offline_db):
    columns = """n int, kafka_topic varchar(9), kafka_partition smallint, kafka_offset bigint,
                 kafka_timestamp timestamp, kafka_key text, kafka_value jsonb,
                 kafka_headers kafkastream.kafka_header[]"""
    table = Table(offline_db, columns)
    table.feed({"n": 1, "kafka_offset": 0}, key="k", headers=[("h", "v")])
    [row] = table.rows("n, kafka_topic, kafka_partition, kafka_offset, kafka_timestamp::text")
    assert row == (1, "topic", 0, 7, "2026-01-01 00:00:00.5")
    [row] = table.rows("kafka_key, kafka_value, kafkastream.header_value(kafka_headers, 'h')")
    assert row == ("k", {"n": 1, "kafka_offset": 0}, b"v")

    assert Table(offline_db, "kafka_value bytea").feed(b"\xff").feed(None).rows() == [
        (b"\xff",),
        (None,),
    ]
    assert Table(offline_db, "line text", format="text").load("a, b") == [("a, b",)]


def test_triggers_foreign_keys_views_and_rules_take_part(offline_db):
    db = offline_db
    db.execute("""
        CREATE TABLE parents (id int PRIMARY KEY);
        INSERT INTO parents VALUES (1);
        CREATE TABLE children (parent int REFERENCES parents, name text DEFAULT 'table');
        CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
        CREATE TRIGGER shout BEFORE INSERT ON children FOR EACH ROW EXECUTE FUNCTION shout();
        CREATE VIEW front AS TABLE children;
        CREATE TABLE ruled (parent int);
        CREATE RULE pass_on AS ON INSERT TO ruled
        DO INSTEAD INSERT INTO children VALUES (NEW.parent, 'rule')""")
    for target in ["front", "ruled"]:
        db.create_stream(target, "unused", target=target, paused=True)
        feed(db, target, {"parent": 1})
        assert refusal(feed, db, target, {"parent": 2}).startswith("23503")
    assert db.rows("TABLE children") == [(1, "TABLE"), (1, "RULE")]


def test_a_view_that_takes_no_inserts_is_refused(offline_db):
    offline_db.execute("CREATE VIEW fixed AS SELECT 1 AS n")
    assert "takes no inserts" in refusal(offline_db.create_stream, "s", "unused", target="fixed")


def test_a_foreign_partition_gets_a_warning(offline_db):
    offline_db.execute("""
        CREATE FOREIGN DATA WRAPPER elsewhere;
        CREATE SERVER far FOREIGN DATA WRAPPER elsewhere;
        CREATE TABLE whole (id int) PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE away PARTITION OF whole DEFAULT SERVER far""")
    offline_db.create_stream("s", "unused", target="whole", paused=True)
    assert any('"away"' in str(notice) for notice in offline_db.notices)


@both_paths
def test_a_publication_that_forbids_updates_condemns_no_record(db, topic, through_sql):
    settings = {"mode": "upsert", "on_error": "dead_letter", "max_attempts": 1}
    table = Table(db, "id int PRIMARY KEY, v int", topic=topic, through_sql=through_sql, **settings)
    db.execute(f"CREATE PUBLICATION changes FOR TABLE {table}")
    db.execute(f"ALTER TABLE {table} REPLICA IDENTITY NOTHING")
    topic.produce(Record({"id": 1, "v": v}, 1) for v in [1, 2])
    wait_until(lambda: "replica identity" in (db.status(table.name).last_error or ""))
    db.execute(f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT")
    assert table.caught_up() == [(1, 2)]
    assert db.status(table.name).dead_letters == 0


def test_an_update_that_a_trigger_skips_is_no_insert(offline_db):
    table = Table(offline_db, "id int PRIMARY KEY, a text NOT NULL, b text", mode="upsert")
    offline_db.execute(f"""
        CREATE TRIGGER quiet BEFORE UPDATE ON {table}
        FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()""")
    table.feed({"id": 1, "a": "x"}).feed({"id": 1, "b": "y"}).feed({"id": 1, "b": "y"})
    assert table.rows() == [(1, "x", "y")]

    other = offline_db.another()
    feeder = threading.Thread(target=table.feed, args=({"id": 1, "a": "z"},))
    with other.transaction():
        other.execute(f"DELETE FROM {table}")
        feeder.start()
        wait_until(lambda: other.count("pg_locks WHERE NOT granted"), "the upsert to wait")
    feeder.join()
    assert table.rows() == [(1, "z", None)]


def test_rows_go_to_their_partitions(offline_db):
    db = offline_db
    db.execute("""
        CREATE TABLE whole (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (v text, id int NOT NULL);
        ALTER TABLE whole ATTACH PARTITION high FOR VALUES FROM (10) TO (20)""")
    for target in ["whole", "low"]:
        db.create_stream(target, "unused", target=target, mode="upsert", paused=True)
    for key, value in [(1, "a"), (2, "b"), (11, "c"), (11, "d")]:
        feed(db, "whole", {"id": key, "v": value})
    feed(db, "whole", None, key=2)
    assert (db.rows("TABLE low"), db.rows("TABLE high")) == ([(1, "a")], [("d", 11)])
    assert "no partition" in refusal(feed, db, "whole", {"id": 20})
    assert "partition constraint" in refusal(feed, db, "low", {"id": 11})


def test_the_owners_rights_and_policies_apply(offline_db):
    db = offline_db
    db.execute("""
        CREATE ROLE loader LOGIN;
        GRANT USAGE ON FOREIGN SERVER kafka TO loader;
        CREATE TABLE guarded (id int PRIMARY KEY, v text, secret text);
        INSERT INTO guarded VALUES (100, 'theirs')""")
    settings = {"target": "guarded", "mode": "upsert", "owner": "loader", "paused": True}
    assert "Grant SELECT, INSERT" in refusal(db.create_stream, "s", "unused", **settings)
    db.execute("GRANT SELECT, INSERT (id, v), UPDATE (v) ON guarded TO loader")
    db.create_stream("s", "unused", **settings)
    feed(db, "s", {"id": 1, "v": "a"})
    assert refusal(feed, db, "s", {"id": 1, "secret": "x"}).startswith("42501")
    assert refusal(feed, db, "s", None, key=1).startswith("42501")

    db.execute("""
        GRANT ALL ON guarded TO loader;
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE POLICY small ON guarded USING (id < 10)""")
    feed(db, "s", {"id": 1, "v": "b"})
    for key in [50, 100]:
        assert "row-level security" in refusal(feed, db, "s", {"id": key, "v": "c"})
    assert db.rows("SELECT id, v FROM guarded ORDER BY 1") == [(1, "b"), (100, "theirs")]


def test_a_default_that_reads_the_table_sees_the_rows_before(offline_db):
    table = Table(offline_db, "v text, n bigint", {"columns": ["v"]}, format="csv")
    offline_db.execute(f"""
        CREATE FUNCTION next_n() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM {table}';
        ALTER TABLE {table} ALTER n SET DEFAULT next_n()""")
    assert table.load("a\nb\nc") == [("a", 0), ("b", 1), ("c", 2)]


@both_paths
@pytest.mark.parametrize("batch_size", [3, 1000])
def test_upserts_give_one_table_wherever_batches_split(db, topic, through_sql, batch_size):
    rng = random.Random(batch_size)
    records = [Record({"id": key, "a": a}, key) for key, a in [(1, "a"), (2, "b"), (1, "c")]]
    expected = {1: {"a": "c"}, 2: {"a": "b"}}
    for n in range(2000):
        key = rng.randrange(3, rng.choice([10, 500]))
        if rng.random() < 0.2:
            records.append(Record(None, key))
            expected.pop(key, None)
        else:
            fields = {name: rng.choice([None, str(n)]) for name in "ab" if rng.random() < 0.8}
            records.append(Record({"id": key, **fields}, key))
            expected.setdefault(key, {}).update(fields)
    topic.produce(records)

    columns = "id int PRIMARY KEY, a text, b text DEFAULT 'default'"
    settings = {"mode": "upsert", "batch_size": batch_size, "through_sql": through_sql}
    table = Table(db, columns, topic=topic, **settings)
    rows = [(key, row.get("a"), row.get("b", "default")) for key, row in sorted(expected.items())]
    assert table.caught_up() == rows
    assert db.status(table.name).retries == 0


@both_paths
def test_a_unique_value_can_change_hands(db, topic, through_sql):
    steps = [(1, "A"), (2, "B")] + [
        (1, "tmp"),
        (2, "A"),
        (1, "B"),
        (1, "tmp"),
        (2, "B"),
        (1, "A"),
    ] * 50
    records = [Record({"id": key, "slot": slot}, key) for key, slot in steps]
    topic.produce([*records, Record(None, 1), Record({"id": 3, "slot": "A"}, 3)])
    settings = {"mode": "upsert", "ordering": "partition", "through_sql": through_sql}
    table = Table(db, "id int PRIMARY KEY, slot text UNIQUE", topic=topic, **settings)
    assert table.caught_up() == [(2, "B"), (3, "A")]


@both_paths
@pytest.mark.parametrize(
    ("rival", "value", "expected"),
    [
        ("INSERT INTO {} VALUES (2, 'theirs', 'theirs')", {"id": 2, "a": "ours"}, "theirs"),
        ("UPDATE {} SET b = 'theirs'", {"id": 1, "a": "ours"}, "theirs"),
        ("DELETE FROM {}", {"id": 1, "a": "ours"}, None),
        ("UPDATE {} SET b = 'theirs'", None, None),
    ],
)
def test_a_change_waits_for_a_rival_and_builds_on_it(
    offline_db, through_sql, rival, value, expected
):
    columns = "id int PRIMARY KEY, a text, b text UNIQUE"
    table = Table(offline_db, columns, mode="upsert", through_sql=through_sql)
    table.feed({"id": 1, "a": "old", "b": "old"})
    other = offline_db.another()
    feeder = threading.Thread(target=table.feed, args=(value, 1))
    with other.transaction():
        other.execute(rival.format(table))
        feeder.start()
        wait_until(lambda: other.count("pg_locks WHERE NOT granted"), "the upsert to wait")
    feeder.join()
    assert table.rows()[-1:] == ([(value["id"], "ours", expected)] if value else [])


def test_workers_that_meet_on_one_row_lose_nothing(db, topic):
    topic.produce({"id": n // 4 % 3000, f"c{n % 4}": 1} for n in range(12_000))
    columns = "id int PRIMARY KEY, c0 int, c1 int, c2 int, c3 int"
    table = Table(db, columns, topic=topic, mode="upsert", batch_size=7, max_attempts=1)
    assert table.caught_up() == [(n, 1, 1, 1, 1) for n in range(3000)]


def test_a_running_stream_follows_alter_table(db, topic):
    table = Table(db, "n int, old text", topic=topic)
    topic.send({"n": 1, "old": "a", "new": 2})
    assert table.caught_up() == [(1, "a")]
    db.execute(f"ALTER TABLE {table} DROP old, ADD new int, ALTER n TYPE numeric")
    db.execute(f"CREATE INDEX ON {table} (new); SET enable_seqscan = off")
    topic.send({"n": 2.5, "old": "b", "new": 3})
    assert table.caught_up() == [(1, None), (2.5, 3)]
    assert db.count(f"{table} WHERE new = 3") == 1
