"""Windows, timers and late records follow from the log, however the log comes to be read.

Each case runs five streams on one random log, and compares them with time_model.py. Processors,
timers and queries also fail now and then, and are tried again.
"""

import random
from typing import NamedTuple

import pytest

import time_streams
from harness.wait import wait_until
from test_faults import FAULTS
from time_model import Fixed, Sessions, random_log
from time_streams import TimedStream, WindowStream


def pause_and_resume(db, broker, rng):
    names = db.column("SELECT name FROM kafkastream.streams")
    for call in ("pause_stream", "resume_stream"):
        for name in names:
            db.call(call, name)


def change_workers(db, broker, rng):
    for name in db.column("SELECT name FROM kafkastream.streams"):
        db.alter_stream(name, workers=rng.choice([1, 3, 8]))


EVERY_FAULT = {name: fault for name, (_, _, fault) in FAULTS.items()} | {
    "pause and resume": pause_and_resume,
    "change the workers": change_workers,
}
FEW_FAULTS = ["pause and resume", "terminate the consumer", "SIGKILL a worker"]
NO_FAULTS = [None] * 12

# A backlog can be done before its last faults. So that each has a worker to strike, this many
# records are kept back, and produced just before it.
KEPT_BACK = 5

EVEN, SKEWED = [1, 1, 1], [100, 20, 20, 3, 1]


class Case(NamedTuple):
    """`arrival` is "live", "backlog", or "by partition": live, but one partition after another."""

    seed: int
    arrival: str
    workers: int
    shares: list
    faults: list
    records: int = 6000

    def __str__(self):
        return f"{self.seed}-{self.arrival.replace(' ', '_')}-{self.workers}_workers"


QUICK = [Case(1, "live", 4, EVEN, FEW_FAULTS, records=1200)]
SLOW = [
    # One log, read in four ways.
    Case(2, "live", 1, SKEWED, NO_FAULTS),
    Case(2, "backlog", 64, SKEWED, []),
    Case(2, "by partition", 8, SKEWED, [*EVERY_FAULT]),
    Case(2, "backlog", 2, SKEWED, [*EVERY_FAULT]),
    Case(3, "live", 64, [1] * 8, [*EVERY_FAULT]),
    Case(4, "backlog", 16, EVEN, FEW_FAULTS * 3),
    Case(5, "live", 4, [1], FEW_FAULTS * 3),
    Case(6, "backlog", 1, [1] * 12, FEW_FAULTS),
]


def make_streams(db, make_topic, case, rng):
    topic = make_topic(partitions=len(case.shares), config=time_streams.TOPIC_CONFIG)

    def settings(*on_late):
        return {
            "max_delay": rng.choice([0, 2000, 5000]),
            "on_late": rng.choice(["dead_letter", "skip", *on_late]),
            "workers": case.workers,
            "batch_size": rng.choice([7, 50, 1000]),
            # Or a backlog would be done before the first fault.
            **({"rate_limit": 400} if case.arrival == "backlog" and case.faults else {}),
        }

    def window(name, shape, **more):
        return WindowStream(db, name, topic, shape, **settings(), **more)

    return [
        TimedStream(db, topic, **settings("process", "process")),
        window("tumbling", Fixed(4000, 4000), pre_aggregate=rng.random() < 0.5),
        window("hopping", Fixed(10_000, rng.choice([2000, 4000])), output=make_topic()),
        window("combined", Fixed(10_000, rng.choice([2000, 4000])), pre_aggregate=True),
        window("sessions", Sessions(rng.choice([1000, 3000]))),
    ]


def require_variety(timed, log):
    """A log without these would prove little."""
    model = timed.model(log)
    assert all(model.counts.values()) and model.dead_letters and all(model.timers())


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "case", [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)], ids=str
)
def test_results_follow_from_the_log(make_postgres, broker, make_topic, case):
    db = make_postgres({"max_worker_processes": 200}).create_database(broker=broker)
    # Only a slow processor is given many workers.
    time_streams.install(db, slow=case.workers > 8)
    rng = random.Random(case.seed)
    log = random_log(rng, case.records, case.shares)
    if case.arrival == "by partition":
        log.sort(key=lambda event: event.partition)
    streams = timed, *_ = make_streams(db, make_topic, case, rng)
    require_variety(timed, log)
    on_time = sorted(event.at for event in timed.model(log).on_time())

    def wait_for_progress(count):
        target = timed.model(log[:count]).counts["processed"]

        def reached():
            timed.check_watermark_now(on_time)
            return db.count("seen") >= target

        wait_until(reached, f"{target} records", timeout=120)

    def check(count):
        for stream in streams:
            stream.check(log[:count])

    is_backlog = case.arrival == "backlog"
    produced = 0

    def produce_up_to(end):
        nonlocal produced
        timed.topic.produce(map(time_streams.record, log[produced:end]))
        produced = end

    if is_backlog:
        produce_up_to(len(log) - KEPT_BACK * len(case.faults))
    for stream in streams:
        stream.create()

    # Each fault strikes in the middle of its own part of the log.
    part = len(log) // max(len(case.faults), 1)
    for number, fault in enumerate(rng.sample(case.faults, len(case.faults))):
        start, end = number * part, (number + 1) * part
        if not is_backlog:
            produce_up_to(end)
        wait_for_progress(start + rng.randrange(part // 4, part // 2))
        if is_backlog:
            produce_up_to(produced + KEPT_BACK)
        if fault:
            print(fault)
            EVERY_FAULT[fault](db, broker, rng)
        if not is_backlog:
            check(end)

    produce_up_to(len(log))
    wait_for_progress(len(log))
    check(len(log))
