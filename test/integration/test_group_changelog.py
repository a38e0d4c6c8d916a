"""The changelog: what it carries, the topics that it needs, and what happens when they change."""

import struct

import psycopg
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from bank import COUNTS
from harness.group import Group
from harness.topic import Record
from harness.wait import wait_until

RUN = """
CREATE FUNCTION run(statements text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN EXECUTE statements; END $$;
"""


def counting(make_topic, partitions=1, **settings):
    topic = make_topic(partitions=partitions)
    return Group(topic, COUNTS, processor="count_up", state_tables=["counts"], **settings)


def move(group, to):
    """Hands all partitions to that prepared database."""
    group.settle()
    group.drop(group.members[0])
    return group.join(to)


def wait_for_error(db, text, state="retrying"):
    return db.wait_for_status("s", lambda status: text in (status.last_error or ""), state=state)


def settings_of(topic):
    resource = ConfigResource(ResourceType.TOPIC, topic.name)
    entries = topic.broker.admin.describe_configs([resource])[resource].result()
    return {name: entry.value for name, entry in entries.items()}


def test_values_arrive_unchanged_whatever_the_settings_and_the_encoding(postgres, make_topic):
    schema = """
        CREATE TYPE mood AS ENUM ('gl\xe4d');
        CREATE TABLE "Odd ""name" (
            at timestamptz, "gr\xf6\xdfe" numeric, kafka_partition int, f float8, d date,
            i interval, b bytea, a text[], j jsonb, m mood, nothing text, empty text, large text,
            n serial,
            twice float8 GENERATED ALWAYS AS (2 * f) STORED, PRIMARY KEY (at, "gr\xf6\xdfe"))
    """
    table = '"Odd ""name"'
    group = Group(make_topic(), RUN + schema, processor="run", state_tables=[table])
    first = group.prepare(postgres)
    first.execute(f"""
        ALTER DATABASE {first.dbname} SET DateStyle = 'SQL, DMY';
        ALTER DATABASE {first.dbname} SET IntervalStyle = sql_standard;
        ALTER DATABASE {first.dbname} SET TimeZone = 'Asia/Kolkata';
        ALTER DATABASE {first.dbname} SET extra_float_digits = -5""")
    group.join(first)
    group.topic.send(f"""
        INSERT INTO {table} VALUES ('2026-03-04 05:06:07.000008Z', 1.50, NULL, 0.1::float8 + 0.2,
            '2026-03-04', '-1 day +2 hours', '\\x00ff', '{{NULL,"NULL",""}}', '{{"\xe9": [1.0]}}',
            'gl\xe4d', NULL, '',
            (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 50000) n))""")
    group.settle()
    text = f"SELECT t::text FROM {table} t"
    before = first.value(text)

    second = postgres.create_database(broker=group.topic.broker, encoding="LATIN1")
    second.execute(group.schema)
    move(group, second)
    group.settle()
    assert second.value(text) == before

    # The key must be the same bytes here, or the row would come back.
    group.topic.send(f"DELETE FROM {table}")
    third = move(group, group.prepare(postgres))
    group.settle()
    assert third.count(table) == 0


def test_the_changelog_has_what_each_transaction_left(postgres, make_topic):
    schema = """
        CREATE TABLE t (k numeric PRIMARY KEY, v text UNIQUE, kafka_partition int);
        CREATE TABLE child (
            k numeric PRIMARY KEY REFERENCES t ON DELETE CASCADE, kafka_partition int);
        CREATE FUNCTION amend() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN UPDATE t SET v = 'amended' WHERE k = NEW.k; RETURN NULL; END $$;
        CREATE TRIGGER a_first AFTER INSERT ON t FOR EACH ROW WHEN (NEW.v = 'draft')
            EXECUTE FUNCTION amend();
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON child INITIALLY DEFERRED FOR EACH ROW
            WHEN (NEW.k = 9) EXECUTE FUNCTION amend();
    """
    output = make_topic()
    group = Group(
        make_topic(), RUN + schema, processor="run", state_tables=["child", "t"], batch_size=1
    )
    produce = f"PERFORM kafkastream.produce('kafka', '{output}', 'undone')"
    group.topic.produce(
        Record(statements, "key")
        for statements in [
            "INSERT INTO t SELECT n, n FROM generate_series(1, 7) n",
            "INSERT INTO child VALUES (1), (2)",
            "DELETE FROM t WHERE k = 1",
            "UPDATE t SET k = 30 WHERE k = 3; UPDATE t SET k = 4.0 WHERE k = 4",
            "UPDATE t SET v = '' WHERE k = 5; UPDATE t SET v = 5 WHERE k = 6;"
            " UPDATE t SET v = 6 WHERE k = 5",
            "DELETE FROM t WHERE k = 7; INSERT INTO t VALUES (7, 'again'), (70, 'brief');"
            " DELETE FROM t WHERE k = 70",
            "INSERT INTO t VALUES (8, 'draft'); DELETE FROM t WHERE k = 8 AND v = 'draft'",
            "UPDATE t SET v = v || '!' WHERE k = 8; INSERT INTO t VALUES (9, 9);"
            " INSERT INTO child VALUES (9)",
            f"""DO $$ BEGIN
                UPDATE t SET v = 'kept' WHERE k = 2;
                BEGIN DELETE FROM t; INSERT INTO t VALUES (99); {produce}; RAISE 'undo';
                EXCEPTION WHEN raise_exception THEN NULL; END; END $$""",
        ]
    )
    first = group.add(postgres)
    group.settle()
    state = "SELECT k::text, v FROM t UNION ALL SELECT k::text, 'child' FROM child"
    rows = {"30": "3", "4.0": "4", "5": "6", "6": "5", "7": "again", "8": "amended!"}
    expected = sorted(
        [*rows.items(), ("2", "kept"), ("9", "amended"), ("2", "child"), ("9", "child")]
    )
    assert group.rows(state) == expected

    move(group, group.prepare(postgres))
    group.settle()
    assert group.rows(state) == expected
    assert output.read() == []
    first.execute("INSERT INTO t VALUES (1); TRUNCATE t CASCADE")


