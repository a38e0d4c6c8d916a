"""What a partition takes along when its stream uses event time, and what its watermark means."""

import struct

import psycopg
import pytest

from harness.group import Group
from harness.topic import Record
from harness.wait import wait_until
from test_group_changelog import move, wait_for_error
from time_streams import iso

START = 1_740_992_400_000
YEAR_2000 = 946_684_800_000
KEPT = {"retention.ms": -1}

SECOND = f"""
CREATE FUNCTION second(t timestamptz) RETURNS float8 LANGUAGE sql
    RETURN extract(epoch FROM t) - {START // 1000};
"""

# A record's value is the number of seconds after which its timer fires, on the clock `clock`.
TIMERS = f"""{SECOND}
CREATE TABLE done (what text, key text, seq bigint, kafka_partition int, PRIMARY KEY (key, seq));
CREATE TABLE broken ();
CREATE FUNCTION log(what text, key text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO done SELECT $1, $2, count(*) FROM done WHERE key = $2 $$;
CREATE FUNCTION arm(v jsonb, kafka_key text, kafka_event_time timestamptz) RETURNS void
LANGUAGE sql AS $$
    SELECT kafkastream.set_timer(
        CASE v->>'clock' WHEN 'wall' THEN now() ELSE kafka_event_time END + (v->>'in')::interval,
        'n\xe4me', v->'data', coalesce(v->>'clock', 'event'))
    WHERE v ? 'in';
    SELECT log('record ' || second(kafka_event_time), kafka_key) $$;
CREATE FUNCTION ring(t kafkastream.timer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (TABLE broken) THEN
        RAISE 'broken' USING ERRCODE = 'KS002';
    END IF;
    PERFORM log('timer', t.key_text);
END $$;
"""


def at(second, value=None, key="k", partition=0):
    time = START + second * 1000
    return Record({"n": 0, "at": iso(time), **(value or {})}, key, partition, timestamp=time)


def stored_time(second):
    return (START + second * 1000 - YEAR_2000) * 1000


def with_timers(make_topic, partitions=1, **settings):
    settings = {"processor": "arm", "on_timer": "ring", "state_tables": ["done"], **settings}
    settings.setdefault("max_delay", "0")
    return Group(make_topic(partitions=partitions, config=KEPT), TIMERS, **settings)


def history(db, key="k"):
    return db.column("SELECT what FROM done WHERE key = %s ORDER BY seq", key)


class Window(Group):
    def __init__(self, make_topic, columns="n int", types="", partitions=1, **settings):
        topic = make_topic(partitions=partitions, config=KEPT)
        settings = {"query": "SELECT count(*) FROM records", "size": "10 s", **settings}
        settings.setdefault("max_delay", "0")
        super().__init__(topic, f"{SECOND} {types} CREATE TYPE item AS ({columns})", **settings)

    def join(self, db, **settings):
        where = {"server": "kafka", "topic": self.topic.name, "group_id": self.id}
        db.call("create_window", "s", row_type="item", **where | self.settings | settings)
        self.members.append(db)
        return db


def in_latin1(postgres, group):
    db = postgres.create_database(broker=group.topic.broker, encoding="LATIN1")
    db.execute(group.schema)
    return db


