"""Reading from a replicated cluster in which one broker is out of reach, or a log is cut."""

import contextlib

import pytest

from audit import Audit
from harness.system import frozen
from harness.wait import wait_until
from losses import advised_calls, check_numbers, wait_for_loss


@pytest.fixture
def db(postgres, cluster):
    return postgres.create_database(broker=cluster)


@pytest.mark.slow
def test_an_unreachable_broker_costs_only_the_partitions_that_it_leads(db, cluster):
    elsewhere = cluster.create_topic(partitions=2, replicas=[[2, 3], [3, 2]])
    partly = cluster.create_topic(partitions=2, replicas=[[2, 3], [1, 2]])
    cluster.hide(1)
    cluster.elect_preferred_leaders()
    audit = Audit(db)

    # Each call asks Kafka afresh, and one request in three could go to the hidden broker.
    audit.create_stream(elsewhere, "unaffected")
    for _ in range(15):
        audit.produce(elsewhere, 2)
        db.catch_up("unaffected")
    assert db.status("unaffected").last_error is None

    audit.produce(partly, 10, partition=0)
    audit.produce(partly, 10, partition=1)
    audit.create_stream(partly)
    status = db.wait_for_status("audit", state="retrying", processed=10)
    assert "the leader of partition 1, broker 1 at 127.0.0.1:" in status.current_error

    cluster.reassign(partly, 1, [2, 1])
    audit.check()
    db.wait_for_status("audit", state="running", current_error=None)


@pytest.mark.parametrize("paused", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_log_that_an_unclean_election_has_cut_stops_the_stream(db, cluster, paused):
    unclean = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    topic = cluster.create_topic(replicas=[[1, 2], [3, 1]], config=unclean)
    first, second = cluster.brokers[1], cluster.brokers[2]
    audit = Audit(db)
    audit.produce(topic, 100, partition=1)
    audit.produce(topic, 1000, partition=0)
    second.stop()
    audit.produce(topic, 1000, partition=0)
    audit.create_stream(topic)
    audit.check()

    # The stream sees the new leader's log only once it is longer than the old one.
    if paused:
        db.call("pause_stream", "audit")
    with contextlib.nullcontext() if paused else frozen(*db.pids("consumer")):
        first.kill()
        second.start()
        audit.produce(topic, 3000, partition=0, producer=cluster.new_producer())
    if paused:
        db.call("resume_stream", "audit")

    message = wait_for_loss(db)
    assert audit.count() == 2100
    assert advised_calls(message) == [f"SELECT kafkastream.seek_stream('audit', '{topic}', 0, 0)"]
    assert "give the offset of the cut instead" in message
    db.call("seek_stream", "audit", topic.name, 0, 1000)
    first.start()
    check_numbers(db, audit)


@pytest.mark.slow
@pytest.mark.librdkafka("2.1.0")
def test_a_cut_in_a_compacted_topic_is_known_by_the_leader_epoch(db, cluster):
    config = {
        "unclean.leader.election.enable": "true",
        "min.insync.replicas": "1",
        "cleanup.policy": "compact",
    }
    topic = cluster.create_topic(replicas=[[1, 2]], config=config)
    first, second = cluster.brokers[1], cluster.brokers[2]
    audit = Audit(db)
    audit.produce(topic, 10, keys=100)
    second.stop()
    audit.produce(topic, 10, keys=100)
    audit.create_stream(topic)
    audit.check()
    db.call("pause_stream", "audit")
    first.kill()
    second.start()
    audit.produce(topic, 1, producer=cluster.new_producer())
    first.start()
    cluster.wait_until_in_sync()

    # A marker leaves no record at offset 19, just as compaction would.
    producer = cluster.transactional_producer()
    producer.begin_transaction()
    audit.produce(topic, 8, producer=producer)
    producer.commit_transaction(60)
    wait_until(lambda: topic.end_offsets() == [20], "the marker")
    audit.produce(topic, 10, producer=cluster.new_producer())
    db.call("resume_stream", "audit")
    wait_for_loss(db)
    assert audit.count() == 20
