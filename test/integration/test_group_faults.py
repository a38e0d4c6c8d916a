"""Servers of a group come, go, crash and freeze under load, and nothing is lost or repeated."""

import contextlib
import struct
import threading

import pytest
from confluent_kafka import KafkaError

from bank import COUNTS, Bank
from harness import wire
from harness.group import Group, frozen_server
from harness.topic import Record
from harness.wait import wait_until
from relay import (
    ADD_OFFSETS_TO_TRANSACTION,
    ANY,
    COMMIT_OFFSETS_IN_TRANSACTION,
    END_TRANSACTION,
    PRODUCE,
)


@contextlib.contextmanager
def load(bank):
    stop = threading.Event()

    def produce():
        while not stop.wait(0.02):
            bank.produce(25)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wait_for_work(bank, db):
    target = db.status("s").processed + bank.random.randrange(20, 200)
    db.wait_for_status("s", lambda status: status.processed >= target)


def others(bank, db):
    return [member for member in bank.members if member is not db]


def stop_cleanly(bank, db):
    db.server.stop()
    bank.wait_until_spread(others(bank, db))
    db.server.start()


def crash(bank, db):
    db.server.stop("immediate")
    if bank.random.random() < 0.5:
        bank.wait_until_spread(others(bank, db))
    db.server.start()


def freeze(bank, db):
    with frozen_server(db.server):
        bank.wait_until_spread(others(bank, db))
        wait_for_work(bank, others(bank, db)[0])


def end_a_process(bank, db):
    role = bank.random.choice(["consumer", "worker", "publisher"])
    db.terminate(wait_until(lambda: db.pids(role), f"a {role}")[0])


def alter(bank, db):
    db.alter_stream("s", workers=bank.random.randint(1, 4), batch_size=bank.random.randint(1, 50))


def drop_and_create(bank, db):
    bank.drop(db)
    bank.join(db)


def run(make_topic, make_postgres, postgres, seed, faults):
    bank = Bank(make_topic, partitions=6, seed=seed, workers=3)
    bank.produce(2000)
    with load(bank):
        for _ in range(3):
            wait_for_work(bank, bank.add(make_postgres()))
        for fault in faults(bank.random):
            db = bank.random.choice(bank.members)
            bank.wait_until_spread()
            wait_for_work(bank, db)
            fault(bank, db)
    bank.check(postgres)


@pytest.mark.every_librdkafka
def test_a_group_ends_like_one_server(make_topic, make_postgres, postgres):
    run(make_topic, make_postgres, postgres, 0, lambda _: [stop_cleanly, crash, freeze])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 21))
def test_a_group_ends_like_one_server_whatever_happens(make_topic, make_postgres, postgres, seed):
    faults = [stop_cleanly, crash, freeze, end_a_process, alter, drop_and_create]
    run(make_topic, make_postgres, postgres, seed, lambda random: random.sample(faults, 6))


LZ4_FRAME = b"\x04\x22\x4d\x18"
STEPS = {
    "send": (PRODUCE, False),
    "offsets": (ADD_OFFSETS_TO_TRANSACTION, False),
    "offsets taken": (COMMIT_OFFSETS_IN_TRANSACTION, True),
    "commit": (END_TRANSACTION, False),
    "answer": (END_TRANSACTION, True),
}
USUAL = [("crash", "answer"), ("freeze", "offsets taken")]


@pytest.fixture
def relayed(relay, make_postgres, postgres):
    """A bank whose first server reaches Kafka through the relay, and whose second does not."""
    relay.broker.revive()
    bank = Bank(relay.broker.create_topic, partitions=2)
    bank.produce(1000)
    bank.join(bank.prepare(make_postgres(), relay.bootstrap))
    bank.add(postgres)
    bank.settle()
    return bank


@pytest.mark.parametrize(
    ("fault", "step"),
    [
        pytest.param(fault, step, marks=[] if (fault, step) in USUAL else pytest.mark.slow)
        for fault in ("crash", "freeze", "connection")
        for step in STEPS
    ],
)
def test_a_failure_at_any_step_of_publishing(relayed, relay, postgres, fault, step):
    db, other = relayed.members
    api, delivered = STEPS[step]
    with relay.holding(api, delivered=delivered) as trap:
        relayed.produce(500)
        trap.wait()
        if fault == "crash":
            db.server.stop("immediate")
            relayed.settle([other])
            db.server.start()
        elif fault == "freeze":
            with frozen_server(db.server):
                relayed.produce(500)
                relayed.settle([other])
    relayed.produce(500)
    relayed.check(postgres)


