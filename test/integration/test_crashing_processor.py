"""A processor that takes the server down fails its stream; other restarts never do."""

import contextlib
from pathlib import Path

import psycopg

from audit import Audit
from harness.postgres import CRASH_MESSAGE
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
