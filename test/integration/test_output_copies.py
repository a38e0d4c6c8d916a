"""Standbys, and restored or cloned databases, never make the output repeat."""

import psycopg
import pytest

from audit import EXACT
from harness.wait import wait_until
from output import Output, publisher, wait_for_activity, wait_for_complaint, wait_for_publisher

AWAITS_STANDBY = "query = 'committing a stamp' AND wait_event_type = 'Extension'"


def wait_for_replay(primary, standby):
    position = primary.value("SELECT pg_current_wal_lsn()")
    replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
    wait_until(lambda: standby.value(replayed, position), "the standby to catch up")


def resume(output, copy, pending, waiting):
    """Resumes the stopped copy, whose outbox holds the numbers `waiting`."""
    assert "resume_publisher" in publisher(copy).last_error
    assert publisher(copy).backlog == len(waiting)
    copy.call("resume_publisher", "kafka", pending)
    wait_for_publisher(copy, backlog=0)
    if pending == "send":
        output.expected.update(waiting)


@pytest.fixture
def lonely(private_db, make_postgres, topic):
    """The output of a server whose synchronous standby is away, and that standby."""
    db = private_db
    db.execute("SET synchronous_commit = local")
    output = Output(db, topic)
    output.publish(5)
    standby = make_postgres(primary=db.server)
    standby.stop()
    db.server.configure({"synchronous_standby_names": "*"})
    db.server.reload()
    wait_until(lambda: db.value("SHOW synchronous_standby_names") == "*", "the reload")
    # Backends start to wait only once the checkpointer has read the setting too.
    db.execute("CHECKPOINT")
    return output, standby


@pytest.mark.parametrize("upset", [None, "pg_cancel_backend", "pg_terminate_backend"])
def test_nothing_is_sent_until_the_synchronous_standby_has_it(lonely, upset):
    output, standby = lonely
    db = output.db
    output.produce(10)
    pid = wait_for_activity(db, AWAITS_STANDBY)
    if upset:
        db.execute(f"SELECT {upset}(%s)", pid)
        # A cancel may end the process or only wake it, so wait until one has waited for seconds.
        wait_for_complaint(db, "synchronous standby")
    assert len(output.topic.read("read_uncommitted")) == 5
    standby.start()
    output.check()


def test_publisher_says_that_it_waits_for_the_standby(lonely):
    output, standby = lonely
    db = output.db
    output.produce(10)
    wait_for_complaint(db, "synchronous standby")
    standby.start()
    output.check()
    wait_for_publisher(db, state="running", current_error=None)
    assert db.server.log().count("is held up: still waiting for a synchronous standby") == 1


@pytest.mark.slow
def test_fast_shutdown_sends_nothing_that_the_standby_lacks(lonely):
    output, standby = lonely
    output.produce(10)
    wait_for_activity(output.db, AWAITS_STANDBY)
    output.db.server.restart("fast")
    wait_for_activity(output.db, AWAITS_STANDBY)
    assert len(output.topic.read("read_uncommitted")) == 5
    standby.start()
    output.check()


def test_asynchronous_commit_is_flushed_before_it_is_sent(make_postgres, broker, topic):
    settings = {"synchronous_commit": "off", "wal_writer_delay": "10 s"}
    db = make_postgres(settings).create_database(broker=broker)
    output = Output(db, topic)
    output.publish(5)
    db.execute("CREATE TABLE effects (n int)")
    with db.transaction():
        db.execute("INSERT INTO effects VALUES (1)")
        output.produce(10)
    wait_until(lambda: len(topic.read("read_uncommitted")) == 15, "the records to leave")
    db.server.restart("immediate")
    assert db.count("effects") == 1
    output.publish(5)


@pytest.mark.parametrize("step", ["stamp", "delete"])
def test_promoted_standby_carries_on_exactly(private_db, make_postgres, topic, step):
    db = private_db
    output = Output(db, topic)
    output.publish(5)
    standby = make_postgres(primary=db.server).connect(db.dbname)
    with getattr(output, f"held_before_{step}")(10):
        wait_for_replay(db, standby)
        assert publisher(standby).backlog == 10
        assert standby.pids("publisher") == []
        db.server.stop("immediate")
    standby.server.promote()
    output.db = standby
    output.check()
    output.publish(5)


