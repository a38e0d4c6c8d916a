"""On a replicated cluster, totals stay exact and work goes on through the faults of its nodes."""

import concurrent.futures
import time

import pytest

from harness.cluster import COORDINATOR_REPLICAS, Cluster
from harness.kafka import DEFAULT_PROPERTIES
from harness.wait import wait_until
from output import Output, publisher, wait_for_publisher
from traffic import PATIENCE, Traffic

# Each of them also leads a third of the partitions. Broker 1 does nothing else.
ROLES = {
    "partition_leader": lambda cluster: cluster.brokers[1],
    "group_coordinator": Cluster.group_coordinator,
    "transaction_coordinator": Cluster.transaction_coordinator,
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def traffic(cluster, postgres):
    old_topics = [name for name in cluster.metadata().topics if name not in COORDINATOR_REPLICAS]
    if old_topics:
        concurrent.futures.wait(cluster.admin.delete_topics(old_topics).values())
    with Traffic(cluster, postgres) as traffic:
        traffic.expect_progress("after the start")
        yield traffic
        cluster.revive()


@pytest.mark.parametrize(
    ("fault", "role"),
    [
        slow("kill", "partition_leader"),
        slow("kill", "group_coordinator"),
        ("kill", "transaction_coordinator"),
        slow("freeze", "partition_leader"),
        ("freeze", "group_coordinator"),
        slow("freeze", "transaction_coordinator"),
    ],
)
def test_work_goes_on_without_one_broker(cluster, traffic, fault, role):
    broker = ROLES[role](cluster)
    mark = traffic.server.log_mark()
    getattr(broker, fault)()
    cluster.wait_until_replaced(broker)
    traffic.expect_progress("after the broker was replaced")
    cluster.revive()
    traffic.expect_progress("after the broker returned")
    traffic.check()
    assert "has lost its partitions" not in traffic.server.log(mark)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_work_goes_on_without_the_controller(cluster, traffic, fault):
    getattr(cluster.controller, fault)()
    sessions_end = time.monotonic() + DEFAULT_PROPERTIES["broker.session.timeout.ms"] / 1000
    while time.monotonic() < sessions_end:
        traffic.expect_progress("after the controller failed")
    traffic.expect_progress("after the brokers' sessions with it ran out")
    cluster.revive()
    traffic.expect_progress("after the controller returned")
    traffic.check()


@pytest.mark.slow
def test_work_goes_on_through_a_rolling_restart(cluster, traffic):
    for node in cluster.nodes:
        node.stop()
        traffic.expect_progress("after a node stopped")
        node.start()
        cluster.wait_until_in_sync()
    cluster.elect_preferred_leaders()
    traffic.expect_progress("after the leaders moved back")
    traffic.check()


def move_everything_off(cluster, number):
    """Every topic's partitions, including the extension's own and the coordinators'."""
    for topic, partition in cluster.partitions():
        others = [n for n in cluster.brokers if n != number]
        cluster.reassign(topic, partition.id, others[:: -1 if partition.id % 2 else 1])


def test_work_goes_on_through_a_reassignment(cluster, traffic):
    move_everything_off(cluster, 2)
    traffic.expect_progress("after the partitions left broker 2")
    move_everything_off(cluster, 3)
    traffic.expect_progress("after the partitions moved from broker 3 to broker 2")
    traffic.check()


@pytest.mark.slow
def test_a_dead_advertised_address_does_not_hold_up_the_other_brokers_work(cluster, traffic):
    move_everything_off(cluster, 1)
    cluster.hide(1)
    traffic.expect_progress("after the address died")

    # A new client sends its first requests to any broker, so let each choose several times.
    for _ in range(3):
        for db in [traffic.db, *traffic.bank.members]:
            for pid in db.pids("consumer") + db.pids("publisher"):
                db.terminate(pid)
        traffic.expect_progress("after the processes restarted")
    cluster.revive()
    traffic.check()


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [[1], [1, 2]], ids=["of_one_topic", "of_every_topic"])
def test_the_publisher_says_that_too_few_replicas_are_in_sync(cluster, traffic, stopped):
    db = traffic.db
    fragile = Output(db, cluster.create_topic(replicas=[[3, 1]]))
    fragile.produce(10)
    traffic.expect_progress("after the topic was first used")
    for number in stopped:
        cluster.brokers[number].stop()
    wait_until(lambda: cluster.partition(fragile.topic).isrs == [3], "one replica in sync")

    fragile.produce(10)
    wait_until(
        lambda: "in sync" in (publisher(db).current_error or ""),
        "the hint about replicas",
        timeout=PATIENCE + 10,
    )
    assert publisher(db).backlog >= 10

    cluster.revive()
    traffic.expect_progress("after the replicas caught up")
    wait_for_publisher(db, current_error=None)
    traffic.check()
    fragile.check()
