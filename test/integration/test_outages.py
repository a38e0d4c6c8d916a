"""Trouble that is no record's fault makes no dead letter, and the stream resumes by itself."""

import contextlib
import os

import pytest

from harness.system import CommandError, give_to_server_user, make_directory, run
from harness.topic import Record

SEE = """
CREATE FUNCTION see(n int) RETURNS void LANGUAGE plpgsql AS
    'BEGIN INSERT INTO seen VALUES (n); END'"""

# The least patient policy there is: one error that is blamed on a record loses that record.
IMPATIENT = {"on_error": "dead_letter", "max_attempts": 1, "retry_delay": "1 ms"}


def start(db, topic, **settings):
    db.create_stream("s", topic, **(settings or {"processor": "see"}), **IMPATIENT)
    db.catch_up("s")


def wait_out(db, sqlstate):
    """The status, once the stream has met this error several times and is still trying."""
    status = db.wait_for_status(
        "s", lambda status: status.retries >= 3, state="retrying", error_sqlstate=sqlstate
    )
    assert status.dead_letters == 0
    return status


def check_recovery(db, count):
    db.catch_up("s")
    assert db.column("SELECT n FROM seen ORDER BY n") == list(range(count))
    assert db.wait_for_status("s", state="running").dead_letters == 0


@pytest.mark.parametrize(
    ("harm", "sqlstate", "repair"),
    [
        ("REVOKE INSERT ON seen FROM app", "42501", "GRANT INSERT ON seen TO app"),
        ("REVOKE ALL ON FUNCTION see FROM PUBLIC", "42501", "GRANT ALL ON FUNCTION see TO app"),
        ("DROP FUNCTION see", "42883", SEE),
        ("ALTER TABLE seen RENAME TO gone", "42P01", "ALTER TABLE gone RENAME TO seen"),
    ],
    ids=["table grant", "function grant", "function", "table"],
)
def test_stream_waits_for_what_was_taken_away(db, topic, harm, sqlstate, repair):
    db.execute(f"""
        CREATE TABLE seen (n int); {SEE};
        CREATE ROLE app LOGIN;
        GRANT USAGE ON SCHEMA kafkastream TO app;
        GRANT USAGE ON FOREIGN SERVER kafka TO app;
        GRANT INSERT ON seen TO app""")
    topic.produce(range(10))
    start(db, topic, processor="see", owner="app")
    db.execute(harm)
    topic.produce(Record(n, f"k{n % 3}") for n in range(10, 100))
    assert wait_out(db, sqlstate).processed == 10

    db.execute(repair)
    check_recovery(db, 100)


@pytest.mark.parametrize("use", ["processor", "target"])
def test_stream_waits_for_a_missing_table_partition_and_names_the_record(db, topic, use):
    db.execute(f"""
        CREATE TABLE seen (n int) PARTITION BY RANGE (n); {SEE};
        CREATE TABLE seen_low PARTITION OF seen FOR VALUES FROM (0) TO (50)""")
    start(db, topic, **{use: "see" if use == "processor" else "seen"})
    topic.produce(Record(n if use == "processor" else {"n": n}, "k") for n in range(100))
    status = wait_out(db, "23514")
    assert (status.error_offset, status.processed) == (50, 50)

    db.execute("CREATE TABLE seen_high PARTITION OF seen FOR VALUES FROM (50) TO (100)")
    check_recovery(db, 100)


@pytest.fixture
def small_disk(stage):
    """An empty file system of 4 MB that the server can write to."""
    path = make_directory(stage.scratch, "disk")
    try:
        run("mount", "-t", "tmpfs", "-o", "size=4m,mode=0700", "tmpfs", path)
    except CommandError:
        pytest.skip("needs the right to mount a tmpfs")
    give_to_server_user(path)
    yield path
    run("umount", "--lazy", path)


def test_stream_waits_out_a_full_disk(small_disk, private_db, topic):
    db = private_db
    db.execute("CREATE TABLESPACE small LOCATION %s", str(small_disk))
    db.execute(f"CREATE TABLE seen (n int) TABLESPACE small; {SEE}")
    start(db, topic)
    ballast = small_disk / "ballast"
    with contextlib.suppress(OSError):
        ballast.write_bytes(bytes(8 << 20))
    assert os.statvfs(small_disk).f_bavail == 0
    topic.produce(Record(n, f"k{n % 7}") for n in range(1000))
    wait_out(db, "53100")

    ballast.unlink()
    check_recovery(db, 1000)


def test_stream_waits_out_the_limit_on_temporary_files(db, topic):
    db.execute("""
        CREATE TABLE seen (n int);
        CREATE FUNCTION see(n int) RETURNS void LANGUAGE sql
            SET work_mem = '64kB' SET temp_file_limit = 0
            AS 'INSERT INTO seen SELECT min(g) FROM generate_series(n, n + 20000) g'""")
    start(db, topic)
    topic.produce(range(5))
    wait_out(db, "53400")

    db.execute("ALTER FUNCTION see RESET temp_file_limit")
    check_recovery(db, 5)


def test_stream_waits_while_its_database_is_read_only(db, topic):
    db.execute(f"CREATE TABLE seen (n int); {SEE}")
    topic.produce(range(10))
    db.execute(f"ALTER DATABASE {db.dbname} SET default_transaction_read_only = on")
    db.create_stream("s", topic, processor="see", **IMPATIENT)
    db.wait_for_status("s", state="retrying", error_sqlstate="25006", timeout=20)
    db.execute(f"ALTER DATABASE {db.dbname} RESET default_transaction_read_only")
    check_recovery(db, 10)


def test_stream_waits_for_its_dropped_server(db, broker, topic):
    db.execute(f"CREATE TABLE seen (n int); {SEE}")
    start(db, topic)
    db.execute("DROP SERVER kafka")
    status = db.wait_for_status("s", state="retrying", error_sqlstate="42704")
    assert 'server "kafka" does not exist' in status.last_error
    topic.produce(range(10))
    db.create_server(broker.bootstrap)
    check_recovery(db, 10)
