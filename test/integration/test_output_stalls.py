"""A publisher that Kafka leaves waiting, or misinforms, says so and goes on exactly once."""

import psycopg
import pytest
from confluent_kafka import KafkaError

from harness.group import Group
from harness.wait import wait_until
from output import Output, publisher, rows_locked, values, wait_for_complaint, wait_for_publisher
from relay import (
    ADD_OFFSETS_TO_TRANSACTION,
    COMMIT_OFFSETS_IN_TRANSACTION,
    END_TRANSACTION,
    FETCH,
    INIT_PRODUCER_ID,
    JOIN_GROUP,
    OFFSET_FETCH,
    PRODUCE,
)

SLOW = pytest.mark.slow
MARKERS = "__kafkastream_publishers"
SHORT_DEADLINE = {"socket.timeout.ms": 5000}

COUNTS = """
CREATE TABLE counts (key text PRIMARY KEY, total int NOT NULL, kafka_partition int);
CREATE FUNCTION count_up(kafka_key text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO counts VALUES (kafka_key, 1)
    ON CONFLICT (key) DO UPDATE SET total = counts.total + 1 $$;
"""

# The request, whether Kafka gets it, and what the complaint says.
STEPS = {
    "send": (PRODUCE, False, "record(s)"),
    "offsets": (ADD_OFFSETS_TO_TRANSACTION, False, "take the group's offsets"),
    "offsets taken": (COMMIT_OFFSETS_IN_TRANSACTION, True, "take the group's offsets"),
    "commit": (END_TRANSACTION, False, "commit a transaction"),
    "answer": (END_TRANSACTION, True, "commit a transaction"),
}


@pytest.fixture
def output(postgres, relay):
    db = postgres.create_database()
    db.create_server(relay.bootstrap, options=SHORT_DEADLINE)
    return Output(db, relay.broker.create_topic())


@pytest.fixture
def group(relay):
    """It counts by key, and forwards to `group.output`. It has no member yet."""
    output = relay.broker.create_topic()
    settings = {"processor": "count_up", "state_tables": ["counts"], "forward_to": output.name}
    group = Group(relay.broker.create_topic(), COUNTS, options=SHORT_DEADLINE, **settings)
    group.output = output
    group.topic.send(0, "k")
    return group


def watch_for_new_producer(relay):
    """A condition that holds once a producer has asked to take over a transactional id."""
    before = relay.seen[INIT_PRODUCER_ID]
    return lambda: relay.seen[INIT_PRODUCER_ID] > before


def held_up_lines(server, mark):
    return [line for line in server.log(mark).splitlines() if "is held up" in line]


@SLOW
@pytest.mark.parametrize("step", ["send", "commit", "answer"])
def test_publisher_gives_up_on_a_call_that_kafka_does_not_answer(output, relay, step):
    db = output.db
    output.publish(5)
    pids, mark = db.pids("publisher"), db.server.log_mark()
    api, delivered, complaint = STEPS[step]
    with relay.holding(api, delivered=delivered):
        has_started_again = watch_for_new_producer(relay)
        output.produce(10)
        wait_for_complaint(db, complaint)
        wait_until(has_started_again, "a new producer")
    output.check()
    wait_for_publisher(db, state="running", current_error=None)
    assert db.pids("publisher") == pids
    assert len(held_up_lines(db.server, mark)) == 1


@pytest.mark.parametrize(
    "step",
    [pytest.param(step, marks=[] if step == "answer" else SLOW) for step in STEPS],
)
def test_member_keeps_its_state_when_kafka_does_not_answer(group, relay, postgres, step):
    db = group.join(group.prepare(postgres, relay.bootstrap))
    group.settle()
    pids, mark = db.pids("publisher"), postgres.log_mark()
    api, delivered, complaint = STEPS[step]
    with relay.holding(api, delivered=delivered):
        has_started_again = watch_for_new_producer(relay)
        group.topic.send(1, "k")
        wait_for_complaint(db, complaint)
        wait_until(has_started_again, "a new producer")
    group.topic.send(2, "k")
    group.settle()
    assert values(group.output) == [b"0", b"1", b"2"]
    assert db.value("SELECT total FROM counts") == 3
    assert db.pids("publisher") == pids
    wait_for_publisher(db, state="running", current_error=None, published=3)
    assert len(held_up_lines(postgres, mark)) == 1


@SLOW
@pytest.mark.parametrize(
    ("api", "complaint"), [(INIT_PRODUCER_ID, "start transactions"), (FETCH, MARKERS)]
)
def test_publisher_that_cannot_start_says_why(output, relay, api, complaint):
    db = output.db
    output.publish(5)
    with relay.diverting(api) as siding:
        db.terminate(db.pids("publisher")[0])
        output.produce(5)
        wait_for_complaint(db, complaint)
        wait_until(lambda: len(siding.requests) > 1, "it to ask again")
    output.check()
    wait_for_publisher(db, state="running", current_error=None)


@SLOW
@pytest.mark.every_librdkafka
def test_a_dead_broker_does_not_hide_the_hint_about_replicas(db, make_broker):
    """In a cluster, its refusals are the last error while writes wait for replicas in sync."""
    far = make_broker()
    db.create_server(far.bootstrap, "far")
    topic = far.create_topic()

    # A producer is dropped if it connects during a commit, which a new one may still do.
    for count in (1, 2):
        db.call("produce", "far", topic.name, "sent")
        wait_for_publisher(db, "far", backlog=0, published=count)
    far.kill()
    db.call("produce", "far", topic.name, "held")
    complaint = wait_for_complaint(db, "Connection refused", "far")
    assert '"bootstrap.servers"' in complaint
    assert "replicas in sync" in complaint


