"""Streams and output go on after Kafka has listed no broker, as it does when all were fenced.

From 2.10, librdkafka then closes its connections and never makes another.
"""

import pytest

from audit import Audit
from bank import Bank
from harness.group import QUICK_FAILOVER
from harness.wait import wait_until
from output import Output
from relay import JOIN_GROUP

pytestmark = pytest.mark.librdkafka("2.10.0")

ASK_OFTEN = {"topic.metadata.refresh.interval.ms": 200}


def lose_every_client(relay):
    with relay.listing_no_broker():
        askers = relay.askers.copy()
        assert askers
        wait_until(lambda: not askers & relay.askers, "the clients to drop their connections")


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
    output.publish(10)

    lose_every_client(relay)
    audit.produce(topic, 100)
    output.publish(10)
    db.catch_up("audit")
    audit.check()


@pytest.mark.slow
def test_a_server_with_partitions_joins_again(bank, relay, postgres):
    bank.join(bank.prepare(postgres, relay.bootstrap))
    bank.settle()
    lose_every_client(relay)
    bank.produce(500)
    bank.check(postgres)


@pytest.mark.slow
def test_a_spare_server_can_still_take_over(bank, relay, postgres):
    owner = bank.add(postgres)
    bank.settle()
    bank.join(bank.prepare(postgres, relay.bootstrap))
    assert bank.settle() == [[0], []]
    lose_every_client(relay)
    bank.drop(owner)
    bank.produce(500)
    bank.check(postgres)


def test_a_server_that_was_joining_tries_again(bank, relay, postgres):
    with relay.diverting(JOIN_GROUP) as join:
        bank.join(bank.prepare(postgres, relay.bootstrap))
        join.wait()
        lose_every_client(relay)
    bank.check(postgres)
