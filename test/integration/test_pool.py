"""The processes: pools that follow the backlog, for any number of streams and databases."""

import os
from pathlib import Path

import pytest

from audit import Audit
from harness.wait import wait_until


def test_pool_grows_to_its_limit_with_the_backlog_and_shrinks_when_idle(db, topic):
    audit = Audit(db)
    audit.create_stream(topic, workers=6)
    audit.produce(topic, 1)
    audit.check()
    assert len(db.pids("worker")) == 1

    audit.block(*range(1, 201))
    audit.produce(topic, 200, keys=200)
    db.wait_for_status("audit", workers=6, busy_workers=6)
    assert len(db.pids("worker")) == 6

    audit.unblock()
    audit.check()
    assert db.value("SELECT count(DISTINCT pid) FROM audit") == 6
    wait_until(lambda: not db.pids("worker"), "the idle workers to go")
    db.wait_for_status("audit", state="running", workers=0, busy_workers=0)

    audit.produce(topic, 200)
    audit.check()


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs scheduler statistics")
def test_processor_gets_many_workers_only_while_it_waits(make_postgres, broker, topic):
    server = make_postgres()
    os.sched_setaffinity(server.process.pid, [min(os.sched_getaffinity(0))])
    db = server.create_database(broker=broker)
    db.execute("""
        CREATE FUNCTION compute(batch jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
        DECLARE
            total bigint := 0;
        BEGIN
            PERFORM pg_advisory_xact_lock_shared(1);
            FOR i IN 1 .. 10000 * cardinality(batch) LOOP total := total + i; END LOOP;
        END $$""")
    topic.produce(range(300_000))
    db.create_stream("s", topic, processor="compute", workers=12, ordering="none")
    db.wait_for_status("s", lambda status: status.busy_workers <= 4, limited_by="cpu")

    db.execute("SELECT pg_advisory_lock(1)")
    db.wait_for_status("s", busy_workers=12)

    db.execute("SELECT pg_advisory_unlock(1)")
    db.wait_for_status("s", lambda status: status.workers <= 6, limited_by="cpu")


def test_one_launcher_and_one_consumer_a_stream_run_until_it_is_paused(db, topic):
    audit = Audit(db)
    for name in ("a", "b"):
        audit.create_stream(topic, name)
        db.wait_for_status(name, state="running")
    assert len(db.pids("launcher")) == 1
    assert len(db.pids("consumer")) == 2

    db.call("pause_stream", "a")
    db.call("drop_stream", "b")
    wait_until(lambda: not db.pids("worker") and not db.pids("consumer"), "the processes to go")


def test_streams_on_one_topic_each_get_every_record(db, topic):
    db.execute("CREATE TABLE seen (stream text, n int)")
    names = [f"s{n}" for n in range(5)]
    for name in names:
        db.execute(
            f"CREATE FUNCTION {name}(n int) RETURNS void LANGUAGE sql AS %s",
            f"INSERT INTO seen VALUES ('{name}', n)",
        )
        db.create_stream(name, topic, processor=name, workers=2)
    topic.produce(range(300))
    for name in names:
        db.catch_up(name)
    seen = dict(db.rows("SELECT stream, array_agg(n ORDER BY n) FROM seen GROUP BY stream"))
    assert seen == {name: list(range(300)) for name in names}


def test_streams_of_one_name_in_several_databases_are_independent(postgres, broker, make_topic):
    audits = [Audit(postgres.create_database(broker=broker)) for _ in range(3)]
    topics = [make_topic() for _ in audits]
    for audit, topic in zip(audits, topics, strict=True):
        audit.create_stream(topic)
    audits[0].db.call("pause_stream", "audit")
    for count, audit, topic in zip((100, 200, 300), audits, topics, strict=True):
        audit.produce(topic, count)

    audits[1].check()
    audits[2].check()
    assert [audit.db.status("audit").processed for audit in audits] == [0, 200, 300]


@pytest.mark.parametrize("mode", ["smart", "immediate"])
def test_running_streams_come_back_after_a_restart_and_paused_ones_do_not(
    make_postgres, broker, topic, mode
):
    server = make_postgres()
    paused, *running = [Audit(server.create_database(broker=broker)) for _ in range(3)]
    paused.create_stream(topic, paused=True)
    topic.produce(range(100))
    for audit in running:
        audit.expected = set(range(200))
        audit.create_stream(topic)
        audit.db.catch_up("audit")

    server.stop(mode)
    topic.produce(range(100, 200))
    server.start()
    for audit in running:
        audit.wait_for_count(200)
        audit.check()
    assert paused.db.status("audit").state == "paused"
    assert paused.count() == 0


def test_new_launcher_does_not_start_a_second_consumer(db, topic):
    audit = Audit(db)
    audit.create_stream(topic)
    db.wait_for_status("audit", state="running")
    db.terminate(*db.pids("launcher"))

    db.execute("CREATE FUNCTION ignore(v text) RETURNS void LANGUAGE sql AS ''")
    db.create_stream("later", topic, processor="ignore")
    audit.produce(topic, 100)
    db.catch_up("later")
    audit.check()
    assert len(db.pids("consumer")) == 2


def test_backlog_far_larger_than_the_buffer_is_processed_exactly(make_postgres, broker, make_topic):
    db = make_postgres({"kafkastream.buffer_size": "1MB"}).create_database(broker=broker)
    topic = make_topic(partitions=8)
    audit = Audit(db)
    records = audit.records(4000, keys=100)
    for record in records:
        record.headers = [("padding", bytes(4000))]
    topic.produce(records)
    audit.create_stream(topic)
    audit.check()
