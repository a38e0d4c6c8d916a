"""What a released version installs does not change, and what it stored stays readable."""

import datetime
import hashlib
import json
from decimal import Decimal
from pathlib import Path

import pytest

from harness import sources
from harness.system import ROOT
from harness.topic import Record
from harness.wait import wait_until
from test_orders import report

RELEASED = Path(__file__).with_name("released")

# Of the install scripts, joined.
CHECKSUMS = {
    "0.1.0": "28ce6150c5b215e832599ef7564d3c73a58d59077163f62fa424de1fdc1a9621",
    "0.2.0": "39c008d1203d933d3d22d70da0988fe22a7936e75c3e0a531799d5f3a248c935",
}

# Longer than the session keys that are stored as they are.
LONG_KEY = "long" * 20


def at(second):
    return datetime.datetime.fromtimestamp(second, datetime.UTC)


def test_the_scripts_of_a_released_version_are_as_they_were():
    if sources.version() not in CHECKSUMS:
        pytest.skip("this version has not been released")
    scripts = sorted(ROOT.glob("src/*/[0-9]*.sql"))
    checksum = hashlib.sha256(b"".join(path.read_bytes() for path in scripts)).hexdigest()
    assert checksum == CHECKSUMS[sources.version()], "this needs a new version: see test/README.md"


def restore(postgres, version):
    db = postgres.create_database(extension=False)
    script = RELEASED / f"{version}.sql"
    postgres.client("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", script, dbname=db.dbname)
    return db


@pytest.mark.parametrize("version", CHECKSUMS)
def test_a_dump_from_a_released_version_opens_whole(postgres, version):
    db = restore(postgres, version)

    status = db.status("numbers")
    assert (status.state, status.processed) == ("paused", 2)
    assert db.rows("""
        SELECT topic, next_offset FROM kafkastream.partitions WHERE stream = 'numbers'
    """) == [("numbers", 4)]
    assert db.rows("""
        SELECT key_text, value_text, held, kafkastream.header_value(headers, 'h')
        FROM kafkastream.dead_letters WHERE stream = 'numbers' ORDER BY id""") == [
        ("b", "2", False, b"v"),
        ("b", "3", True, None),
    ]
    assert db.rows("""
        SELECT topic, key_text, value_text, kafkastream.header_value(headers, 'h')
        FROM kafkastream.outbox WHERE topic = 'out' ORDER BY id""") == [
        ("out", "key", "value", b"v"),
        ("out", None, None, None),
    ]

    db.call("pause_stream", "numbers")
    db.execute("CREATE FUNCTION take(overload date) RETURNS void LANGUAGE sql AS ''")

    ids = ["short", "long" * 100, "new"]
    assert [db.call("put_if_absent", "mine", each) for each in ids] == [False, False, True]
    assert [db.call("feed", "numbers", value) for value in "45"] == ["duplicate", "processed"]

    db.call("feed", "orders", report("F", lastQty=4))
    db.call("feed", "orders", report("F", exec_id="last", lastQty=6))
    assert db.row("SELECT status, filled_quantity FROM kafkastream_orders.orders") == ("FILLED", 10)


def test_packed_ids_and_placed_output_of_0_2_0_open_whole(postgres):
    """The stream `ids` has had the values 0 to 999, and has forgotten 700."""
    db = restore(postgres, "0.2.0")
    kinds = db.column("SELECT DISTINCT kind::text FROM kafkastream_internal.dedup ORDER BY 1")
    assert kinds == ["p", "s", "t"]
    new = "SELECT n FROM generate_series(0, 1000) n WHERE kafkastream.put_if_absent('ids', n::text)"
    assert db.column(new) == [700, 1000]

    assert db.rows("""
        SELECT partition, extract(epoch FROM "timestamp"), value_text
        FROM kafkastream.outbox WHERE topic = 'placed'""") == [(3, 1_000_000, "value")]


def test_timers_and_windows_of_0_2_0_go_on(postgres):
    """Each stream has had a sale at second 1 for the key `a`, and one at second 2 for LONG_KEY."""
    db = restore(postgres, "0.2.0")
    db.execute("SELECT kafkastream.pause_stream(name) FROM kafkastream.streams")

    def sell(stream, second, key, **fields):
        sale = json.dumps({"shop": key, "amount": 5, "mood": "glad", **fields})
        db.call("feed", stream, sale, key, kafka_timestamp=at(second))

    sell("alarms", 3, "a", amount=0)
    db.call("advance_time", "alarms", at(100))
    assert db.rows("TABLE rung") == [(LONG_KEY, "unpaid", at(62), {"amount": 2.5})]

    sell("fixed", 3, "a")
    db.call("advance_time", "fixed", at(100))
    assert db.rows("SELECT window_end, total, moods FROM fixed") == [(at(10), 9, "{glad,glad,sad}")]

    for key in ("a", LONG_KEY):
        sell("sessions", 3, key)
    db.call("advance_time", "sessions", at(100))
    assert db.rows("SELECT window_start, shop, total FROM sessions ORDER BY 1") == [
        (at(1), "a", Decimal("6.5")),
        (at(2), LONG_KEY, Decimal("7.5")),
    ]


def test_a_fingerprint_is_stored_as_0_2_0_stored_it(db, topic):
    db.execute("CREATE TABLE t (n int)")
    topic.produce([Record("{}", "key", timestamp=1_000_000_000)])
    db.create_stream("s", topic, target="t")
    db.catch_up("s")
    stored = "SELECT fingerprint[:3] FROM kafkastream_internal.position WHERE fingerprint <> '{}'"
    assert wait_until(lambda: db.column(stored), "the fold") == [[0, 1, 4260283022]]


def test_an_idempotency_key_is_as_0_2_0_sent_it(caller, make_topic):
    topic = make_topic("released-calls")
    topic.send({"n": 1})
    caller.start(topic)
    caller.wait_for_saved([1])
    assert caller.idempotency_keys() == {1: {"a4bafe65ddddf87b889933cd059dcd2a"}}


def test_a_held_key_is_stored_as_released_versions_stored_it(db, topic):
    db.execute("CREATE FUNCTION take(n int) RETURNS void LANGUAGE sql AS ''")
    topic.produce([Record("not a number", "b")])
    db.create_stream("s", topic, processor="take", on_error="hold_key", max_attempts=1)
    db.catch_up("s")
    stored = db.value("SELECT holds_key FROM kafkastream_internal.dead_letter")
    assert f"\t{stored}\t" in (RELEASED / "0.1.0.sql").read_text()
