"""Which records count as having a held key: those with an equal key, and no others."""

import struct

import pytest

from harness.group import Group
from harness.topic import Record

# A record fails while its number is in `poison`.
SCHEMA = """
CREATE TABLE seen (n int PRIMARY KEY, seq serial);
CREATE TABLE poison (n int);
CREATE FUNCTION take(v jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (v->>'n')::int IN (SELECT n FROM poison) THEN
        RAISE EXCEPTION 'poisoned';
    END IF;
    INSERT INTO seen VALUES ((v->>'n')::int);
END $$;
"""
SETTINGS = {"processor": "take", "on_error": "hold_key", "max_attempts": 1}
BY_BIGINT = "(value->>'id')::bigint"

# PostgreSQL hashes a bigint by folding its halves together.
ONE, SAME_HASH = 1, 2**32


def with_ids(*ids, start=0):
    return [Record({"n": n, "id": each}) for n, each in enumerate(ids, start)]


def run(db, topic, records, poison, **settings):
    db.execute(SCHEMA)
    db.execute("INSERT INTO poison SELECT unnest(%s::int[])", poison)
    topic.produce(records)
    db.create_stream("s", topic, **SETTINGS | settings)
    db.catch_up("s")


def go_on(db, topic, records):
    """With a new consumer, which knows the held keys only from the dead letters."""
    db.call("pause_stream", "s")
    topic.produce(records)
    db.call("resume_stream", "s")
    db.catch_up("s")


def seen(db):
    return db.column("SELECT n FROM seen ORDER BY seq")


def letters(db):
    return db.rows('SELECT "offset", held FROM kafkastream.dead_letters ORDER BY id')


def hashes(db):
    return db.value("SELECT count(DISTINCT holds_key) FROM kafkastream_internal.dead_letter")


@pytest.mark.parametrize(
    "order_by", [BY_BIGINT, f"ARRAY[{BY_BIGINT}]", f"int8range({BY_BIGINT}, NULL)"]
)
def test_a_key_that_shares_a_held_keys_hash_carries_on(db, topic, order_by):
    run(db, topic, with_ids(ONE, SAME_HASH, ONE, SAME_HASH), [0], order_by=order_by)
    go_on(db, topic, with_ids(SAME_HASH, ONE, start=4))
    assert (seen(db), letters(db)) == ([1, 3, 4], [(0, False), (2, True), (5, True)])

    db.execute("INSERT INTO poison VALUES (6)")
    topic.produce(with_ids(SAME_HASH, SAME_HASH, start=6))
    db.catch_up("s")
    assert (letters(db)[3:], hashes(db)) == ([(6, False), (7, True)], 1)


def test_keys_with_one_hash_are_retried_and_discarded_apart(db, topic):
    run(db, topic, with_ids(ONE, SAME_HASH, ONE, SAME_HASH), [0, 1], order_by=BY_BIGINT)
    db.execute("DELETE FROM poison WHERE n = 1")
    assert db.call("retry_dead_letters", "s") == 2
    assert (seen(db), letters(db)) == ([1, 3], [(0, False), (2, True)])

    db.execute("INSERT INTO poison VALUES (4)")
    go_on(db, topic, with_ids(SAME_HASH, start=4))
    of_one = db.column('SELECT id FROM kafkastream.dead_letters WHERE "offset" < 4')
    assert db.call("discard_dead_letters", "s", ids=of_one) == 2
    go_on(db, topic, with_ids(ONE, SAME_HASH, start=5))
    assert (seen(db), letters(db)) == ([1, 3, 5], [(4, False), (6, True)])


def state_after(block):
    """The state of PostgreSQL's hash_bytes() after the first 12 of 24 bytes."""
    state = [(word + 0x9E3779B9 + 24 + 3923095) % 2**32 for word in struct.unpack("<3I", block)]
    for step, bits in enumerate([4, 6, 8, 16, 19, 4]):
        a, b, c = step % 3, (step + 1) % 3, (step + 2) % 3
        rotated = state[c] << bits | state[c] >> (32 - bits)
        state[a] = ((state[a] - state[c]) ^ rotated) % 2**32
        state[c] = (state[c] + state[b]) % 2**32
    return state


def key_with_the_common_hash(start):
    """Its second half takes the hash's state back to zero."""
    return start + struct.pack("<3I", *(-word % 2**32 for word in state_after(start)))


