"""Output is exact whatever dies, at whichever step of the publisher's protocol."""

import contextlib
import random
import signal

import pytest

from audit import EXACT
from harness.topic import Record, Topic
from harness.wait import wait_until
from output import Output, publisher, wait_for_activity, wait_for_publisher
from relay import END_TRANSACTION, INIT_PRODUCER_ID, PRODUCE

SLOW = pytest.mark.slow


@pytest.fixture
def output(make_postgres, relay):
    """On a private server, behind the relay, with one batch published."""
    relay.broker.revive()
    db = make_postgres().create_database()
    db.create_server(relay.bootstrap)
    output = Output(db, relay.broker.create_topic(partitions=3))
    output.publish(20)
    return output


@contextlib.contextmanager
def held_at(step, output, relay):
    """Produces 100 records, and yields the pid of the publisher while it stands at this step."""
    if step in ("stamp", "delete"):
        with (output.held_before_stamp if step == "stamp" else output.held_before_delete)(
            100
        ) as pid:
            yield pid
        return

    api = PRODUCE if step == "send" else END_TRANSACTION
    with relay.holding(api, delivered=step == "answer") as trap:
        output.produce(100)
        trap.wait()
        if step == "commit":
            assert len(output.topic.read("read_uncommitted")) == 120
            assert len(output.topic.read(wait=False)) == 20
        yield wait_for_activity(output.db, "query ^@ 'sending'")


def restart_broker(output, _pid):
    output.topic.broker.kill()
    output.topic.broker.start()


FAULTS = {
    "publisher": lambda output, pid: output.db.terminate(pid),
    "server": lambda output, pid: output.db.server.crash(pid),
    "broker": restart_broker,
    "connection": lambda *_: None,
}
STEPS = ["stamp", "send", "commit", "answer", "delete"]


@pytest.mark.parametrize(
    ("fault", "step"),
    [
        *[("publisher", step) for step in ("stamp", "send", "answer")],
        *[
            pytest.param("publisher", step, marks=pytest.mark.every_librdkafka)
            for step in ("commit", "delete")
        ],
        *[("server", step) for step in ("commit", "delete")],
        *[pytest.param("server", step, marks=SLOW) for step in ("stamp", "send", "answer")],
        *[pytest.param("broker", step, marks=SLOW) for step in STEPS],
        *[pytest.param("connection", step, marks=SLOW) for step in ("send", "commit")],
        ("connection", "answer"),
    ],
)
def test_output_is_exact_after_a_death_at_any_step(output, relay, fault, step):
    with held_at(step, output, relay) as pid:
        FAULTS[fault](output, pid)
    output.publish(30)
    assert publisher(output.db).published == 150


@SLOW
def test_a_shutdown_lets_a_young_transaction_end(output):
    server, broker = output.db.server, output.topic.broker
    broker.freeze()
    output.produce(100)
    wait_for_activity(output.db, "query ^@ 'sending' AND wait_event_type = 'Extension'")
    server.process.send_signal(signal.SIGINT)
    server.wait_for_log("aborting any active transactions")
    broker.thaw()
    server.stop()
    assert output.verdict() == EXACT


@pytest.mark.parametrize("step", ["commit", pytest.param("delete", marks=SLOW)])
@pytest.mark.parametrize("delivered", [pytest.param(False, marks=SLOW), True])
def test_output_is_exact_after_a_second_death_during_recovery(output, relay, step, delivered):
    db = output.db
    with contextlib.ExitStack() as stack:
        db.execute("ALTER SYSTEM SET kafkastream.enabled = off")
        with held_at(step, output, relay) as pid:
            db.server.reload()
            wait_until(lambda: db.value("SHOW kafkastream.enabled") == "off", "the reload")
            db.terminate(pid)
        trap = stack.enter_context(relay.holding(INIT_PRODUCER_ID, delivered=delivered))
        db.execute("ALTER SYSTEM RESET kafkastream.enabled")
        db.server.reload()
        trap.wait()
        db.terminate(wait_for_activity(db, "query ^@ 'asking'"))
    output.publish(30)


@pytest.mark.every_librdkafka
def test_commit_that_arrives_late_does_not_cut_the_next_batch_short(output, relay):
    with relay.diverting(END_TRANSACTION) as commit:
        output.produce(10)
        commit.wait()
    output.check()

    markers = Topic(relay.broker, "__kafkastream_publishers", 1)
    before = len(markers.read("read_uncommitted"))
    with relay.diverting(PRODUCE, naming=output.topic.name):
        output.produce(10)
        wait_until(lambda: len(markers.read("read_uncommitted")) > before, "the next marker")
        commit.deliver()
    output.check()


@SLOW
def test_transaction_that_kafka_timed_out_is_sent_again(output, relay):
    db = output.db
    (before,) = db.pids("publisher")
    db.execute("""ALTER SERVER kafka OPTIONS ("transaction.timeout.ms" '3000')""")
    wait_until(lambda: before not in db.pids("publisher"), "the publisher to see the change")
    with held_at("commit", output, relay):
        assert output.verdict().lost == 100
    output.publish(30)
    wait_for_publisher(db, state="running")


@pytest.mark.parametrize(
    ("seed", "faults"),
    [
        (1, ["publisher"] * 5 + ["worker", "server"] * 2),
        *[
            pytest.param(
                seed, ["publisher"] * 12 + ["worker", "server"] * 5 + ["broker"] * 2, marks=SLOW
            )
            for seed in (2, 3)
        ],
    ],
)
def test_dedup_and_forward_is_exact_under_random_deaths(
    private_db, make_topic, broker, seed, faults
):
    db = private_db
    chance = random.Random(seed)
    source = make_topic(partitions=3)
    output = Output(db, make_topic(partitions=4))
    db.create_stream("s", source, dedup_by="raw_value", forward_to=output.topic.name, batch_size=50)

    repeats = 0
    for fault in chance.sample(faults, len(faults)):
        first = len(output.expected)
        numbers = list(output.numbers(2000))
        numbers += chance.sample(range(numbers[-1]), 100)
        repeats += 100
        source.produce(Record(n, f"key-{n % 97}") for n in numbers)
        goal = first + chance.randrange(1, 1000)
        db.wait_for_status("s", lambda status, goal=goal: status.processed >= goal)

        if fault == "broker":
            broker.kill()
            broker.start()
            continue
        role = "worker" if fault == "worker" else "publisher"
        pid = chance.choice(wait_until(lambda role=role: db.pids(role), f"a {role}"))
        if fault == "server":
            db.server.crash()
        else:
            db.terminate(pid)

    db.catch_up("s", "3 min")
    output.check()
    assert db.status("s").duplicates == repeats
    assert publisher(db).published == len(output.expected)
