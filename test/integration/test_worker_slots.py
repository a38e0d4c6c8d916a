"""Streams that outnumber the worker slots: idle ones use none, and busy ones take turns."""

import pytest

from audit import Audit
from harness.wait import wait_until

SEEN = """
CREATE TABLE seen (stream text, n int);
CREATE FUNCTION see(n int) RETURNS void LANGUAGE sql AS $$
    INSERT INTO seen VALUES (substr(current_setting('application_name'), 13), n);
    SELECT pg_sleep({delay}) $$"""

PRODUCE_UNTIL_SEEN = """
CREATE SEQUENCE sent;
CREATE PROCEDURE produce_until_seen(topic text) LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT EXISTS (SELECT FROM seen) LOOP
        PERFORM kafkastream.produce('kafka', topic, nextval('sent')::text);
        COMMIT;
    END LOOP;
END $$"""


def create_streams(db, topic, count, delay=0, **settings):
    db.execute(SEEN.format(delay=delay))
    names = [f"s{number}" for number in range(count)]
    for name in names:
        db.create_stream(name, topic, processor="see", **settings)
    return names


def records_by_stream(db):
    return dict(db.rows("SELECT stream, array_agg(n ORDER BY n) FROM seen GROUP BY stream"))


def test_28_quiet_streams_run_on_32_slots_and_the_next_waits_for_room(make_postgres, broker, topic):
    db = make_postgres({"max_worker_processes": 32}).create_database(broker=broker)
    names = create_streams(db, topic, 28)
    for n in range(2):
        topic.send(n)
        for name in names:
            db.catch_up(name)
    assert records_by_stream(db) == {name: [0, 1] for name in names}
    assert db.count("kafkastream.status WHERE state = 'running' AND current_error IS NULL") == 28

    db.create_stream("extra", topic, processor="see")
    assert "cannot run until" in db.notices[-1]
    db.wait_for_status(
        "extra", lambda status: status.current_error, limited_by="worker slots", processed=0
    )
    db.call("pause_stream", "s0")
    db.wait_for_status("extra", state="running", processed=2)


@pytest.mark.parametrize(
    "settings",
    [{"max_worker_processes": 8}, {"kafkastream.max_workers": 1}],
    ids=["max_worker_processes", "max_workers"],
)
def test_busy_streams_take_turns_at_one_slot(make_postgres, broker, topic, settings):
    db = make_postgres(settings).create_database(broker=broker)
    topic.produce(range(100_000))
    names = create_streams(db, topic, 3, delay=0.01, workers=1)
    for name in names:
        db.wait_for_status(name, lambda status: status.processed > 0)

    # With eight slots, the first three now use all that are left.
    names.append("s3")
    db.create_stream("s3", topic, processor="see", workers=1)

    # No stream can reach the end of its backlog, so each gets further only by a turn of its own.
    for _ in range(3):
        for name in names:
            before = db.status(name).processed
            db.wait_for_status(name, lambda status, before=before: status.processed > before)
    for name in names:
        db.call("pause_stream", name)
    for records in records_by_stream(db).values():
        assert records == list(range(len(records)))


def test_streams_share_the_last_slot_while_stuck_batches_hold_the_rest(
    make_postgres, broker, make_topic
):
    db = make_postgres({"max_worker_processes": 10}).create_database(broker=broker)
    quiet, stuck = make_topic(), make_topic()
    names = create_streams(db, quiet, 2, delay=0.01, workers=1)
    audit = Audit(db)
    audit.block(*range(100))
    audit.produce(stuck, 100, keys=None)
    audit.create_stream(stuck, workers=16, batch_size=1, timeout="5 min")
    db.wait_for_status("audit", busy_workers=4)

    quiet.produce(range(100_000))
    for name in names:
        db.wait_for_status(name, lambda status: status.processed > 100)
    audit.unblock()
    audit.check()


def test_idle_publishers_make_way_for_a_stream_that_finds_no_slot(
    make_postgres, broker, make_topic
):
    server = make_postgres({"max_worker_processes": 8})
    db, other = (server.create_database(broker=broker) for _ in range(2))
    topic, output = make_topic(), make_topic()
    names = create_streams(db, topic, 4, workers=1)
    for name in names:
        db.catch_up(name)

    def keep_both_publishers_awake():
        for each in (db, other):
            each.execute("SELECT kafkastream.produce('kafka', %s, 'x'::text)", output.name)

    def both_run():
        keep_both_publishers_awake()
        return db.pids("publisher") and other.pids("publisher")

    def has_arrived():
        keep_both_publishers_awake()
        return db.count("seen") == len(names)

    wait_until(both_run, "the publishers to take the last two slots")
    topic.send(1)
    wait_until(has_arrived, "every stream to get a worker")


def test_a_busy_stream_leaves_the_last_slot_to_a_publisher_that_needs_it(
    make_postgres, broker, make_topic
):
    # The two launchers and the consumer leave one slot, which the stream's worker takes.
    db = make_postgres({"max_worker_processes": 4}).create_database(broker=broker)
    topic, output = make_topic(), make_topic()
    topic.produce(range(100_000))
    (name,) = create_streams(db, topic, 1, delay=0.01, workers=1)
    db.wait_for_status(name, lambda status: status.processed > 0)

    db.execute("SELECT kafkastream.produce('kafka', %s, 'x'::text)", output.name)
    wait_until(lambda: db.count("kafkastream.outbox") == 0, "the record to be published")
    before = db.status(name).processed
    db.wait_for_status(name, lambda status: status.processed > before)


def test_a_publisher_that_is_never_idle_leaves_the_last_slot_to_a_stream(
    make_postgres, broker, make_topic
):
    db = make_postgres({"max_worker_processes": 4}).create_database(broker=broker)
    topic, output = make_topic(), make_topic(partitions=1)
    (name,) = create_streams(db, topic, 1, workers=1)
    db.catch_up(name)
    db.execute(PRODUCE_UNTIL_SEEN)
    db.execute("SELECT kafkastream.produce('kafka', %s, nextval('sent')::text)", output.name)
    wait_until(lambda: db.status(name).workers == 0 and db.pids("publisher"), "the publisher")

    topic.send(1)
    db.execute("SET statement_timeout = '60 s'")
    db.execute("CALL produce_until_seen(%s)", output.name)
    wait_until(lambda: db.count("kafkastream.outbox") == 0, "the rest to be published")
    (last,) = db.column("SELECT last_value FROM sent")
    assert [int(message.value()) for message in output.read()] == list(range(1, last + 1))