@pytest.mark.slow
def test_rows_of_open_windows_arrive_unchanged_in_any_encoding(postgres, make_topic):
    columns = """b bool, s int2, i int4, l int8, r float4, f float8, d date, t time, at timestamptz,
        span interval, n numeric, u uuid, net inet, bytes bytea, txt text, c char(3), j jsonb,
        a text[], m mood, nothing int"""
    types = "CREATE TYPE mood AS ENUM ('gl\xe4d');"
    group = Window(make_topic, columns, types, query="SELECT x::text AS whole FROM records x")
    value = {"b": True, "s": -2, "i": -3, "l": -(2**62), "r": -0.1, "f": 0.1 + 0.2}
    value |= {"d": "1999-03-04", "t": "05:06:07.000008", "at": "2026-03-04T05:06:07.000008Z"}
    value |= {"span": "-1 day +2 hours", "n": "1.50", "net": "10.0.0.0/8", "bytes": "\\x00ff"}
    value |= {"u": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "txt": "gr\xf6\xdfe" * 5000, "c": "\xe9"}
    value |= {"j": {"\xe9": [1.0]}, "a": [None, "NULL", "", "\xfc"], "m": "gl\xe4d"}
    group.topic.produce([at(1, value), at(2, {"txt": "", "at": None})])
    first = group.prepare(postgres)
    first.execute(f"ALTER DATABASE {first.dbname} SET extra_float_digits = -5")
    group.join(first)
    group.settle()
    before = group.rows("SELECT whole FROM s_open")
    assert len(before) == 2

    move(group, in_latin1(postgres, group))
    group.topic.produce([at(3, value)])
    group.settle()
    expected = sorted([*before, max(before)])
    assert group.rows("SELECT whole FROM s_open") == expected
    assert first.count("kafkastream_internal.window_chunk") == 0

    move(group, group.prepare(postgres))
    group.topic.produce([at(10)])
    group.settle()
    assert group.rows("SELECT whole FROM s") == expected


def test_the_records_are_as_the_manual_says(postgres, make_topic):
    timers = with_timers(make_topic, max_delay="1 s")
    timers.topic.produce([at(5, {"in": "10 s", "data": [1]})])
    timers.add(postgres)
    window = Window(make_topic, "n int, t text")
    window.topic.produce([at(5, {"n": 7, "t": "x"})])
    window.add(postgres)
    timers.settle()
    window.settle()

    def records(group):
        latest = {message.key(): message.value() for message in group.log().read()}
        return {key: value for key, value in latest.items() if key[0] == 2}

    def numbers(*values):
        return struct.pack(f">{len(values)}q", *values)

    assert records(timers) == {
        b"\2s": numbers(stored_time(4), 1, stored_time(5)),
        b"\2t" + numbers(0) + "n\xe4me\0k".encode(): b"e" + numbers(stored_time(15)) + b"[1]\0",
    }
    found = records(window)
    assert found.pop(b"\2s") == numbers(stored_time(5), 1, stored_time(5))
    assert found.pop(b"\2c") == numbers(stored_time(5))
    ((key, value),) = found.items()
    assert (key[:10], len(key)) == (b"\2w" + numbers(stored_time(10)), 18)
    shape = numbers(10_000_000, 10_000_000, 0) + b"\0" + numbers(stored_time(10), 1)
    columns = numbers(2, 23) + b"n\0" + numbers(25) + b"t\0"
    assert value == shape + columns + b"v\0\0\0\7vx\0"


def test_times_that_the_changelog_lacks_are_read_again_from_the_topic(postgres, make_topic):
    group = with_timers(make_topic, on_late="skip", event_time="value->>'at'")
    group.topic.produce([at(10), at(50), at(20)])
    group.add(postgres)
    group.settle()
    group.drop(group.members[0])

    # This is what a server leaves that dies between publishing a batch and its next fold.
    group.log().send(struct.pack(">qqq", stored_time(10), 1, stored_time(10)), b"\2s")
    group.topic.produce([at(40), at(60)])
    db = group.add(postgres)
    group.settle()
    assert history(db) == ["record 10", "record 50", "record 60"]


@pytest.mark.slow
def test_a_group_can_gain_event_time(postgres, make_topic):
    schema = f"""{TIMERS} CREATE FUNCTION plain(v jsonb, kafka_key text) RETURNS void
        LANGUAGE sql AS $$ SELECT log('plain', kafka_key) $$"""
    group = Group(make_topic(config=KEPT), schema, processor="plain", state_tables=["done"])
    group.topic.produce([at(100)])
    group.add(postgres)
    group.settle()
    assert {message.key()[0] for message in group.log().read()} == {1}

    group.settings |= {"processor": "arm", "on_timer": "ring", "on_late": "skip", "max_delay": "0"}
    move(group, group.prepare(postgres))
    group.topic.produce([at(10, {"in": "5 s"})])
    db = move(group, group.prepare(postgres))
    group.topic.produce([at(9), at(16, key="other")])
    group.settle()
    assert history(db) == ["plain", "record 10", "timer"]


