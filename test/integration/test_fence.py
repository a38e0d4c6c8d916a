"""A new consumer never overlaps with a transaction of its predecessor's workers."""

import pytest

from audit import Audit
from harness.system import frozen
from harness.wait import wait_until


def waiting_worker(db, event):
    """One that is past its deadlock check, in which freezing it would block every session."""
    return wait_until(
        lambda: db.value(
            "SELECT min(pid) FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type = 'kafkastream worker' AND wait_event = %s"
            " AND xact_start < clock_timestamp() - interval '300 ms'",
            event,
        ),
        f"a worker to wait for {event}",
    )


def replace_consumer(db, old_worker):
    """Return once the successor is stuck at the fence, or has wrongly started a pool."""
    (old,) = db.pids("consumer")
    db.terminate(old)
    wait_until(
        lambda: db.value(
            """SELECT bool_or(CASE backend_type
                       WHEN 'kafkastream consumer' THEN xact_start < now() - interval '500 ms'
                       WHEN 'kafkastream worker' THEN pid <> %s END)
               FROM pg_stat_activity WHERE datname = current_database()""",
            old_worker,
        ),
        "a new consumer to reach the fence",
    )


def test_replacing_a_consumer_whose_worker_is_blocked_repeats_nothing(db, topic):
    audit = Audit(db)
    audit.block(50)
    audit.produce(topic, 200, keys=5)
    audit.create_stream(topic)
    audit.wait_until_blocked()

    (old,) = db.pids("consumer")
    db.terminate(old)
    wait_until(lambda: db.pids("consumer"), "a new consumer")
    audit.unblock()
    audit.check()


@pytest.mark.every_librdkafka
def test_new_consumer_waits_for_an_old_worker_that_answers_no_signal(db, topic):
    audit = Audit(db)
    audit.create_stream(topic, workers=1)
    with db.another() as holder:
        holder.execute("BEGIN; LOCK audit_gate")
        audit.produce(topic, 100, keys=5)
        worker = waiting_worker(db, "relation")
        with frozen(worker):
            holder.execute("COMMIT")
            replace_consumer(db, worker)
            assert db.pids("worker") == [worker]
            assert audit.count() == 0
    audit.check()


def set_synchronous_standby(db, name):
    db.server.configure({"synchronous_standby_names": name})
    db.server.reload()
    wait_until(lambda: db.value("SHOW synchronous_standby_names") == name, "the reload")


def test_batch_that_commits_after_its_consumer_has_gone_does_not_run_again(private_db, topic):
    """A wait for a standby holds a commit at the point where it is certain but not yet visible."""
    db = private_db
    db.execute("SET synchronous_commit = local")
    audit = Audit(db)
    audit.block(0)
    audit.produce(topic, 100, keys=5)
    audit.create_stream(topic, workers=1)
    (worker,) = audit.wait_until_blocked()

    set_synchronous_standby(db, "absent")
    with db.another() as probe:
        # Backends start to wait only once the checkpointer has read the setting too.
        probe.execute("CHECKPOINT")
    audit.unblock()
    assert waiting_worker(db, "SyncRep") == worker

    with frozen(worker):
        set_synchronous_standby(db, "")
        replace_consumer(db, worker)
        assert audit.count() == 0
    audit.check()
    assert db.value("SELECT pid FROM audit WHERE n = 0") == worker
