"""A stream that is behind says by how much time, and one that is stuck says what it waits for."""

import time
from datetime import timedelta

import pytest

from audit import Audit
from harness.topic import Record
from harness.wait import wait_until


def aged(records, hours):
    timestamp = int((time.time() - hours * 3600) * 1000)
    return [Record(r.value, r.key, r.partition, timestamp=timestamp) for r in records]


def wait_for_lag_of(db, hours):
    def is_right(status):
        return status.lag_time is not None and status.lag_time // timedelta(hours=1) == hours

    db.wait_for_status("audit", is_right)


def test_lag_time_is_the_age_of_the_oldest_unfinished_record(db, make_topic):
    topic = make_topic(partitions=2)
    audit = Audit(db)
    audit.block(3)
    topic.produce(aged(audit.records(3, partition=0), 9) + aged(audit.records(1, partition=0), 5))
    topic.produce(aged(audit.records(3, partition=1), 7))
    audit.create_stream(topic, batch_size=1)
    wait_for_lag_of(db, 5)
    assert 'kafkastream_lag_seconds{database="' in db.call("metrics")

    audit.unblock()
    audit.check()
    assert db.status("audit").lag_time == timedelta(0)

    db.call("pause_stream", "audit")
    topic.produce(aged(audit.records(1, partition=1), 2))
    wait_for_lag_of(db, 2)
    db.call("seek_stream", "audit", "earliest")
    wait_for_lag_of(db, 9)


def test_current_error_goes_when_the_stream_recovers_and_last_error_stays(db, topic):
    audit = Audit(db)
    audit.poison(0)
    audit.produce(topic, 1)
    audit.create_stream(topic, max_attempts=1000)
    status = db.wait_for_status("audit", state="retrying")
    assert status.current_error == status.last_error is not None
    audit.cure()
    audit.check()
    assert db.wait_for_status("audit", state="running", current_error=None).last_error is not None


@pytest.mark.slow
def test_streams_that_are_stuck_without_an_error_name_what_they_wait_for(db, broker, make_topic):
    """They wait together, since each takes 30 seconds to speak."""
    names = ["locked", "behind_open", "prepared", "idle"]
    topics = {name: make_topic() for name in names}
    for name in names:
        db.execute(f"CREATE TABLE {name} (n int)")
        db.create_stream(name, topics[name], target=name)
        db.catch_up(name)
    mark = db.server.log_mark()

    producer = broker.transactional_producer()
    producer.begin_transaction()
    topics["behind_open"].produce([{"n": 1}], producer)
    db.execute("BEGIN; SELECT kafkastream.alter_stream('prepared', workers => 2)")
    db.execute("PREPARE TRANSACTION 'change'")
    try:
        with db.another() as rival, rival.transaction():
            rival.execute("LOCK locked")
            topics["locked"].send({"n": 1})
            holder = rival.value("SELECT pg_backend_pid()")
            expected = {
                "locked": f"waits for Lock:relation, which process {holder} holds",
                "behind_open": "Kafka delivers nothing from offset 0 of partition 0",
                "prepared": "for a transaction that changed the stream to end",
            }
            for name, words in expected.items():
                assert words in db.wait_for_status(name, lambda s: s.current_error).current_error
            assert db.status("idle").current_error is None
    finally:
        db.execute("COMMIT PREPARED 'change'")
    producer.commit_transaction(60)

    for name in expected:
        db.wait_for_status(name, state="running", current_error=None, lag=0)
        assert db.server.log(mark).count(f'stream "{name}" makes no progress') == 1
    wait_until(lambda: db.count("locked") == db.count("behind_open") == 1, "the records")