@pytest.mark.parametrize("trigger", [False, True])
def test_a_target_moves_with_its_upserts_and_deletes(postgres, make_topic, trigger):
    schema = "CREATE TABLE t (k text PRIMARY KEY, v int, kafka_partition int);"
    if trigger:
        schema += """CREATE TRIGGER quiet BEFORE UPDATE ON t FOR EACH ROW
                     EXECUTE FUNCTION suppress_redundant_updates_trigger()"""
    settings = {"target": "t", "mode": "upsert", "state_tables": ["t"], "on_error": "dead_letter"}
    group = Group(make_topic(partitions=2), schema, **settings)
    group.add(postgres)
    for values in ({"a": 1, "b": 1, "c": 1}, {"a": 2, "b": None}):
        group.topic.produce(Record(v and {"k": k, "v": v}, k, 1) for k, v in values.items())
        group.settle()
    group.topic.produce([Record({"k": "a", "v": 3}, "a", 0), Record(None, "c", 0)])
    move(group, group.prepare(postgres))
    group.settle()

    assert group.rows("SELECT * FROM t") == [("a", 2, 1), ("c", 1, 1)]
    errors = group.rows("SELECT error FROM kafkastream.dead_letters")
    assert len(errors) == 2
    assert all("partition 0 cannot change a row of partition 1" in error for (error,) in errors)


def test_a_column_can_be_added_one_server_at_a_time(postgres, make_topic):
    group = counting(make_topic)
    group.topic.send(1, "old")
    group.add(postgres)
    wider = group.prepare(postgres)
    wider.execute("""
        ALTER TABLE counts ADD colour text NOT NULL DEFAULT 'red', ADD unused int;
        ALTER TABLE counts ALTER colour SET DEFAULT 'blue'""")
    group.topic.send(2, "old")
    move(group, wider)
    group.topic.send(5, "new")
    group.settle()
    rows = "SELECT key, total, colour FROM counts"
    assert group.rows(rows) == [("new", 5, "blue"), ("old", 3, "red")]

    narrow = move(group, group.prepare(postgres))
    wait_for_error(narrow, 'values for column "colour", which public.counts lacks here')
    narrow.execute("ALTER TABLE counts ALTER total TYPE bigint, ADD colour text DEFAULT 'red'")
    group.settle()
    assert group.rows(rows) == [("new", 5, "blue"), ("old", 3, "red")]


def test_a_server_that_lacks_a_state_table_waits_for_it(postgres, make_topic):
    group = counting(make_topic)
    group.topic.send(1, "k")
    first = group.add(postgres)
    group.settle()
    group.drop(first)
    second = group.add(postgres, state_tables=None)
    wait_for_error(second, "rows of public.counts, which is not a state table here")
    second.alter_stream("s", state_tables=["counts"])
    group.settle()
    assert second.count("counts") == 1


def test_the_records_are_as_the_manual_says(postgres, make_topic):
    group = counting(make_topic, dedup_by="key_text")
    group.topic.send(7, "k")
    db = group.add(postgres)
    group.settle()

    records = {message.key(): message.value() for message in group.log().read()}
    assert records.pop(b"\1rpublic.counts\0key\0vk\0") == b"total\0v7\0\0"
    topic, _topic_id, numbers = records.pop(b"\1p").split(b"\0", 2)
    assert (topic.decode(), struct.unpack(">qq", numbers), records) == (
        group.topic.name,
        (1, 1),
        {},
    )

    (entry,) = group.log("dedup").read()
    times = db.row("""SELECT (extract(epoch FROM first_seen) * 1e6)::int8 AS first_seen,
                             (extract(epoch FROM expires_at) * 1e6)::int8
                      FROM kafkastream.dedup_state""")
    assert (entry.key(), struct.unpack(">qqq", entry.value())) == (b"\1d\0k", (*times, 0))


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (b"\3p", "format version 3"),
        (b"stray", "did not write"),
        (b"\1rpublic.cou", "did not write"),
    ],
)
def test_a_record_that_cannot_be_read_is_never_passed_over(postgres, make_topic, key, error):
    group = counting(make_topic)
    group.add(postgres)
    group.settle()
    group.log().send(b"x", key)
    wait_for_error(move(group, group.prepare(postgres)), error)


