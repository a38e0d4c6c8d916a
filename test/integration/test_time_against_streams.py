"""Fixed windows on one partition, compared with Kafka Streams' own test driver."""

import random
from pathlib import Path
from typing import NamedTuple

import pytest

import time_streams
from bench.peers.classes import STREAMS
from harness import cache
from harness.system import run
from time_model import Event, Fixed, Model, random_log
from time_streams import WindowStream, assert_same

pytestmark = pytest.mark.slow

DRIVER = Path(__file__).with_name("WindowsInTestDriver.java")
LIBRARIES = [name.replace(":kafka-streams:", ":kafka-streams-test-utils:") for name in STREAMS]


class Reference(NamedTuple):
    log: list
    window: Fixed
    grace: int
    closed: list
    late: int


@pytest.fixture(
    scope="module",
    params=[(4000, 4000, 0), (7000, 7000, 2500), (10_000, 2000, 5000), (10_000, 3000, 500)],
    ids=lambda parameters: "size_{}-step_{}-grace_{}".format(*parameters),
)
def reference(request, tmp_path_factory):
    """A random log, and what Kafka Streams makes of it."""
    size, step, grace = request.param
    # Kafka Streams has no early records, and its only time is the record's timestamp.
    log = [
        Event(event.n, 0, event.at, event.at, visitor=event.visitor)
        for event in random_log(random.Random(size + step), 3000, [1])
        if event.at is not None and not event.early
    ]
    output = run(
        *("java", "-XX:TieredStopAtLevel=1", "-cp", cache.maven_classpath(*LIBRARIES), DRIVER),
        *(size, step, grace, tmp_path_factory.mktemp("state")),
        input="".join(f"{event.at} {event.visitor} {event.n}\n" for event in log),
    )
    lines = [line.split() for line in output.splitlines()]
    results = [[*map(int, numbers)] for kind, *numbers in lines if kind == "closed"]
    closed = [(start, end, key, len(ns), sum(ns)) for start, end, key, *ns in results]
    late = sum(kind == "late" for kind, *_ in lines)
    assert len(closed) > 300 and late > 100
    return Reference(log, Fixed(size, step), grace, closed, late)


def test_the_model_agrees_with_kafka_streams(reference):
    model = Model(
        reference.log, 1, max_delay=reference.grace, on_late="skip", window=reference.window
    )
    assert_same("closed windows", model.windows()[0], reference.closed)
    assert model.counts["late"] == reference.late


@pytest.mark.parametrize("pre_aggregate", [False, True], ids=["records", "pre_aggregate"])
def test_a_window_agrees_with_kafka_streams(db, make_topic, reference, pre_aggregate):
    time_streams.install(db)
    topic = make_topic(config=time_streams.TOPIC_CONFIG)
    topic.produce(map(time_streams.record, reference.log))
    stream = WindowStream(
        db,
        "totals",
        topic,
        reference.window,
        pre_aggregate=pre_aggregate,
        max_delay=reference.grace,
        on_late="skip",
    )
    stream.create()
    db.catch_up("totals")
    assert_same("closed windows", stream.rows("totals"), reference.closed)
    assert db.status("totals").late == reference.late
