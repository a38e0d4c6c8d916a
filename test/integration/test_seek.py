"""Moving a stream with seek_stream, and looking at a topic with peek."""

from datetime import datetime, timezone

import psycopg
import pytest

from audit import Audit
from harness.topic import Record
from losses import follow_advice, wait_for_loss

EPOCH = 1_700_000_000


def moment(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, timezone.utc)


@pytest.fixture
def history(make_topic):
    """Records 0 to 19, a second apart: the even ones in partition 0, the odd in partition 1."""
    topic = make_topic(partitions=2)
    topic.produce(Record(n, f"k{n % 4}", n % 2, timestamp=(EPOCH + n) * 1000) for n in range(20))
    return topic


def run_again(db):
    """What ran since the last call of this, in order of number."""
    db.catch_up("audit")
    return sorted(db.column("DELETE FROM audit RETURNING n"))


@pytest.mark.every_librdkafka
def test_each_form_of_seek_runs_exactly_the_records_from_there(db, history):
    audit = Audit(db)
    audit.create_stream(history)
    assert run_again(db) == list(range(20))

    for arguments, expected in [
        (["earliest"], range(20)),
        ([moment(15)], range(15, 20)),
        ([moment(12).isoformat()], range(12, 20)),
        ([moment(3600)], []),
        ([history.name, 1, 7], [15, 17, 19]),
        (["latest"], []),
    ]:
        db.call("seek_stream", "audit", *arguments)
        assert run_again(db) == list(expected), arguments


def test_seek_forward_counts_what_it_passes_and_leaves_a_paused_stream_paused(db, history):
    audit = Audit(db)
    audit.create_stream(history, paused=True)
    db.call("seek_stream", "audit", history.name, 0, 8)
    db.call("seek_stream", "audit", history.name, 1, 9)
    assert db.wait_for_status("audit", lag=3).state == "paused"
    db.call("resume_stream", "audit")
    assert run_again(db) == [16, 18, 19]
    assert db.status("audit").skipped == 17


def test_seek_past_a_bad_record_restarts_a_failed_stream(db, topic):
    audit = Audit(db)
    audit.poison(3)
    audit.produce(topic, 10, keys=1)
    audit.create_stream(topic, max_attempts=1)
    db.wait_for_status("audit", state="failed")
    db.call("seek_stream", "audit", topic.name, 0, 5)
    assert run_again(db) == [0, 1, 2, 5, 6, 7, 8, 9]


def test_seek_forward_does_not_repeat_what_is_done_beyond_the_new_position(db, topic):
    audit = Audit(db)
    audit.block(0)
    audit.produce(topic, 20)
    audit.create_stream(topic, batch_size=1)
    audit.wait_for_count(19)
    db.call("seek_stream", "audit", topic.name, 0, 1)
    audit.expected.remove(0)
    audit.check()


def test_seek_back_forgets_the_dead_letters_of_what_runs_again(db, topic):
    audit = Audit(db)
    audit.poison(2, 7)
    audit.produce(topic, 10)
    audit.create_stream(topic, on_error="dead_letter", max_attempts=1)
    run_again(db)
    audit.cure()
    db.call("seek_stream", "audit", topic.name, 0, 5)
    assert run_again(db) == [5, 6, 7, 8, 9]
    assert db.column('SELECT "offset" FROM kafkastream.dead_letters') == [2]


def test_rolled_back_seek_moves_nothing(db, history):
    audit = Audit(db)
    audit.create_stream(history)
    run_again(db)
    with db.transaction(rollback=True):
        db.call("seek_stream", "audit", "earliest")
    assert run_again(db) == []


def test_seek_from_an_old_snapshot_covers_what_committed_since(db, topic):
    audit = Audit(db)
    audit.create_stream(topic)
    db.catch_up("audit")
    with db.another() as user, user.transaction():
        user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM audit")
        audit.produce(topic, 100)
        assert run_again(db) == list(range(100))
        user.call("seek_stream", "audit", "earliest")
    audit.check()


def test_emptying_the_table_and_seeking_in_one_transaction_rebuilds_it_under_load(db, topic):
    audit = Audit(db, delay=0.002, slow_every=4)
    audit.produce(topic, 3000)
    audit.create_stream(topic)
    audit.wait_for_count(200)
    with db.transaction():
        db.execute("TRUNCATE audit")
        db.call("seek_stream", "audit", "earliest")
    audit.check()


