"""Timers and open windows are restored whole: in part or in full, and after compaction."""

import contextlib

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from harness.topic import Record
from harness.wait import wait_until
from test_group_changelog import move, wait_for_error
from test_group_keep import switch
from test_group_time import START, Window, at, history, with_timers

pytestmark = pytest.mark.slow

# The first two have one hash in any partition. The third has in partition 1 what they have in 0.
KEY, TWIN, COUSIN = "z" * 24, "a00000021364c't5vIRmj(WL", "b00000043450w$.%+/`x~5Gh"

PENDING = "SELECT partition, key_text, second(fire_at) FROM kafkastream.timers"
SESSIONS = {"size": None, "gap": "5 s", "session_by": ["n"]}


def hashes(db):
    return db.column("SELECT key_hash FROM kafkastream_internal.timer")


@contextlib.contextmanager
def away(group, db, postgres):
    """Another server runs the partitions meanwhile, and `db` keeps their state."""
    group.settle()
    switch(db, "off")
    other = group.add(postgres)
    group.settle([other])
    yield other
    group.settle([other])
    group.drop_and_leave(other)
    switch(db, "on")
    wait_until(lambda: group.partitions(db), "the partitions to come back")
    group.settle()


def test_a_timer_takes_the_place_of_one_whose_key_has_its_hash(postgres, make_postgres, make_topic):
    group = with_timers(make_topic)
    db = group.add(make_postgres())
    group.topic.produce([at(1, {"in": "1 s"}, KEY)])
    group.settle()
    before = hashes(db)
    with away(group, db, postgres) as other:
        group.topic.produce([at(3)])
        group.settle([other])
        group.topic.produce([at(4, {"in": "1 s"}, TWIN)])
    assert hashes(db) == before
    assert group.rows(PENDING) == [(0, TWIN, 5)]
    assert history(db, KEY) == ["record 1", "timer"]


def test_timers_with_one_hash_come_together_from_two_servers(postgres, make_topic):
    group = with_timers(make_topic, partitions=2, idle_after="1 h")
    first, second = group.add(postgres), group.add(postgres)
    group.settle()
    group.topic.produce([at(1, {"in": "1 s"}, KEY, 0), at(1, {"in": "2 s"}, COUSIN, 1)])
    group.settle()
    assert hashes(first) == hashes(second) != []

    group.drop(first)
    group.settle()
    group.topic.produce([at(9, partition=1)])
    group.settle()
    assert group.rows(PENDING) == [(0, KEY, 2)]
    assert history(second, COUSIN) == ["record 1", "timer"]


def test_sessions_and_calls_go_on_where_the_other_server_left_them(
    postgres, make_postgres, make_topic
):
    calls = """
        CREATE TABLE spans (start float8 PRIMARY KEY, stop float8, kafka_partition int);
        CREATE FUNCTION span(a timestamptz, b timestamptz, part int) RETURNS void LANGUAGE sql
            AS $$ INSERT INTO spans VALUES (second(a), second(b)) $$;"""
    query = "SELECT n, count(*) FROM records GROUP BY n"
    more = {"on_watermark": "span", "state_tables": ["spans"], "max_delay": "20 s"}
    group = Window(make_topic, types=calls, query=query, **SESSIONS, **more)
    db = group.add(make_postgres())
    group.topic.produce([at(1, {"n": 1}), at(10, {"n": 2}), at(12, {"n": 3})])
    group.settle()
    writer = "SELECT xmin::text FROM kafkastream_internal.window_chunk WHERE second(last_at) = 17"
    before = db.value(writer)

    with away(group, db, postgres):
        group.topic.produce([at(14, {"n": 2}), at(30, {"n": 4})])
    assert db.value(writer) == before

    # The first of these is late only by the time that the other server has seen.
    group.topic.produce([at(9, {"n": 3}), at(18, {"n": 2}), at(50, {"n": 4})])
    group.settle()
    sessions = "SELECT n, second(window_start) AS a, second(window_end) AS b, count FROM "
    assert group.rows(sessions + "s") == [(1, 1, 6, 1), (2, 10, 23, 3), (3, 12, 17, 1)]
    assert group.rows(sessions + "s_open") == [(4, 30, 35, 1), (4, 50, 55, 1)]
    assert db.column('SELECT "offset" FROM kafkastream.dead_letters') == [5]
    starts, stops = zip(*group.rows("SELECT start, stop FROM spans"), strict=True)
    assert (*starts, 30) == (float("-inf"), *stops)