def test_record_keys_with_one_hash_are_held_apart(db, topic):
    first, second = map(key_with_the_common_hash, [b"the first 12", b"another 12 b"])
    keys = [first, second, first, second, second]
    run(db, topic, [Record({"n": n}, key) for n, key in enumerate(keys)], [0, 3])
    assert (seen(db), hashes(db)) == ([1], 1)
    assert letters(db) == [(0, False), (2, True), (3, False), (4, True)]


@pytest.mark.parametrize(
    ("order_by", "spellings"),
    [
        ("(value->>'id')::numeric", ["1.0", "1.00", "1"]),
        ("(value->>'id')::float8", ["0", "-0", "0.0"]),
        ("(value->>'id')::jsonb", ['{"a": 1.0}', '{"a": 1.00}', '{"a": 1}']),
        ("ARRAY[(value->>'id')::numeric]", ["1.0", "1.00", "1"]),
        (
            "make_interval(days => (value->>'id')::int, hours => 48 - 24 * (value->>'id')::int)",
            "012",
        ),
    ],
    ids=["numeric", "float8", "jsonb", "array", "interval"],
)
def test_equal_values_with_different_bytes_are_one_key(db, topic, order_by, spellings):
    run(db, topic, with_ids(*spellings[:2]), [0], order_by=order_by)
    go_on(db, topic, with_ids(spellings[2], start=2))
    assert db.call("retry_dead_letters", "s") == 0
    assert (seen(db), letters(db)) == ([], [(0, False), (1, True), (2, True)])


def test_a_key_that_is_stored_without_its_bytes_stays_on_hold(db, topic):
    run(db, topic, with_ids(ONE, ONE), [0], order_by=BY_BIGINT)
    db.execute("UPDATE kafkastream_internal.dead_letter SET held_key = NULL WHERE NOT held")
    go_on(db, topic, with_ids(ONE, 2, start=2))
    assert db.call("retry_dead_letters", "s") == 0
    assert (seen(db), letters(db)) == ([3], [(0, False), (1, True), (2, True)])

    db.execute("DELETE FROM poison")
    assert db.call("retry_dead_letters", "s") == 3
    assert seen(db) == [3, 0, 1, 2]


def test_more_held_keys_than_the_buffer_has_room_for_stop_no_other_key(private_db, topic):
    db = private_db
    run(db, topic, with_ids(ONE), [0], order_by=BY_BIGINT)
    db.execute("""
        INSERT INTO kafkastream_internal.dead_letter
            (stream_id, topic, partition, "offset", headers, held, holds_key, error, attempts)
        SELECT stream_id, topic, partition, -n, headers, held, n, error, attempts
        FROM kafkastream_internal.dead_letter, generate_series(1, 20000) n""")
    db.execute("ALTER SYSTEM SET kafkastream.buffer_size = '1MB'")
    db.server.restart()

    db = db.server.connect(db.dbname)
    topic.produce(with_ids(2, 3, start=1))
    db.catch_up("s")
    assert db.column("SELECT n FROM seen ORDER BY n") == [1, 2]


def test_a_skipped_record_does_not_hold_a_key_that_shares_a_held_keys_hash(db, topic):
    first, second = map(key_with_the_common_hash, [b"the first 12", b"another 12 b"])
    run(db, topic, [Record({"n": 0}, first)], [0])
    db.execute("INSERT INTO poison VALUES (1)")
    db.alter_stream("s", on_error="stop")
    topic.produce([Record({"n": 1}, second), Record({"n": 2}, second)])
    db.wait_for_status("s", state="failed", error_offset=1)
    db.call("skip_record", "s")
    db.catch_up("s")
    assert seen(db) == [2]


def test_a_held_keys_bytes_move_with_its_partition(postgres, make_topic):
    schema = SCHEMA + "INSERT INTO poison VALUES (0)"
    group = Group(make_topic(partitions=1), schema, order_by=BY_BIGINT, **SETTINGS)
    group.topic.produce(with_ids(ONE, ONE))
    first = group.add(postgres)
    group.settle()
    group.drop(first)

    second = group.add(postgres)
    group.topic.produce(with_ids(SAME_HASH, ONE, start=2))
    group.settle()
    assert (seen(second), letters(second)) == ([2], [(0, False), (1, True), (3, True)])