@SLOW
def test_waiting_to_start_transactions_gives_the_hint_about_replicas(output, relay):
    with relay.diverting(INIT_PRODUCER_ID):
        output.produce(5)
        assert "replicas in sync" in wait_for_complaint(output.db, "start transactions")
    output.check()


@SLOW
@pytest.mark.parametrize(
    ("api", "complaint"),
    [(JOIN_GROUP, "finish a rebalance"), (OFFSET_FETCH, "give the offsets"), (FETCH, "-changelog")],
)
def test_server_that_cannot_join_or_restore_says_why(group, relay, postgres, api, complaint):
    first = group.add(postgres)
    group.settle()
    group.drop(first)
    mark = postgres.log_mark()
    with relay.diverting(api):
        db = group.join(group.prepare(postgres, relay.bootstrap))
        db.wait_for_status("s", lambda status: complaint in (status.current_error or ""))
    group.settle()
    assert db.value("SELECT total FROM counts") == 1
    assert db.status("s").current_error is None
    assert sum(complaint in line for line in held_up_lines(postgres, mark)) == 1


@SLOW
def test_publisher_that_waits_for_a_lock_says_so(output):
    db = output.db
    output.publish(5)
    with rows_locked(db, "stamp"):
        output.produce(5)
        assert '"stamp"' in wait_for_complaint(db, "Another session holds a lock")
    output.check()
    wait_for_publisher(db, state="running", current_error=None)


@SLOW
def test_transaction_that_another_left_open_holds_up_only_a_publisher_that_starts(output, relay):
    db = output.db
    output.publish(5)
    other = relay.broker.transactional_producer()
    other.begin_transaction()
    other.produce(MARKERS, "{}", "another publisher")
    assert other.flush(60) == 0
    output.produce(5)
    wait_for_publisher(db, backlog=0)

    db.terminate(db.pids("publisher")[0])
    output.produce(5)
    wait_for_complaint(db, "another publisher has left open")
    assert publisher(db).backlog == 5
    relay.broker.abort_transactions()
    output.check()
    wait_for_publisher(db, state="running", current_error=None)


def test_one_stale_answer_about_the_marker_topic_does_not_stop_the_publisher(output, relay):
    db = output.db
    output.publish(5)
    with relay.denying(MARKERS, seconds=1):
        db.terminate(db.pids("publisher")[0])
        output.produce(5)
        wait_until(lambda: (row := publisher(db)).backlog == 0 or row.state == "stopped")
    assert publisher(db).state != "stopped"
    output.check()


def test_stale_answers_about_the_marker_topic_do_not_repeat_the_first_batch(output, relay):
    db = output.db
    with relay.holding(END_TRANSACTION, delivered=True) as trap:
        output.produce(5)
        trap.wait()
        with relay.denying(MARKERS, seconds=2):
            sent = relay.seen[PRODUCE]
            db.terminate(db.pids("publisher")[0])
            wait_until(lambda: publisher(db).backlog == 0 or relay.seen[PRODUCE] > sent)
    output.check()


def test_stale_answer_about_the_dedup_topic_does_not_stop_the_group(group, relay, postgres):
    db = group.join(group.prepare(postgres, relay.bootstrap))
    group.settle()
    with relay.denying(group.log("dedup").name, seconds=1) as asked_at:
        # The running member's own surveys must not use up the second.
        db.terminate(db.pids("publisher")[0])
        asked_at.clear()
        group.topic.send(1, "k")
        db.catch_up("s")
    assert db.value("SELECT total FROM counts") == 2


def test_invalid_record_without_a_key_takes_no_other_with_it(output, relay):
    db = output.db
    name = output.topic.name
    with relay.refusing(name, b"invalid", KafkaError.INVALID_RECORD):
        with db.transaction():
            for value in ("first", "invalid", "last"):
                db.call("produce", "kafka", name, value)
        wait_for_publisher(db, backlog=0)
    assert db.column("SELECT value_text FROM kafkastream.outbox") == ["invalid"]
    assert values(output.topic) == [b"first", b"last"]


def test_refusal_to_create_a_topic_has_the_brokers_reason(group, relay, postgres):
    # Kafka takes dots and underscores for the same character.
    rival = relay.broker.create_topic(group.log("dedup").name.replace("_", "."))
    db = group.add(postgres)
    assert f"collides with existing topic: {rival}" in wait_for_complaint(db, "could not create")


def test_catch_up_reads_a_backlog_once_however_long_it_waits(output):
    db = output.db
    source = output.topic.broker.create_topic()
    source.send("forwarded")
    output.publish(1)
    read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
              WHERE relnamespace = 'kafkastream_internal'::regnamespace AND relname ^@ 'outbox'"""
    with output.held_before_stamp(2000):
        db.create_stream("s", source, forward_to=source.broker.create_topic().name)
        wait_for_publisher(db, backlog=2001)
        output.produce(2000)
        with db.another() as waiter, waiter.transaction():
            before = waiter.value(read)
            with pytest.raises(psycopg.Error, match="still being published"), waiter.transaction():
                waiter.catch_up("s", "2 s")
            assert waiter.value(read) - before < 4000
    db.catch_up("s")
    output.check()