def test_timers_that_failed_are_retried_once_wherever_that_is(postgres, make_postgres, make_topic):
    group = with_timers(make_topic, on_error="hold_key")
    db = group.add(make_postgres())
    db.execute("INSERT INTO broken DEFAULT VALUES")
    group.topic.produce([at(1, {"in": "1 s"}, "a"), at(1, {"in": "1 s"}, "b"), at(3)])
    group.settle()
    db.execute("DELETE FROM broken")

    with away(group, db, postgres) as other:
        letter = other.value("SELECT id FROM kafkastream.dead_letters WHERE key_text = 'a'")
        other.call("retry_dead_letter", "s", letter)
        group.topic.produce([at(4, key="b")])
    group.topic.produce([at(5, key="a"), at(5, key="b")])
    group.settle()
    assert db.call("retry_dead_letters", "s") == 3
    assert history(db, "a") == ["record 1", "timer", "record 5"]
    assert history(db, "b") == ["record 1", "timer", "record 4", "record 5"]


def compact(group):
    """Waits until Kafka has dropped the deletions that the changelog has now, and their records."""
    log = group.log()
    settings = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = ConfigResource(ResourceType.TOPIC, log.name, incremental_configs=entries)
    log.broker.admin.incremental_alter_configs([resource])[resource].result()

    def has_deletions():
        return any(message.value() is None for message in log.read())

    def is_compacted():
        # Only a new record ends a segment, and only an ended segment is compacted.
        group.topic.produce([at(15, key="filler")])
        group.settle()
        return not has_deletions()

    assert has_deletions()
    wait_until(is_compacted, "the changelog to be compacted", timeout=120)


def test_a_compacted_changelog_has_the_pending_timers_and_no_others(postgres, make_topic):
    group = with_timers(make_topic, on_late="dead_letter")
    group.add(postgres)
    for second, key, delay in [(1, "fired", "1 s"), (1, "moved", "20 s"), (15, "moved", "20 s")]:
        group.topic.produce([at(second, {"in": delay}, key)])
        group.settle()
    compact(group)

    db = move(group, group.prepare(postgres))
    group.topic.produce([at(14, key="late"), at(30)])
    group.settle()
    assert group.rows(PENDING) == [(0, "moved", 35)]
    assert history(db, "fired") == ["record 1", "timer"]
    assert db.column("SELECT key_text FROM kafkastream.dead_letters") == ["late"]


def test_a_compacted_changelog_has_the_open_windows_and_no_others(postgres, make_topic):
    group = Window(make_topic, query="SELECT sum(n) FROM records", step="5 s")
    group.add(postgres)
    group.topic.produce([at(1, {"n": 1}), at(7, {"n": 2}), at(11, {"n": 4}), at(15, {"n": 8})])
    group.settle()
    compact(group)

    move(group, group.prepare(postgres))
    group.topic.produce([at(30)])
    group.settle()
    sums = group.rows("SELECT second(window_end), sum FROM s")
    assert sums == [(5, 1), (10, 3), (15, 6), (20, 12), (25, 8)]


def test_a_server_gets_all_of_many_timers_that_have_often_moved(postgres, make_topic):
    group = with_timers(make_topic, partitions=4, processor="move_on", idle_after="1 h")
    group.schema += """
        CREATE FUNCTION move_on(v jsonb, kafka_event_time timestamptz) RETURNS void LANGUAGE sql
            AS $$ SELECT kafkastream.set_timer(kafka_event_time + '60 s') $$"""
    group.topic.produce(
        Record(b"{}", f"k{n % 10_000}", n % 4, timestamp=START + n) for n in range(50_000)
    )
    group.add(postgres)
    group.settle()
    before = group.rows(PENDING)
    assert len(before) == 10_000
    move(group, group.prepare(postgres))
    group.settle()
    assert group.rows(PENDING) == before


def test_a_server_that_would_misread_open_windows_waits(postgres, make_topic):
    group = Window(make_topic, "n int, m int", query="SELECT sum(n) FROM records", **SESSIONS)
    group.topic.produce([at(1, {"n": 7, "m": 100})])
    group.add(postgres)
    group.settle()
    group.drop(group.members[0])

    def refuses(db, error):
        wait_until(lambda: group.partitions(db) or db.status("s").last_error, "the restore to end")
        assert not group.partitions(db), db.rows("TABLE s_open")
        wait_for_error(db, error)
        group.drop(db)

    db = group.prepare(postgres)
    db.execute("DROP TYPE item; CREATE TYPE item AS (m int, n int)")
    refuses(group.join(db), 'column 1 is "n", and that of "records" is "m"')
    refuses(group.add(postgres, session_by=["m"]), '"session_by"')

    db = group.add(postgres)
    group.settle()
    assert db.column("SELECT sum FROM s_open") == [7]
