"""Streams and output go on after Kafka has listed no broker, as it does when all were fenced.

From 2.10, librdkafka then closes its connections, and may never make another.
"""

import pytest

from audit import Audit
from bank import Bank
from harness.group import QUICK_FAILOVER
from harness.wait import wait_until
from output import Output
from relay import JOIN_GROUP, METADATA

pytestmark = pytest.mark.librdkafka("2.10.0")

ASK_OFTEN = {"topic.metadata.refresh.interval.ms": 200}


def lose_clients_of(topic, relay):
    # A new client moves from its first connection to another, which is the one that must close.
    enough = relay.seen[METADATA] + 20
    wait_until(lambda: relay.seen[METADATA] >= enough, "the clients to settle")
    links = relay.asking_about(topic)
    assert links
    with relay.listing_no_broker(topic):
        wait_until(lambda: not links & relay.asking_about(topic), "the clients to hang up")


@pytest.fixture
def bank(relay):
    bank = Bank(relay.broker.create_topic, partitions=1, options=QUICK_FAILOVER | ASK_OFTEN)
    bank.produce(1000)
    return bank


@pytest.mark.slow
def test_a_stream_and_a_publisher_go_on(relay, postgres):
    db, topic = postgres.create_database(), relay.broker.create_topic()
    db.create_server(relay.bootstrap, options=ASK_OFTEN)
    audit, output = Audit(db), Output(db, relay.broker.create_topic())
    audit.produce(topic, 100)
    audit.create_stream(topic)
    db.catch_up("audit")
    lose_clients_of(topic, relay)
    output.publish(10)
    lose_clients_of(output.topic, relay)

    audit.produce(topic, 100)
    output.publish(10)
    db.catch_up("audit")
    audit.check()


@pytest.mark.slow
def test_a_server_with_partitions_joins_again(bank, relay, postgres):
    bank.join(bank.prepare(postgres, relay.bootstrap))
    bank.settle()
    lose_clients_of(bank.topic, relay)
    bank.produce(500)
    bank.check(postgres)


@pytest.mark.slow
def test_a_spare_server_can_still_take_over(bank, relay, postgres):
    owner = bank.add(postgres)
    bank.settle()
    bank.join(bank.prepare(postgres, relay.bootstrap))
    assert bank.settle() == [[0], []]
    lose_clients_of(bank.topic, relay)
    bank.drop(owner)
    bank.produce(500)
    bank.check(postgres)


def test_a_server_that_was_joining_tries_again(bank, relay, postgres):
    with relay.diverting(JOIN_GROUP) as join:
        bank.join(bank.prepare(postgres, relay.bootstrap))
        join.wait()
        lose_clients_of(bank.topic, relay)
    bank.check(postgres)


@pytest.mark.slow
def test_an_idle_server_still_checks_a_longer_dedup_ttl(bank, relay, postgres):
    db = bank.join(bank.prepare(postgres, relay.bootstrap), dedup_ttl="1 day")
    bank.settle()
    lose_clients_of(bank.log(), relay)
    db.alter_stream("s", dedup_ttl="2 days")
    db.wait_for_status("s", lambda status: "Set retention.ms=" in (status.last_error or ""))
