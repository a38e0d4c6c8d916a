"""On three brokers, a group with every feature ends like one server, whatever fails meanwhile."""

import pytest

from full_bank import FullBank
from harness.group import frozen_server
from harness.wait import wait_until
from test_group_faults import alter, crash, drop_and_create, end_a_process, others, stop_cleanly

RECORDS_A_FAULT = 900


def has_run_dry(bank, db):
    """Whether the server runs some partitions, and has done all of their records."""
    ends = bank.topic.end_offsets()
    rows = db.rows("SELECT * FROM kafkastream.partitions WHERE stream = 's' AND current")
    return rows and all(row.next_offset == ends[row.partition] for row in rows)


def work_on_new_records(bank, db):
    """Returns when the server has begun on them.

    A server that misses its heartbeats loses its partitions, and the others may do all the records
    before it is back. It then gets more.
    """
    target = db.status("s").processed + bank.random.randrange(10, 100)
    bank.produce(RECORDS_A_FAULT)

    def has_begun(status):
        if status.processed < target and has_run_dry(bank, db):
            bank.produce(RECORDS_A_FAULT)
        return status.processed >= target

    db.wait_for_status("s", has_begun)


def freeze(bank, db):
    with frozen_server(db.server):
        bank.wait_until_spread(others(bank, db))
        work_on_new_records(bank, others(bank, db)[0])


def restart(bank, db):
    db.server.restart()


def crash_and_come_back(bank, db):
    db.server.crash()


def lose_all_servers(bank, db):
    """They come back in any order, so some take partitions that others still have rows of."""
    for member in bank.members:
        member.server.stop(bank.random.choice(["fast", "immediate"]))
    for member in bank.random.sample(bank.members, len(bank.members)):
        member.server.start()


def lose_a_broker(bank, db):
    cluster = bank.topic.broker
    broker = cluster.brokers[bank.random.choice([1, 2, 3])]
    bank.random.choice([broker.kill, broker.freeze])()
    cluster.wait_until_replaced(broker)
    cluster.revive()


def lose_kafka(bank, db):
    """Until the servers have given up their partitions. They keep their rows meanwhile."""
    cluster = bank.topic.broker
    accounts = "SELECT account FROM accounts"
    for broker in cluster.brokers.values():
        broker.freeze()
    before = set(bank.rows(accounts))
    wait_until(lambda: not any(map(bank.partitions, bank.members)), "the servers to give up")
    assert set(bank.rows(accounts)) >= before != set()
    cluster.revive()


FAULTS = [
    alter,
    crash,
    crash_and_come_back,
    drop_and_create,
    end_a_process,
    freeze,
    lose_a_broker,
    lose_all_servers,
    lose_kafka,
    restart,
    stop_cleanly,
]


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("seed", range(1, 6))
def test_a_group_with_every_feature_ends_like_one_server(
    cluster, service, make_postgres, postgres, seed
):
    # The rate limit keeps records on their way when a fault strikes.
    bank = FullBank(
        cluster.create_topic, service, partitions=6, seed=seed, workers=2, rate_limit=200
    )
    for _ in range(3):
        bank.add(make_postgres())
        bank.produce(RECORDS_A_FAULT)
    for fault in bank.random.sample(FAULTS, len(FAULTS)):
        db = bank.random.choice(bank.members)
        bank.wait_until_spread()
        work_on_new_records(bank, db)
        print(fault.__name__)
        fault(bank, db)
    bank.check(postgres)