@pytest.mark.every_librdkafka
def test_its_topics_are_created_to_fit(postgres, make_topic):
    group = counting(make_topic, partitions=3, dedup_by="key_text", dedup_ttl="1 day")
    db = group.add(postgres)
    group.settle()
    for kind in ("changelog", "dedup"):
        name = group.log(kind).name
        assert len(group.topic.broker.admin.list_topics(name).topics[name].partitions) == 3
    assert settings_of(group.log())["cleanup.policy"] == "compact"
    assert settings_of(group.log("dedup"))["retention.ms"] == str(25 * 3600 * 1000)

    db.alter_stream("s", dedup_ttl="2 days")
    wait_for_error(db, f"Set retention.ms={49 * 3600 * 1000} on it")
    assert group.partitions(db) == [0, 1, 2]
    longer = ConfigEntry("retention.ms", "-1", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(
        ResourceType.TOPIC, group.log("dedup").name, incremental_configs=[longer]
    )
    group.topic.broker.admin.incremental_alter_configs([resource])[resource].result()
    db.wait_for_status("s", state="running")


def test_a_changelog_that_would_lose_state_is_refused(postgres, make_topic):
    group = counting(make_topic)
    make_topic(group.log().name)
    wait_for_error(group.add(postgres), "Set cleanup.policy=compact on it")


def test_when_a_topic_cannot_be_created_the_error_says_what_to_create(postgres, make_topic):
    group = counting(make_topic, partitions=2)

    # Kafka takes a dot and an underscore for the same character.
    make_topic(group.log().name.replace("group_", "group."))
    status = wait_for_error(group.add(postgres), f'could not create topic "{group.log()}"')
    assert "Create it with 2 partition(s), cleanup.policy=compact" in status.last_error


@pytest.mark.every_librdkafka
def test_a_partition_count_that_no_longer_matches_stops_the_stream(postgres, make_topic):
    group = counting(make_topic, partitions=2)
    group.topic.send(1, "k")
    first = group.add(postgres)
    group.settle()
    group.topic.grow_to(3)
    group.topic.send(1, "k", partition=2)
    for db in (first, group.add(postgres)):
        wait_for_error(db, "has 3 partition(s), but its changelog", "failed")
        with pytest.raises(psycopg.Error, match="has failed"):
            db.catch_up("s")
    assert group.rows("SELECT total FROM counts") == [(1,)]


def test_a_deleted_changelog_stops_the_stream_and_leaves_the_rows(postgres, make_topic):
    group = counting(make_topic)
    group.topic.send(1, "k")
    first = group.add(postgres)
    group.settle()
    group.log().delete()
    wait_for_error(first, "was deleted or truncated", "failed")
    wait_until(lambda: not first.pids("publisher"), "the publisher to leave")

    wait_for_error(group.add(postgres), "has lost state: the group has reached offset 1")
    assert first.count("counts") == 1


def test_pg_monitor_does_not_see_a_row_that_cannot_be_restored(postgres, make_topic):
    group = counting(make_topic)
    group.topic.send(1, "private-key")
    group.add(postgres)
    db = group.prepare(postgres)
    db.execute("ALTER TABLE counts ADD CHECK (total > 1)")
    wait_for_error(move(group, db), "private-key")

    db.execute("SET ROLE pg_monitor")
    status = db.wait_for_status("s", error_sqlstate="23514")
    assert "private-key" not in str(status)


def test_a_state_table_that_was_dropped_is_restored(postgres, make_topic):
    group = counting(make_topic, options={"socket.timeout.ms": 30_000})
    group.topic.send(100, "k")
    db = group.add(postgres)
    group.settle()
    db.execute("DROP TABLE counts")
    group.topic.send(1, "k")
    wait_for_error(db, "state table public.counts does not exist")
    db.execute("CREATE TABLE counts (key text PRIMARY KEY, total int, kafka_partition int)")
    wait_for_error(db, "is disabled or missing")
    db.alter_stream("s")
    group.settle()
    assert db.value("SELECT total FROM counts") == 101


def test_a_stuck_key_does_not_make_the_position_grow(postgres, broker, make_topic):
    group = Group(make_topic(), RUN, processor="run")
    group.topic.send("TABLE missing", "stuck")
    producer = broker.transactional_producer()
    for number in range(30):
        producer.begin_transaction()
        group.topic.produce([Record("SELECT 1", f"k{number}")], producer)
        producer.commit_transaction()
    db = group.add(postgres)
    db.wait_for_status("s", processed=30)
    ranges = "SELECT length(done) FROM kafkastream_internal.assignment"
    wait_until(lambda: db.value(ranges) == 2, "what is done to be one range")

    second = group.prepare(postgres)
    second.execute("CREATE TABLE missing ()")
    group.drop(db)
    group.join(second)
    group.settle()
    assert second.status("s").processed == 1
