"""When the watermark moves and when it must not, and what `status` says of it."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest

from harness.topic import Record
from harness.wait import wait_until
from timed import FROM_VALUE, NEVER, START, Timed, cutoffs_of, record, records

FOREVER = {"retention.ms": "-1"}
SOON = "250 ms"


def test_empty_partition_holds_the_watermark_until_it_is_idle(db, make_topic):
    topic = make_topic(partitions=3, config=FOREVER)
    topic.produce(records(10, 100) + records(50, partition=1))
    timed = Timed(db)
    timed.create_stream(topic)
    status = timed.caught_up()
    assert status.watermark == NEVER
    assert db.row("SELECT * FROM kafkastream.status").watermark is None
    assert status.held_by.startswith(f'partition 2 of topic "{topic}": it has had no record')

    # On a quiet topic the watermark passes the last record, at the pace of the clock.
    started = time.monotonic()
    db.alter_stream("s", idle_after=SOON)
    status = timed.wait_for_watermark(95.5)
    assert status.watermark <= 95 + time.monotonic() - started
    assert status.held_by == "the clock, since all partitions are idle"

    topic.produce(records(60, partition=2))
    assert timed.caught_up().late == 1
    assert timed.column("cutoff", partition=2)[0] >= status.watermark


def test_idle_watermark_stays_behind_the_present(db, topic):
    topic.produce([Record({}, timestamp=round((time.time() + 240) * 1000))])
    timed = Timed(db)
    timed.create_stream(topic, event_time="kafka_timestamp", max_delay="10 min", idle_after=SOON)
    first = timed.caught_up().watermark
    assert timed.wait_until_held("all partitions are idle").watermark == first


def test_open_transaction_holds_the_watermark_and_untimed_records_do_not(db, broker, make_topic):
    topic = make_topic(partitions=3, config=FOREVER)
    topic.produce(records(100) + records(10, partition=1))
    producer = broker.transactional_producer()
    producer.begin_transaction()
    topic.produce(records(11, partition=1), producer)
    timed = Timed(db)
    timed.create_stream(topic, idle_after=SOON, filter="value ? 'at'", on_late="skip")

    def heartbeat_and_look(condition):
        topic.send({}, partition=2)
        return condition(timed.status())

    held = f'partition 1 of topic "{topic}": a Kafka transaction is open in it'
    wait_until(lambda: heartbeat_and_look(lambda s: s.held_by == held), "the open transaction")
    assert timed.status().watermark == 5

    producer.commit_transaction(60)
    wait_until(lambda: heartbeat_and_look(lambda s: s.watermark > 95), "the watermark to move on")
    assert timed.column("at", partition=1) == [10, 11]


def test_topic_that_does_not_exist_yet_holds_the_watermark(db, make_topic):
    first = make_topic(config=FOREVER)
    first.produce(records(100))
    timed = Timed(db)
    timed.create_stream(f"{first},{first}-later", idle_after=SOON, on_late="skip")
    timed.wait_for(lambda status: status.processed == 1 and status.lag == 0, "the record")
    assert timed.wait_until_held(f'topic "{first}-later"').watermark == NEVER


def test_watermark_is_read_in_the_callers_snapshot(db, make_topic):
    topic = make_topic(config=FOREVER)
    topic.produce(records(10))
    timed = Timed(db)
    timed.create_stream(topic)
    timed.caught_up()

    both = "SELECT seconds(kafkastream.watermark('s')), count(*) FROM seen"
    with db.another() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert reader.row(both) == (5, 1)
        topic.produce(records(20))
        timed.caught_up()
        assert reader.row(both) == (5, 1)
    assert db.row(both) == (15, 2)


@pytest.mark.slow
def test_watermark_keeps_moving_once_the_stream_has_given_up_its_workers(db, make_topic):
    topic = make_topic(config=FOREVER)
    topic.produce(records(100))
    timed = Timed(db)
    timed.create_stream(topic, idle_after=SOON)
    timed.caught_up()
    wait_until(lambda: not db.pids("worker"), "the workers to leave", timeout=120)
    timed.wait_for_watermark(timed.status().watermark + 12)


def test_added_partition_has_the_watermark_as_its_cutoff_and_then_holds_it(db, make_topic):
    topic = make_topic(config=FOREVER)
    topic.produce(records(100))
    timed = Timed(db)
    timed.create_stream(topic)
    assert timed.caught_up().watermark == 95

    topic.grow_to(2)
    topic.produce(records(50, 120, partition=1))
    timed.caught_up()
    topic.produce(records(500))
    status = timed.caught_up()
    assert (status.late, status.watermark) == (1, 115)
    assert timed.column("cutoff", partition=1) == [95, 95]


@pytest.mark.slow
def test_deleted_topic_of_a_pattern_becomes_idle(db, make_topic):
    gone = make_topic("timed-gone", config=FOREVER)
    gone.produce(records(10))
    make_topic("timed-kept", config=FOREVER).produce(records(100))
    timed = Timed(db)
    timed.create_stream("^timed-")
    assert timed.caught_up().watermark == 5
    gone.delete()
    db.alter_stream("s", idle_after=SOON)
    timed.wait_for_watermark(95)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_watermark_stands_still_in_an_outage(db, broker, make_topic, fault):
    topic = make_topic(partitions=2, config=FOREVER)
    topic.produce(records(100))
    timed = Timed(db)
    timed.create_stream(topic, idle_after="1 s")
    timed.wait_until_held("all partitions are idle")

    getattr(broker, fault)()
    during = timed.wait_until_held("it cannot be read from Kafka").watermark
    began = db.value("SELECT now()")
    wait_until(lambda: db.value("SELECT now() - %s > '3 s'", began), "three times idle_after")
    assert timed.status().watermark == during

    broker.revive()
    timed.wait_for_watermark(during + 3)


@pytest.mark.slow
def test_backlog_is_not_idleness(db, make_topic):
    topic = make_topic(partitions=2, config=FOREVER)
    topic.produce(records(*range(40)) + records(10_000, partition=1))
    timed = Timed(db)
    timed.create_stream(topic, idle_after=SOON, rate_limit=10, on_late="skip")

    def is_behind_the_records():
        watermark, done = db.row(
            "SELECT seconds(kafkastream.watermark('s')), count(*) FROM seen WHERE partition = 0"
        )
        assert done == 40 or watermark <= done - 5
        return done == 40

    wait_until(is_behind_the_records, "the backlog to be done")
    assert timed.wait_for_watermark(9995).late == 0


@pytest.mark.slow
def test_records_whose_time_becomes_readable_are_not_idleness(db, make_topic):
    """They got their cutoffs when they had no time, and only the first of them has failed."""
    topic = make_topic(config=FOREVER)
    topic.produce([record(100), *(record(101, key="k", odd=True) for _ in range(20))])
    timed = Timed(db)
    define = """CREATE OR REPLACE FUNCTION time_of(v jsonb) RETURNS text IMMUTABLE LANGUAGE plpgsql
                AS $$ BEGIN {} RETURN v->>'at'; END $$"""
    db.execute(define.format("IF v ? 'odd' THEN RAISE 'a bug'; END IF;"))
    timed.create_stream(
        topic,
        event_time="time_of(value)",
        idle_after=SOON,
        rate_limit=10,
        max_attempts=10**6,
        retry_delay="1 ms",
    )
    timed.wait_until_held("is being retried")
    db.execute(define.format(""))

    def is_done():
        watermark, done = db.row("SELECT seconds(kafkastream.watermark('s')), count(*) FROM seen")
        assert done == 21 or watermark <= 95
        return done == 21

    wait_until(is_done, "the records")
    timed.wait_for_watermark(96)


@pytest.mark.slow
def test_partitions_of_a_long_backlog_advance_together(db, make_topic):
    """Fetched at one rate, the sparse partition would be ten times as far in event time."""
    topic = make_topic(partitions=20, config=FOREVER)
    month, dense, sparse = 30 * 86400, 600_000, 150_000
    for partition, count, padding in ((0, dense, "x" * 200), (1, sparse, "")):
        topic.produce(record(month * n // count, partition, p=padding) for n in range(count))
    db.execute(
        "CREATE TABLE events (id serial, p text, kafka_partition int, kafka_event_time timestamptz)"
    )
    db.create_stream(
        "s", topic, target="events", event_time="kafka_timestamp", workers=1, on_late="skip"
    )
    db.catch_up("s", "5 min")
    assert db.count("events") == dense + sparse

    # The most records of the sparse partition that were ever ahead of the dense one.
    lead = db.value(
        """SELECT max(extract(epoch FROM kafka_event_time - coalesce(dense, %s)))
           FROM (SELECT *, max(kafka_event_time) FILTER (WHERE kafka_partition = 0)
                           OVER (ORDER BY id) AS dense
                 FROM events) e WHERE kafka_partition = 1""",
        START,
    )
    assert lead / month * sparse < 40_000


def private_megabytes(pids):
    """Of the largest of these processes. One that has just left counts as nothing."""
    sizes = [0]
    for pid in pids:
        with suppress(OSError):
            sizes += map(
                int, re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            )
    return max(sizes) / 1024


@pytest.mark.slow
def test_memory_stays_flat_through_a_long_backlog_on_unequal_partitions(
    make_postgres, broker, make_topic
):
    """No process needs more for the last twenty days of a month than for the first ten.

    The buffers are small. How far the default ones fill, and when, depends on the machine's load,
    and moves the consumer's peak by more than the growth that we look for.
    """
    db = make_postgres({"kafkastream.buffer_size": "2MB"}).create_database(broker=broker)
    db.execute("""ALTER SERVER kafka OPTIONS ("fetch.max.bytes" '250000')""")
    topic = make_topic(partitions=3, config=FOREVER)
    month, counts = 30 * 86400, (600_000, 150_000, 720)
    for partition, count in enumerate(counts):
        topic.produce(
            record(month * n // count, partition, f"{partition}-{n}", p="x" * 100)
            for n in range(count + 1)
        )
    db.execute("""
        CREATE TYPE event AS (p text);
        CREATE TABLE rung (timers int);
        CREATE FUNCTION wind(kafka_event_time timestamptz) RETURNS void LANGUAGE sql
            RETURN kafkastream.set_timer(kafka_event_time);
        CREATE FUNCTION ring(timers kafkastream.timer[]) RETURNS void LANGUAGE sql
            AS 'INSERT INTO rung VALUES (cardinality(timers))'""")

    # The rate limit keeps the buffers full, and leaves time to look at each part of the month.
    common = {"event_time": FROM_VALUE, "max_delay": "0", "idle_after": "1 day", "workers": 2}
    common["rate_limit"] = 80_000
    window = ("event", "SELECT count(p) AS n FROM records")
    starts = {
        "timers": lambda: db.create_stream(
            "timers", topic, processor="wind", on_timer="ring", **common
        ),
        "hours": lambda: db.call(
            "create_window", "hours", "kafka", str(topic), *window, size="1 hour", **common
        ),
    }
    for name, total in (("timers", "sum(timers) FROM rung"), ("hours", "sum(n) FROM hours")):
        starts[name]()
        peaks = defaultdict(float)

        def look(total=total, peaks=peaks):
            done = db.value(f"SELECT {total}") or 0
            for role in ("consumer", "worker"):
                part = role, "rest" if done > sum(counts) / 3 else "start"
                peaks[part] = max(peaks[part], private_megabytes(db.pids(role)))
            return done == sum(counts)

        wait_until(look, f"the month's {name}", timeout=300)
        print(name, dict(peaks))
        for role in ("consumer", "worker"):
            assert 0 < peaks[role, "rest"] < peaks[role, "start"] + 8, (name, peaks)
        db.call("drop_stream", name)
        wait_until(lambda: not db.pids("consumer") + db.pids("worker"), "the processes to leave")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["crash", "dump", "standby"])
def test_time_survives(private_db, make_postgres, make_topic, tmp_path, way):
    db, topic = private_db, make_topic(config=FOREVER)
    times = [n - n % 7 * 2 for n in range(100, 3100)]
    timed = Timed(db)
    timed.poison(1000)
    timed.create_stream(topic, max_attempts=10**6, retry_delay="1 ms", on_late="process")
    standby = make_postgres(primary=db.server).connect(db.dbname) if way == "standby" else None
    topic.produce(record(t, key=f"k{n}") for n, t in enumerate(times[:2000]))
    timed.db = standby or db
    held = timed.wait_for_watermark(max(times[:1000]) - 5).watermark

    if way == "crash":
        db.server.crash()
    elif way == "standby":
        db.server.stop("immediate")
        standby.server.promote()
    else:
        db.server.client("pg_dump", "-Fc", "-f", tmp_path / "dump", dbname=db.dbname)
        timed.db = copy = make_postgres().create_database(extension=False)
        copy.server.client("pg_restore", "-e", "-d", copy.dbname, tmp_path / "dump")
        copy.call("resume_stream", "s")
    assert timed.status().watermark == held

    timed.cure()
    topic.produce(records(*times[2000:]))
    status = timed.caught_up()
    assert timed.column("cutoff") == cutoffs_of(times)
    assert status.late == timed.db.count("seen WHERE at < cutoff") > 0
    assert status.watermark == max(times) - 5