@pytest.mark.slow
def test_a_wall_timer_fires_once_on_the_next_server(postgres, make_topic):
    group = with_timers(make_topic, on_error="dead_letter", max_attempts=1)
    first = group.add(postgres)
    group.topic.produce([at(1, {"in": "1 day", "clock": "wall", "data": {"\xe9": 1}}, "far")])
    group.settle()
    timers = "SELECT partition, key_text, name, fire_at, data::text, clock FROM kafkastream.timers"
    (far,) = group.rows(timers)

    # Here the timer only waits, however long the move takes.
    first.execute("""CREATE OR REPLACE FUNCTION ring(t kafkastream.timer) RETURNS void
        LANGUAGE plpgsql AS $$ BEGIN RAISE 'not here' USING ERRCODE = 'KS001'; END $$""")
    group.topic.produce([at(2, {"in": "0 s", "clock": "wall"})])
    wait_for_error(first, "not here")
    wait_until(lambda: first.count("kafkastream_internal.journal") == 0, "it to be published")
    group.drop(first)
    group.join(in_latin1(postgres, group))
    db = move(group, group.prepare(postgres))
    group.settle()
    assert history(db) == ["record 2", "timer"]
    assert group.rows(timers) == [far]


def test_a_seek_whose_partition_has_moved_holds_up_no_timer(postgres, make_topic):
    group = with_timers(make_topic, partitions=2)
    first = group.add(postgres)
    group.add(postgres)
    group.topic.produce(at(1, {"in": "1 s"}, f"k{n}", n) for n in range(2))
    [mine], [moved] = group.settle()

    # As if the partition had moved between the call and the consumer's next look at Kafka.
    with first.transaction():
        first.call("seek_stream", "s", group.topic.name, mine, 1)
        first.execute("UPDATE kafkastream_internal.request SET partition = %s", moved)

    group.topic.produce(at(5, key=f"k{n}", partition=n) for n in range(2))
    group.settle()
    assert group.rows("SELECT key FROM done WHERE what = 'timer'") == [("k0",), ("k1",)]


def test_a_timer_that_holds_its_key_moves_and_is_retried_first(postgres, make_topic):
    group = with_timers(make_topic, partitions=2, on_error="hold_key")
    first = group.add(postgres)
    first.execute("INSERT INTO broken DEFAULT VALUES")
    group.topic.produce([at(1, {"in": "1 s"}, partition=1), at(3, key="other", partition=1)])
    group.settle()
    group.topic.produce([at(4, partition=1)])

    db = move(group, group.prepare(postgres))
    group.topic.produce([at(5, partition=1)])
    group.settle()
    letters = 'SELECT partition, "offset", timer, held FROM kafkastream.dead_letters ORDER BY id'
    held = [(1, 2, None, True), (1, 3, None, True)]
    assert db.rows(letters) == [(1, None, "n\xe4me", False), *held]

    assert db.call("retry_dead_letters", "s") == 3
    db = move(group, group.prepare(postgres))
    group.settle()
    assert history(db) == ["record 1", "timer", "record 4", "record 5"]
    assert db.count("kafkastream.dead_letters") + db.count("kafkastream.timers") == 0


@pytest.mark.slow
def test_skip_record_sets_a_timer_aside(postgres, make_topic):
    group = with_timers(make_topic, partitions=2, on_error="stop")
    first = group.add(postgres)
    first.execute("INSERT INTO broken DEFAULT VALUES")
    group.topic.produce([at(1, {"in": "1 s"}, partition=1), at(1, {"in": "1 s"}, partition=0)])
    group.topic.produce([at(3, key="other", partition=1)])
    first.wait_for_status("s", state="failed")
    first.call("skip_record", "s")

    db = move(group, group.prepare(postgres))
    group.settle()
    assert db.rows("SELECT partition, key_text FROM kafkastream.dead_letters") == [(1, "k")]
    assert db.rows("SELECT partition, key_text FROM kafkastream.timers") == [(0, "k")]