@pytest.mark.slow
@pytest.mark.every_librdkafka
def test_the_changelog_is_compressed_unless_the_broker_refuses_that(relay, postgres):
    relay.broker.revive()
    topic = relay.broker.create_topic()
    group = Group(topic, COUNTS, processor="count_up", state_tables=["counts"])
    topic.produce(Record(1, f"k{n}") for n in range(100))
    db = group.prepare(postgres, relay.bootstrap)
    with relay.refusing(group.log().name, LZ4_FRAME, KafkaError.UNSUPPORTED_COMPRESSION_TYPE):
        group.join(db)
        group.settle()
    assert "compression" in db.status("s").last_error.lower()
    group.drop(db)
    group.add(postgres)
    group.settle()
    assert group.rows("SELECT count(*), sum(total) FROM counts") == [(100, 100)]


def test_a_commit_that_arrives_late_does_not_end_the_next_transaction(relayed, relay, postgres):
    with relay.diverting(END_TRANSACTION) as commit:
        relayed.produce(100)
        commit.wait()
    relayed.settle()

    with relay.diverting(PRODUCE, naming=relayed.output.name) as output:
        relayed.produce(100)
        output.wait()
        _throttle, error = struct.unpack_from(">ih", commit.deliver())
    assert error == KafkaError.INVALID_PRODUCER_EPOCH
    relayed.check(postgres)


@pytest.mark.every_librdkafka
def test_a_server_that_is_cut_off_knows_that_its_rows_are_not_current(relayed, relay, postgres):
    db, other = relayed.members
    with load(relayed), relay.holding(ANY):
        wait_until(lambda: relayed.partitions(other) == [0, 1], "the other server to take over")
        wait_until(lambda: relayed.partitions(db) == [], "the server to notice")
        assert db.count("accounts") > 0
        wait_for_work(relayed, other)
    assert "has lost its partitions" in db.server.log()
    relayed.check(postgres)


def expel_only_member(group):
    broker = group.topic.broker
    (member,) = broker.admin.describe_consumer_groups([group.id])[group.id].result().members
    wire.expel(broker.ports["PLAINTEXT"], group.id, member.member_id)


@pytest.mark.every_librdkafka
def test_kafka_fences_a_server_that_does_not_know_of_its_loss(make_topic, postgres):
    deaf = {"heartbeat.interval.ms": 200_000, "session.timeout.ms": 290_000}
    bank = Bank(make_topic, partitions=2, options=deaf)
    bank.produce(1000)
    stale = bank.add(postgres)
    bank.settle()
    expel_only_member(bank)
    bank.options = None
    heir = bank.add(postgres)
    bank.settle([heir])

    processed, mark = stale.status("s").processed, postgres.log_mark()
    bank.produce(500)
    stale.wait_for_status("s", lambda status: status.processed > processed)
    # In the status, a bad record's error can come before it or replace it.
    postgres.wait_for_log("Unknown member", mark)
    bank.check(postgres, [heir])


@pytest.mark.slow
def test_a_group_outlasts_its_broker(make_topic, broker, postgres):
    bank = Bank(make_topic)
    bank.produce(20_000)
    for _ in range(2):
        wait_for_work(bank, bank.add(postgres, rate_limit=1000))
    broker.kill()
    wait_until(lambda: not any(map(bank.partitions, bank.members)), "the servers to give up")
    broker.start()
    bank.check(postgres)


@pytest.mark.every_librdkafka
def test_leaving_a_group_whose_broker_has_gone_does_not_crash_the_server(relay, postgres):
    relay.broker.revive()
    bank = Bank(relay.broker.create_topic, partitions=1)
    db = bank.join(bank.prepare(postgres, relay.bootstrap))
    bank.wait_until_spread()
    mark = postgres.log_mark()
    relay.broker.kill()
    bank.drop(db)
    wait_until(lambda: not db.pids("publisher"), "the member to leave")
    assert not postgres.crashed(mark)
