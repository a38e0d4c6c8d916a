"""With Kafka's and our default timeouts, output goes on soon after one broker of three is lost."""

import contextlib
import itertools
import threading
import time

import pytest

from harness.group import Group
from harness.topic import Record
from harness.wait import wait_until
from output import Output, publisher, rows_locked, wait_for_activity, wait_for_publisher

pytestmark = pytest.mark.slow

# From when the cluster does without the broker.
RECOVERY_SECONDS = 30

MARKERS = "__kafkastream_publishers"

SPREAD = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]


@contextlib.contextmanager
def load(source, output):
    """About 150 records a second."""
    stop = threading.Event()

    def produce():
        while not stop.wait(0.1):
            source.produce(Record(n, f"key-{n % 31}") for n in output.numbers(15))

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wait_for_output(db, timeout=60):
    """Wait for more than one transaction, as the first may have been under way."""
    for _ in range(2):
        before = wait_for_publisher(db).published
        wait_until(lambda n=before: publisher(db).published > n, "more output", timeout=timeout)


# Broker 2 coordinates groups, broker 3 transactions, and each leads a partition of the output.
@pytest.mark.parametrize(
    ("grouped", "fault", "number"),
    [
        *itertools.product([True], ["kill", "freeze"], [2, 3, 1]),
        *itertools.product([False], ["freeze"], [3, 1]),
        (False, "kill", 3),
    ],
)
def test_output_goes_on_without_one_broker(cluster, postgres, grouped, fault, number):
    # The input keeps its leader, so that only the output and the coordinators are at stake.
    staying = [n for n in cluster.brokers if n != number]
    source = cluster.create_topic(replicas=[[*staying, number]])
    target = cluster.create_topic(partitions=3, replicas=SPREAD)
    if grouped:
        db = Group(source, forward_to=target.name).add(postgres)
    else:
        db = postgres.create_database(broker=cluster)
        db.create_stream("s", source, forward_to=target.name)
    output = Output(db, target)
    victim = cluster.brokers[number]

    with load(source, output):
        wait_for_output(db)
        pids, mark = db.pids("publisher"), postgres.log_mark()
        getattr(victim, fault)()
        cluster.wait_until_replaced(victim)
        served_at = time.monotonic()
        wait_for_output(db, RECOVERY_SECONDS)
        took = time.monotonic() - served_at
        print(f"output went on {took:.1f} s after the cluster did")
        assert took < RECOVERY_SECONDS

        # A member that had not found its new coordinator would lose its session by then.
        while grouped and time.monotonic() < served_at + 15:
            wait_for_output(db)
        cluster.revive()
        wait_for_output(db)

    db.catch_up("s")
    output.check()
    wait_for_publisher(db, state="running", current_error=None)
    if grouped:
        assert "lost its partitions" not in postgres.log(mark)
        assert db.pids("publisher") == pids


def test_partition_without_a_leader_holds_up_no_other_of_a_group(cluster, postgres):
    one_copy = {"min.insync.replicas": 1}
    source = cluster.create_topic(partitions=2, replicas=[[2], [1]], config=one_copy)
    target = cluster.create_topic()
    group = Group(source, forward_to=target.name)
    first = group.add(postgres)
    group.settle()
    group.drop(first)
    source.produce(Record(n, partition=n) for n in (0, 1))
    cluster.brokers[1].stop()

    db = group.add(postgres)
    wait_for_publisher(db, published=1)
    db.wait_for_status("s", lambda status: source.name in (status.current_error or ""))
    cluster.revive()
    group.settle()
    assert sorted(message.value() for message in target.read()) == [b"0", b"1"]


def test_old_answer_from_a_deposed_leader_does_not_repeat_a_batch(cluster, postgres):
    db = postgres.create_database(broker=cluster)
    output = Output(db, cluster.create_topic(replicas=[[2, 3, 1]]))
    output.publish(10)
    cluster.reassign(MARKERS, 0, [1, 2, 3])
    output.publish(10)
    deposed = cluster.brokers[1]
    deposed.freeze()
    cluster.wait_until_replaced(deposed)

    # Kafka commits a batch, and the publisher ends before it can record that.
    with contextlib.ExitStack() as outbox_lock:
        with rows_locked(db, "stamp"):
            output.produce(10)
            outbox_lock.enter_context(rows_locked(db, "outbox"))
        pid = wait_for_activity(db, "query = 'deleting what was sent' AND wait_event_type = 'Lock'")

        # With no controller to tell it otherwise, the broker takes itself for the leader.
        cluster.controller.freeze()
        deposed.thaw()
        address = deposed.address("PLAINTEXT")
        db.execute('ALTER SERVER kafka OPTIONS (SET "bootstrap.servers" %s)', address)
        db.terminate(pid)
        mark = db.server.log_mark()

    # A librdkafka without leader epochs can also send the barrier to that broker, and wait there.
    lacks_epochs = postgres.stage.build.librdkafka_version.startswith("2.0.")

    def has_answer():
        if lacks_epochs and "to take 1 record(s)" in db.server.log(mark):
            return True
        row = publisher(db)
        return row.backlog == 0 or f'the end of topic "{MARKERS}"' in (row.current_error or "")

    wait_until(has_answer, "the publisher to act on the old answer, or to doubt it", timeout=90)
    cluster.revive()
    output.check()
