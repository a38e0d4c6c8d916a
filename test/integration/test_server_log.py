"""Names and records cannot put control characters into the server's log."""

import re

import pytest

from harness.topic import Record

# A carriage return, an escape sequence and DEL, then the one-character form of that sequence.
HOSTILE = "a\rb\x1b[2J\x7f\x9bé"
ESCAPED = r"a\x0db\x1b[2J\x7f"
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def create_processor(db, body):
    db.execute(f"CREATE FUNCTION p(v text) RETURNS void LANGUAGE plpgsql AS $$BEGIN {body} END$$")


@pytest.mark.parametrize(("encoding", "rest"), [("UTF8", r"\xc2\x9bé"), ("LATIN1", "\\x9b\ufffd")])
def test_name_and_record_are_escaped_in_the_log_and_kept_in_last_error(
    postgres, broker, topic, encoding, rest
):
    db = postgres.create_database(broker=broker, encoding=encoding)
    create_processor(db, "RAISE WARNING 'saw %', v USING DETAIL = v, HINT = v; RAISE 'no %', v;")
    topic.produce([Record(HOSTILE)])
    mark = postgres.log_mark()
    db.create_stream(HOSTILE, topic, processor="p", format="text", max_attempts=1)

    assert f"no {HOSTILE}" in db.wait_for_status(HOSTILE, state="failed").last_error
    postgres.wait_for_log("has stopped", mark)
    log, escaped = postgres.log(mark), ESCAPED + rest
    assert not CONTROL_CHARACTER.search(log)
    assert f'stream "{escaped}" has stopped: no {escaped}\n' in log
    for label in ("WARNING:  saw ", "DETAIL:  ", "HINT:  "):
        assert f"{label}{escaped}\n" in log


def test_error_that_ends_a_process_is_escaped(db, topic):
    ending = "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60), "
    create_processor(db, f"EXECUTE '{ending}' || quote_literal(v);")
    topic.produce([Record(HOSTILE)])
    mark = db.server.log_mark()
    db.create_stream("s", topic, processor="p", format="text")

    db.server.wait_for_log(r"(?s)FATAL.*CONTEXT.*\n", mark)
    assert not CONTROL_CHARACTER.search(db.server.log(mark))
    assert ESCAPED in db.server.log(mark)
