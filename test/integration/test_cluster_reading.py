"""Reading from a replicated cluster in which one broker is out of reach, or a log is cut."""

import pytest

from audit import Audit


@pytest.fixture
def db(postgres, cluster):
    return postgres.create_database(broker=cluster)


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
