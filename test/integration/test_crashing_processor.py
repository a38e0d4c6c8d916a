"""A processor that takes the server down fails its stream; other restarts never do."""

import contextlib
import re
from pathlib import Path

import psycopg

from audit import Audit
from harness.postgres import CRASH_MESSAGE
from harness.system import free_port
from harness.topic import Record
from harness.wait import wait_until


def test_crashing_c_processor_ends_as_a_failed_stream_that_names_the_record(
    private_db, stage, topic
):
    db = private_db
    stage.install_module(Path(__file__).with_name("crashing_processor"))
    db.execute("CREATE FUNCTION crash_on_13(n int) RETURNS void LANGUAGE c AS '$libdir/crash'")
    topic.produce(Record(n, f"k{n % 7}") for n in range(100))
    db.create_stream("s", topic, processor="crash_on_13", on_error="dead_letter")

    def failed():
        with contextlib.suppress(psycopg.OperationalError):
            return db.status("s").state == "failed"

    wait_until(failed, "the stream to fail")
    status = db.status("s")
    assert (status.error_offset, status.error_sqlstate, status.dead_letters) == (13, "57P02", 0)
    assert "crashed" in status.last_error

    db.call("skip_record", "s")
    db.catch_up("s")
    assert db.column("SELECT value_text FROM kafkastream.dead_letters") == ["13"]
    assert db.status("s").processed == 99
    assert len(CRASH_MESSAGE.findall(db.server.log())) == 3


def test_restarts_for_other_reasons_never_fail_a_stream_that_is_on_one_record(private_db, topic):
    server = private_db.server
    audit = Audit(private_db)
    audit.block(0)
    audit.produce(topic, 10, keys=1)
    audit.create_stream(topic, max_attempts=1)

    def end_the_worker():
        private_db.terminate(audit.wait_until_blocked()[0])

    for restart in [
        server.restart,
        lambda: server.restart("immediate"),
        server.crash,
        end_the_worker,
    ]:
        for _ in range(3):
            audit.wait_until_blocked()
            restart()
    audit.wait_until_blocked()
    audit.unblock()
    audit.check()


def test_a_consumer_that_keeps_being_killed_on_no_record_fails_its_stream(private_db, topic):
    """As when the kernel kills it for its memory."""
    db = private_db
    audit = Audit(db)
    audit.create_stream(topic)
    for _ in range(3):
        db.catch_up("audit")
        db.server.crash(*db.pids("consumer"))

    status = db.wait_for_status("audit", state="failed")
    assert (status.error_sqlstate, status.error_offset) == ("57P02", None)
    assert "crashed or were killed 3 times" in status.current_error
    db.server.restart()
    assert db.status("audit").state == "failed"

    audit.produce(topic, 10)
    db.call("resume_stream", "audit")
    audit.check()
    db.server.crash(*db.pids("consumer"))
    audit.produce(topic, 10)
    audit.check()


def test_a_publisher_that_keeps_being_killed_waits_until_its_count_is_deleted(private_db, topic):
    db = private_db
    db.execute(
        'CREATE SERVER far FOREIGN DATA WRAPPER kafkastream OPTIONS ("bootstrap.servers" %s)',
        f"127.0.0.1:{free_port()}",
    )
    db.call("produce", "far", topic.name, "once")
    # A publisher that starts before the first record has committed finds no work, and exits.
    at_work = (
        "SELECT min(pid) FROM pg_stat_activity"
        " WHERE backend_type = 'kafkastream publisher' AND query = 'asking Kafka what was sent'"
    )
    for _ in range(3):
        db.server.crash(wait_until(lambda: db.value(at_work), "a publisher that is at work"))

    query = "SELECT max(current_error) FROM kafkastream.publishers WHERE current_error ~ 'crashed'"
    message = wait_until(lambda: db.value(query), "the publisher to wait")
    db.execute('ALTER SERVER far OPTIONS (SET "bootstrap.servers" %s)', topic.broker.bootstrap)
    (db.server.data / re.search(r"delete the file (\S+)", message)[1]).unlink()
    wait_until(lambda: [m.value() for m in topic.read()] == [b"once"], "the record")