@pytest.mark.slow
def test_a_quiet_partition_closes_its_windows_beside_a_busy_and_an_empty_one(postgres, make_topic):
    group = Window(make_topic, partitions=3, size="1 s", idle_after="1 s")
    db = group.add(postgres)
    group.topic.produce([at(100, partition=0)])

    def closes():
        group.topic.produce([at(0, partition=1)])
        return db.status("s").watermark and db.count("s WHERE kafka_partition = 0")

    wait_until(closes, "the quiet partition's window to close, and the empty one to be left out")
    assert 0 <= db.value("SELECT second(kafkastream.watermark('s'))") < 100
    assert db.status("s").watermark_held_by.startswith("partition 1 ")

    # No record's time has come that far, so only the watermark makes this record late.
    db = move(group, group.prepare(postgres))
    group.topic.produce([at(100, partition=0), at(50, partition=2)])
    group.settle()
    assert db.rows(
        'SELECT partition, "offset" FROM kafkastream.dead_letters WHERE partition <> 1'
    ) == [(0, 1)]
    assert db.column("SELECT count FROM s WHERE kafka_partition = 0") == [1]


@pytest.mark.slow
def test_a_server_that_comes_back_changes_only_the_timers_and_windows_that_changed(
    postgres, make_postgres, make_topic
):
    timers = with_timers(make_topic, max_delay="20 s")
    window = Window(make_topic, max_delay="20 s")
    server = make_postgres({"max_worker_processes": 20})
    timed, windowed = timers.add(server), window.add(server)
    timers.topic.produce(at(1, {"in": "1 h"}, key) for key in ("kept", "moved"))
    timers.topic.produce([at(1, {"in": "1 s"}, "fired")])
    window.topic.produce([at(1), at(15)])
    timers.settle()
    window.settle()

    def writers():
        return (
            timed.value("SELECT xmin::text FROM kafkastream_internal.timer WHERE key = 'kept'"),
            windowed.value("""SELECT xmin::text FROM kafkastream_internal.window_chunk
                              WHERE second(last_at) = 20"""),
        )

    before = writers()
    server.stop()
    timers.topic.produce([at(30, {"in": "1 h"}, "moved")])
    window.topic.produce([at(31)])
    for group in (timers, window):
        other = group.add(postgres)
        group.settle([other])
        group.drop_and_leave(other)
    server.start()
    timers.settle()
    window.settle()

    assert writers() == before
    pending = "SELECT key_text, second(fire_at) FROM kafkastream.timers"
    assert timers.rows(pending) == [("kept", 3601), ("moved", 3630)]
    assert history(timed, "fired") == ["record 1", "timer"]
    assert window.rows("SELECT second(window_end), count FROM s") == [(10, 1)]
    assert window.rows("SELECT second(window_end), count FROM s_open") == [(20, 1), (40, 1)]
    assert windowed.count("kafkastream_internal.window_chunk") == 2


@pytest.mark.slow
def test_a_server_with_another_window_waits(postgres, make_topic):
    group = Window(make_topic, "n int, m int", query="SELECT sum(n) FROM records")
    group.topic.produce([at(1, {"n": 7})])
    group.add(postgres)
    group.settle()
    group.drop(group.members[0])

    db = group.add(postgres, size="20 s")
    wait_for_error(db, 'open windows of another "size"')
    group.drop(db)

    db = group.prepare(postgres)
    db.execute("ALTER TYPE item DROP ATTRIBUTE m")
    wait_for_error(group.join(db), 'with 2 columns, and "records" has 1')
    db.execute("ALTER TYPE item ADD ATTRIBUTE m int")
    db.alter_stream("s", query=group.settings["query"])
    group.settle()
    assert db.column("SELECT sum FROM s_open") == [7]


