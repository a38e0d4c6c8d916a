"""Dedup ids that share a row are found, forgotten and purged like any others."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from dedup_store import ENTRIES, SUMMARY, TWINS, held, is_packed, named, pages_touched, put
from harness.wait import wait_until


@pytest.mark.parametrize("closed", [False, True])
def test_packed_id_is_shown_forgotten_and_stored_again(db, packed, close_segments, closed):
    if closed:
        close_segments()
    id_, number = packed[1], int(packed[1].split()[1])
    lookup = f"""SELECT partition, "offset" FROM kafkastream.dedup_state WHERE id = '{id_}'"""
    assert db.rows(lookup) == [(number % 2, number // 2)]
    assert pages_touched(db, lookup) < 60
    assert put(db, packed) == []

    assert [db.call("forget", "s", id_) for _ in range(2)] == [True, False]
    assert db.rows(lookup) == []
    assert held(db) == sorted(set(named("id", 8000)) - {id_})
    assert put(db, packed) == [id_]
    assert db.rows(lookup) == [(None, None)]
    assert put(db, packed) == []
    assert put(db, packed, "other") == packed


@pytest.mark.parametrize(("ending", "answer"), [("COMMIT", True), ("ROLLBACK", False)])
def test_forgetting_a_packed_id_holds_up_only_that_id(db, packed, ending, answer):
    first, second = db.another(), db.another()
    with ThreadPoolExecutor() as pool, first:
        first.execute("BEGIN")
        assert first.call("forget", "s", packed[0])
        second.execute("SET lock_timeout = '20 s'")
        assert put(second, packed[1:]) == []
        assert second.call("forget", "s", packed[1])
        outcome = pool.submit(second.call, "put_if_absent", "s", packed[0])
        db.wait_for_lock_wait()
        first.execute(ending)
        assert outcome.result() is answer


@pytest.mark.parametrize("batch_fails", [False, True])
def test_id_in_an_uncommitted_pack_is_waited_for(db, stream, close_segments, batch_fails):
    stream(named("to let batches grow", 8000))
    db.execute(f"""
        CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF (SELECT count(*) FROM new) > 500 THEN
                PERFORM pg_advisory_xact_lock_shared(1);
                ASSERT NOT {batch_fails} OR nextval('tries') > 1;
            END IF;
            RETURN NULL;
        END $$;
        CREATE SEQUENCE tries;
        CREATE TRIGGER gate AFTER INSERT ON s REFERENCING NEW TABLE new EXECUTE FUNCTION gate();
        SELECT pg_advisory_lock(1)""")
    ids = named("id", 4000)
    stream(ids, wait=False)
    at_gate = "pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    wait_until(lambda: db.count(at_gate), "the batch to reach the gate")
    close_segments()

    with ThreadPoolExecutor() as pool, db.another() as caller:
        pid = caller.value("SELECT pg_backend_pid()")
        outcome = pool.submit(
            lambda: [id_ for id_ in ids[:1000] if caller.call("put_if_absent", "s", id_)]
        )
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", pid), "the call to wait")
        db.execute("SELECT pg_advisory_unlock(1)")
        won = outcome.result()
    db.catch_up("s")
    assert sorted(won + db.column("SELECT id FROM s WHERE id LIKE 'id %'")) == sorted(ids)


def test_ids_with_one_hash_and_long_ids_are_told_apart_among_packed_ones(db, stream):
    hashes = {db.value("SELECT kafkastream_internal.dedup_hash(%s::text)", id_) for id_ in TWINS}
    assert len(hashes) == 1
    stream(named("to let batches grow", 8000))
    long = ["x" * length for length in (0, 127, 128, 475, 476, 3000, 100_000)]
    ids = named("id", 4000)
    stream([*ids[:2000], TWINS[0], *long, *ids[2000:]])
    assert is_packed(db, TWINS[0])
    assert put(db, [*TWINS, *long]) == [TWINS[1]]

    assert all(db.call("forget", "s", id_) for id_ in TWINS)
    others = named("other", 4000)
    stream([*others[:2000], *TWINS, *TWINS, *long, *others[2000:]])
    assert db.status("s").duplicates == len(TWINS) + len(long)
    assert db.call("forget", "s", TWINS[1])
    assert put(db, TWINS) == [TWINS[1]]


def test_seeking_back_takes_only_the_rewound_ids_out_of_packs(db, packed, stream, close_segments):
    close_segments()
    ids = named("id", 8000)
    forgotten = ids[2001], ids[6000], ids[6001]
    assert all(db.call("forget", "s", id_) for id_ in forgotten)
    db.execute("DELETE FROM s")
    db.call("seek_stream", "s", stream.topic.name, 1, 1500)
    db.catch_up("s")
    assert sorted(db.column("TABLE s")) == sorted(ids[3001::2])
    assert held(db) == sorted(set(ids) - set(forgotten[:2]))
    assert put(db, ids) == [*forgotten[:2]]


def test_packs_and_their_tombstones_are_purged_once_they_expire(db, packed):
    assert db.call("forget", "s", packed[0])
    assert db.value(f"SELECT kind FROM {ENTRIES} ORDER BY expires_at DESC LIMIT 1") == "t"
    db.execute(f"UPDATE {ENTRIES} SET expires_at = now()")
    assert put(db, packed) == packed
    db.call("put_if_absent", "s", "to wake the purger", "1 ms")
    wait_until(lambda: db.count(ENTRIES) == len(packed), "the purge")


@pytest.mark.slow
def test_store_agrees_with_a_set_under_random_batches_calls_and_vacuums(db, stream):
    generator, model, passed = random.Random(7), set(), 0

    def some(count):
        return [f"id {generator.randrange(150_000)}" for _ in range(count)]

    for _ in range(25):
        ids = some(generator.choice([50, 1000, 8000]))
        stream(ids)
        passed += len(set(ids) - model)
        model |= set(ids)
        assert db.status("s").processed == passed

        ids = [*{*some(300), *ids[:40]}]
        query = "SELECT id FROM unnest(%s::text[]) id WHERE kafkastream.forget('s', id)"
        assert set(db.column(query, ids)) == model & set(ids)
        model -= set(ids)

        ids = [*some(300), *ids[:100]]
        assert set(put(db, ids)) == set(ids) - model
        model |= set(ids)
        if generator.random() < 0.2:
            db.execute(f"VACUUM (INDEX_CLEANUP on) {ENTRIES}, {SUMMARY}")
    assert held(db) == sorted(model)
