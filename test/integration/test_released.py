"""What a released version installs does not change, and what it stored stays readable."""

import hashlib
from pathlib import Path

import pytest

from harness import sources
from harness.system import ROOT
from harness.topic import Record
from test_orders import report

RELEASED = Path(__file__).with_name("released")

# Of the install scripts, joined.
CHECKSUMS = {"0.1.0": "28ce6150c5b215e832599ef7564d3c73a58d59077163f62fa424de1fdc1a9621"}


def test_the_scripts_of_a_released_version_are_as_they_were():
    if sources.version() not in CHECKSUMS:
        pytest.skip("this version has not been released")
    scripts = sorted(ROOT.glob("src/*/[0-9]*.sql"))
    checksum = hashlib.sha256(b"".join(path.read_bytes() for path in scripts)).hexdigest()
    assert checksum == CHECKSUMS[sources.version()], "this needs a new version: see test/README.md"


@pytest.mark.parametrize("version", CHECKSUMS)
def test_a_dump_from_a_released_version_opens_whole(postgres, version):
    db = postgres.create_database(extension=False)
    script = RELEASED / f"{version}.sql"
    postgres.client("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", script, dbname=db.dbname)

    status = db.status("numbers")
    assert (status.state, status.processed) == ("paused", 2)
    assert db.rows("SELECT topic, next_offset FROM kafkastream.partitions") == [("numbers", 4)]
    assert db.rows("""
        SELECT key_text, value_text, held, kafkastream.header_value(headers, 'h')
        FROM kafkastream.dead_letters ORDER BY id""") == [
        ("b", "2", False, b"v"),
        ("b", "3", True, None),
    ]
    assert db.rows("""
        SELECT topic, key_text, value_text, kafkastream.header_value(headers, 'h')
        FROM kafkastream.outbox ORDER BY id""") == [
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


def test_a_held_key_is_stored_as_released_versions_stored_it(db, topic):
    db.execute("CREATE FUNCTION take(n int) RETURNS void LANGUAGE sql AS ''")
    topic.produce([Record("not a number", "b")])
    db.create_stream("s", topic, processor="take", on_error="hold_key", max_attempts=1)
    db.catch_up("s")
    stored = db.value("SELECT holds_key FROM kafkastream_internal.dead_letter")
    assert f"\t{stored}\t" in (RELEASED / "0.1.0.sql").read_text()