@pytest.mark.slow
def test_other_settings_do_not_hide_a_restore_that_fails(postgres, make_topic):
    group = Window(make_topic, partitions=2)
    group.topic.produce(at(1, partition=n) for n in range(2))
    group.add(postgres)
    group.settle()

    mark = postgres.log_mark()
    db = group.add(postgres, size="20 s", max_delay="1 s")
    [member] = wait_until(lambda: db.pids("publisher"))
    postgres.wait_for_log(rf'\[{member}\].*has another "max_delay"', mark)
    wait_for_error(db, 'open windows of another "size"')


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_servers_with_other_settings_say_so_until_they_agree(postgres, make_topic):
    group = Window(make_topic, partitions=2, event_time="value->>'at'")
    first, second = group.add(postgres), group.add(postgres, max_delay="1 s")
    for db in (first, second):
        wait_for_error(db, 'has another "max_delay" than this one')
    group.topic.produce(at(1, partition=n) for n in range(2))
    first.catch_up("s")
    assert any('another "max_delay"' in notice for notice in first.notices)
    assert group.rows("SELECT count FROM s_open") == [(1,), (1,)]

    second.alter_stream("s", max_delay="0", event_time="value ->> 'at'")
    group.settle()
    changes = {"query": "SELECT 2 * count(*) AS count FROM records", "event_time": "value->>'t'"}
    for name, value in changes.items():
        first.alter_stream("s", **{name: value})
        wait_for_error(second, f'has another "{name}"')
        second.alter_stream("s", **{name: value})
        group.settle()


@pytest.mark.slow
def test_a_server_without_partitions_says_that_its_on_timer_differs(postgres, make_topic):
    group = with_timers(make_topic)
    group.add(postgres)
    group.settle()
    db = group.prepare(postgres)
    db.execute("ALTER FUNCTION ring RENAME TO buzz")
    group.join(db, on_timer="buzz")

    # With an older librdkafka, a rebalance can give the only partition to either server.
    def said_by_the_idle_one():
        idle = [member.status("s") for member in group.members if not group.partitions(member)]
        return (
            len(idle) == 1
            and idle[0].state == "retrying"
            and 'has another "on_timer"' in idle[0].last_error
        )

    wait_until(said_by_the_idle_one, "the server without partitions to say so")


CHUNK = b"\2w" + struct.pack(">qq", stored_time(10), 1)
SHAPE = struct.pack(">qqqxq", 10_000_000, 10_000_000, 0, stored_time(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        (b"\1s", struct.pack(">qqq", 0, 0, 0), "did not write"),
        (b"\2s", struct.pack(">qqq", 2**63 - 1, 0, 0), "did not write"),
        (b"\2t" + bytes(8) + b"name\0k", b"e\0", "did not write"),
        (CHUNK, SHAPE + struct.pack(">qqq", 2, 1, 23) + b"n\0v\0\0\0\7", "did not write"),
        (CHUNK, SHAPE + struct.pack(">qqq", 1, 1, 2281) + b"n\0v" + bytes(8), "did not write"),
        (CHUNK, SHAPE + struct.pack(">qqq", 1, 1, 3802) + b"n\0v{\0", "invalid input syntax"),
    ],
    ids=["version", "time", "short timer", "too few rows", "pseudo-type", "value"],
)
def test_a_damaged_record_is_never_passed_over(postgres, make_topic, key, value, error):
    group = Window(make_topic)
    group.add(postgres)
    group.settle()
    group.drop(group.members[0])
    group.log().send(value, key)
    wait_for_error(group.add(postgres), error)


def test_advance_time_cannot_be_committed(offline_db):
    offline_db.execute(TIMERS)
    offline_db.call(
        "create_stream", "s", "kafka", "t", "arm", on_timer="ring", group_id="g", paused=True
    )
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="advance_time"):
        offline_db.execute("SELECT kafkastream.advance_time('s', now())")
    assert offline_db.status("s").watermark is None
