"""Batches that mix the tables of a routed target, and that the writers share statements for."""

import random
import threading

from harness.topic import Record
from harness.wait import wait_until
from loading import Table, both_paths

BY_FIELD = {"target": "mirror.*", "route_by": "value->>'table'"}


def create_tables(db, count, columns):
    db.execute("CREATE SCHEMA mirror")
    for n in range(count):
        db.execute(f"CREATE TABLE mirror.t_{n} ({columns})")


def test_each_topic_fills_its_table_in_order(db, make_topic):
    create_tables(db, 3, "id int PRIMARY KEY, v int")
    chance = random.Random(1)
    topics = {f"t_{n}": make_topic(f"routed.T{n}", partitions=2) for n in range(3)}
    expected = {table: {} for table in topics}
    for table, topic in topics.items():
        records = []
        for step in range(2000):
            key = chance.randrange(50)
            deletes = chance.random() < 0.2
            records.append(Record(None if deletes else {"id": key, "v": step}, key))
            expected[table][key] = None if deletes else step
        topic.produce(records)

    db.create_stream("s", ",".join(map(str, topics.values())), target="mirror.*", mode="upsert")
    db.catch_up("s")
    for table, rows in expected.items():
        kept = {key: value for key, value in rows.items() if value is not None}
        assert dict(map(tuple, db.rows(f"SELECT id, v FROM mirror.{table}"))) == kept


def test_foreign_keys_and_triggers_see_the_records_in_their_order(db, make_topic):
    create_tables(db, 2, "id int PRIMARY KEY")
    db.execute("""
        CREATE TABLE mirror.parent (id int PRIMARY KEY);
        CREATE TABLE mirror.child (id int PRIMARY KEY REFERENCES mirror.parent, seen int);
        CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            NEW.seen := (SELECT count(*) FROM mirror.t_0) + (SELECT count(*) FROM mirror.t_1);
            RETURN NEW;
        END $$;
        CREATE TRIGGER look BEFORE INSERT ON mirror.child FOR EACH ROW EXECUTE FUNCTION look()""")
    topic = make_topic("mixed", partitions=1)
    tables = ["t_0", "parent", "t_1", "child"]
    topic.produce({"table": table, "id": n} for n in range(500) for table in tables)

    db.create_stream("s", topic, ordering="partition", **BY_FIELD)
    db.catch_up("s")
    assert db.count("mirror.child WHERE seen = 2 * (id + 1)") == 500
    assert db.status("s").retries == 0


def test_bad_records_are_set_aside_and_an_unknown_table_is_waited_for(db, make_topic):
    create_tables(db, 3, "id int PRIMARY KEY CHECK (id <> 100)")
    topic = make_topic("mixed", partitions=1)
    values = [{"table": f"t{n % 3}", "id": n} for n in range(300)]
    values[10:10] = [{"id": 1}, {"table": "t1", "id": "x"}, "not json", {"table": "t0", "id": 0}]
    topic.produce([*values, {"table": "later", "id": 1}, {"table": "t0", "id": 300}])

    settings = {"mode": "insert_ignore", "on_error": "dead_letter", "max_attempts": 1}
    db.create_stream("s", topic, ordering="partition", **settings, **BY_FIELD)
    db.wait_for_status("s", lambda status: '"later"' in (status.last_error or ""))
    db.execute("CREATE TABLE mirror.later (id int)")
    db.catch_up("s")

    counts = [db.count(f"mirror.{table}") for table in ("t_0", "t_1", "t_2", "later")]
    assert counts == [101, 99, 100, 1]
    offsets = db.column('SELECT "offset" FROM kafkastream.dead_letters ORDER BY 1')
    assert offsets == [10, 11, 12, 104]
    assert db.status("s").duplicates == 1


def test_a_running_stream_follows_a_table_that_is_swapped(db, topic):
    create_tables(db, 2, "id int")
    db.create_stream("s", topic, **BY_FIELD)
    topic.send({"table": "T0", "id": 1})
    db.catch_up("s")
    with db.transaction():
        db.execute("ALTER TABLE mirror.t_0 RENAME TO old; ALTER TABLE mirror.t_1 RENAME TO t_0")
        topic.send({"table": "T0", "id": 2})
        wait_until(lambda: db.count("pg_locks WHERE NOT granted"), "the worker to wait")
    db.catch_up("s")
    assert db.column("SELECT id FROM mirror.old") == [1]
    assert db.column("SELECT id FROM mirror.t_0") == [2]


def test_memory_stays_bounded_with_a_thousand_tables(db, topic):
    create_tables(db, 1000, "id int PRIMARY KEY, a text, b numeric, c timestamptz")
    db.execute("""
        CREATE TABLE mirror.probe (bytes bigint);
        CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            NEW.bytes := sum(total_bytes) FROM pg_backend_memory_contexts
                         WHERE name LIKE 'kafkastream%';
            RETURN NEW;
        END $$;
        CREATE TRIGGER measure BEFORE INSERT ON mirror.probe
            FOR EACH ROW EXECUTE FUNCTION measure()""")
    for n in range(3):
        topic.produce({"table": f"t_{table}", "id": n, "a": "x"} for table in range(1000))
        topic.send({"table": "probe", "bytes": 0})

    db.create_stream("s", topic, workers=1, **BY_FIELD)
    db.catch_up("s")
    counts = " UNION ALL ".join(f"SELECT count(*) FROM mirror.t_{n}" for n in range(1000))
    assert set(db.column(counts)) == {3}
    assert 0 < db.value("SELECT max(bytes) FROM mirror.probe") < 20_000_000


@both_paths
def test_workers_that_insert_the_same_keys_count_each_duplicate(db, topic, through_sql):
    topic.produce({"id": n // 4} for n in range(4000))
    settings = {"mode": "insert_ignore", "batch_size": 7, "through_sql": through_sql}
    table = Table(db, "id int PRIMARY KEY", topic=topic, max_attempts=1, **settings)
    assert table.caught_up() == [(n,) for n in range(1000)]
    status = db.status(table.name)
    assert (status.processed, status.duplicates) == (1000, 3000)


@both_paths
def test_a_version_is_compared_with_the_row_that_a_rival_commits(offline_db, through_sql):
    settings = {"mode": "upsert", "target_options": {"version": "v"}, "through_sql": through_sql}
    table = Table(offline_db, "id int PRIMARY KEY, v int, a text", **settings)
    table.feed({"id": 1, "v": 1})
    other = offline_db.another()
    for rival, key in [("UPDATE {} SET v = 9", 1), ("INSERT INTO {} VALUES (2, 9)", 2)]:
        feeder = threading.Thread(target=table.feed, args=({"id": key, "v": 5},))
        with other.transaction():
            other.execute(rival.format(table))
            feeder.start()
            wait_until(lambda: other.count("pg_locks WHERE NOT granted"), "the upsert to wait")
        feeder.join()
    assert table.rows() == [(1, 9, None), (2, 9, None)]