@pytest.mark.parametrize("pending", ["send", "discard"])
def test_standby_promoted_without_what_was_published_stops(
    private_db, make_postgres, topic, pending
):
    db = private_db
    output = Output(db, topic)
    output.publish(5)
    standby = make_postgres(primary=db.server)
    standby.stop()
    output.publish(5)
    db.server.stop("immediate")
    standby.start()
    standby.promote()

    output.db = promoted = standby.connect(db.dbname)
    waiting = output.produce(5, expected=False)
    assert "another copy" in wait_for_publisher(promoted, state="stopped").last_error
    standby.restart()
    assert publisher(promoted).state == "stopped"
    assert output.verdict() == EXACT
    resume(output, promoted, pending, waiting)
    output.publish(5)


def test_physical_clone_stops_without_disturbing_the_original(private_db, make_postgres, topic):
    db = private_db
    output = Output(db, topic)
    output.publish(5)
    clone = make_postgres(primary=db.server).connect(db.dbname)
    clone.server.promote()
    output.publish(5)
    original = db.pids("publisher")

    waiting = output.produce(5, clone, expected=False)
    wait_for_publisher(clone, state="stopped")
    resume(output, clone, "send", waiting)
    output.publish(5)
    assert (db.pids("publisher"), publisher(db).last_error) == (original, None)
    assert publisher(clone).transactional_id != publisher(db).transactional_id


@pytest.mark.slow
def test_original_stops_if_its_clone_publishes_first(private_db, make_postgres, topic):
    db = private_db
    output = Output(db, topic)
    output.publish(5)
    output.db = make_postgres(primary=db.server).connect(db.dbname)
    output.db.server.promote()
    output.publish(5)
    output.produce(5, db, expected=False)
    wait_for_publisher(db, state="stopped")
    output.publish(5)


def restore_dump(db, tmp_path):
    db.server.client("pg_dump", "-Fc", "-f", tmp_path / "dump", dbname=db.dbname)
    copy = db.server.create_database(extension=False)
    db.server.client("pg_restore", "-e", "-j", "2", "-d", copy.dbname, tmp_path / "dump")
    return copy


@pytest.mark.parametrize("pending", ["send", "discard"])
def test_restored_dump_holds_the_outbox_and_waits_to_be_resumed(db, topic, tmp_path, pending):
    output = Output(db, topic)
    output.publish(5)
    with output.held_before_stamp(10):
        copy = restore_dump(db, tmp_path)
    output.check()
    original = db.pids("publisher")
    assert publisher(copy).state == "stopped"
    assert sorted(map(int, copy.column("SELECT value_text FROM kafkastream.outbox"))) == [
        *range(5, 15)
    ]

    resume(output, copy, pending, range(5, 15))
    output.produce(5, copy)
    wait_for_publisher(copy, backlog=0)
    output.produce(5)
    wait_for_publisher(db, backlog=0, last_error=None)
    verdict = output.verdict()
    assert (verdict.lost, verdict.repeated) == (0, 10 if pending == "send" else 0)
    assert db.pids("publisher") == original


def test_template_copy_stops_and_catch_up_says_so(db, topic, make_topic):
    output = Output(db, make_topic())
    output.publish(5)
    db.close()
    db.server.connect().execute(f"CREATE DATABASE copy TEMPLATE {db.dbname}")
    copy = db.server.connect("copy")
    assert publisher(copy).state == "stopped"

    waiting = output.numbers(5, expected=False)
    topic.produce(waiting)
    copy.create_stream("s", topic, forward_to=output.topic.name, ordering="partition")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="is stopped"):
        copy.catch_up("s")
    output.publish(5)
    resume(output, copy, "send", waiting)
    assert output.verdict() == EXACT


@pytest.mark.slow
def test_publisher_stops_when_its_markers_are_gone(postgres, make_broker):
    broker = make_broker()
    db = postgres.create_database(broker=broker)
    output = Output(db, broker.create_topic())
    output.publish(5)
    db.terminate(*db.pids("publisher"))
    markers = "__kafkastream_publishers"
    broker.admin.delete_topics([markers])[markers].result()
    wait_until(lambda: markers not in broker.admin.list_topics(timeout=60).topics, "the deletion")

    waiting = output.produce(5, expected=False)
    assert markers in wait_for_publisher(db, state="stopped").last_error
    resume(output, db, "send", waiting)
    output.check()