def test_seek_past_the_end_stops_the_stream_and_says_so(db, history):
    audit = Audit(db)
    audit.create_stream(history)
    run_again(db)
    db.call("seek_stream", "audit", history.name, 0, 1000)
    status = db.wait_for_status("audit", state="failed", error_sqlstate="KS003")
    assert "past its end" in status.last_error


def test_the_hint_for_a_seek_past_the_end_runs_nothing_again_and_loses_nothing(db, make_topic):
    topic = make_topic(partitions=3)
    audit = Audit(db)
    audit.produce(topic, 303)
    audit.create_stream(topic)
    db.catch_up("audit")
    db.call("seek_stream", "audit", topic.name, 0, 99999)
    message = wait_for_loss(db)
    audit.produce(topic, 10, partition=0)
    assert "runs nothing again" in message
    follow_advice(db, message)
    audit.check()
    assert db.status("audit").skipped == 0


def test_a_paused_stream_passes_over_nothing_for_a_seek_past_the_end(db, topic):
    audit = Audit(db)
    audit.produce(topic, 15)
    audit.create_stream(topic, paused=True)
    db.call("seek_stream", "audit", topic.name, 0, 30)
    status = db.wait_for_status("audit", state="paused", error_sqlstate="KS003")
    assert "stays at offset 0" in status.last_error

    audit.produce(topic, 20)
    db.call("resume_stream", "audit")
    audit.check()


def test_a_position_that_version_0_1_0_left_past_the_end_has_a_safe_hint(private_db, topic):
    db = private_db
    audit = Audit(db)
    audit.produce(topic, 15)
    audit.create_stream(topic)
    db.catch_up("audit")
    db.execute("ALTER SYSTEM SET kafkastream.enabled = off")
    db.server.restart()
    db.execute("UPDATE kafkastream_internal.position SET next_offset = 999, fingerprint = DEFAULT")
    db.execute("ALTER SYSTEM RESET kafkastream.enabled")
    db.server.reload()
    follow_advice(db, wait_for_loss(db))
    audit.produce(topic, 5)
    audit.check()


def peek(db, topic, arguments=""):
    query = f"SELECT value_text::int FROM kafkastream.peek('kafka', %s{arguments}) ORDER BY 1"
    return db.column(query, topic.name)


@pytest.mark.every_librdkafka
def test_peek_starts_and_stops_where_it_is_told(db, history):
    assert len(peek(db, history)) == 10
    assert peek(db, history, ", max_records => 100") == list(range(20))
    assert peek(db, history, ", max_records => 0") == []
    assert peek(db, history, ", partition => 1, max_records => 3") == [1, 3, 5]
    assert peek(db, history, ", partition => 0, from_offset => 8") == [16, 18]
    assert peek(db, history, ", from_offset => 50") == []
    assert peek(db, history, f", start_from => '{moment(17).isoformat()}'") == [17, 18, 19]
    assert peek(db, history, ", 'latest', partition => 0, max_records => 2") == [16, 18]


def test_peek_gives_every_field_and_no_text_for_other_bytes(db, topic):
    topic.send(b"\xff", "clé", headers=[("h", b"v")], timestamp=EPOCH * 1000)
    row = db.row(
        """SELECT topic, partition, "offset", "timestamp", key, key_text, value, value_text,
                  kafkastream.header_value(headers, 'h') FROM kafkastream.peek('kafka', %s)""",
        topic.name,
    )
    assert row == (topic.name, 0, 0, moment(0), "clé".encode(), "clé", b"\xff", None, b"v")


def test_peek_hides_aborted_records_and_returns_past_a_trailing_marker(db, broker, topic):
    producer = broker.transactional_producer()
    for value, end in [(1, producer.commit_transaction), (2, producer.abort_transaction)]:
        producer.begin_transaction()
        topic.produce([value], producer)
        end()
    assert peek(db, topic) == [1]


def test_peek_names_a_missing_topic_or_partition(db, topic):
    with pytest.raises(psycopg.errors.UndefinedObject, match="no-such-topic"):
        db.execute("SELECT kafkastream.peek('kafka', 'no-such-topic')")
    with pytest.raises(psycopg.errors.UndefinedObject, match="no partition 3"):
        peek(db, topic, ", partition => 3")
