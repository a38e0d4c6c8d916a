"""The processors of docs/examples/remote_store keep each event once, whichever side fails."""

import pytest

from harness import remote_store


@pytest.fixture
def store(db, make_postgres):
    store = remote_store.create_store(make_postgres())
    remote_store.install_processors(db, store)
    return store


def produce_twice(topic, numbers):
    topic.produce({"event_id": f"id '{n}\"", "n": n} for n in [*numbers, *numbers])


@pytest.mark.parametrize("processor", ["keep_if_new", "keep_the_new"])
def test_each_event_is_kept_once_across_local_rollbacks_and_a_remote_outage(
    db, store, topic, processor
):
    db.execute("ALTER TABLE events ADD CONSTRAINT refuse CHECK (n <> 150)")
    produce_twice(topic, range(300))
    db.create_stream("s", topic, processor=processor, batch_size=50, retry_delay="1 ms")
    db.wait_for_status("s", state="failed")
    assert store.count("seen") > db.count("events")

    db.execute("ALTER TABLE events DROP CONSTRAINT refuse")
    db.call("resume_stream", "s")
    db.catch_up("s")
    assert db.column("SELECT n FROM events ORDER BY n") == [*range(300)]

    store.server.stop()
    produce_twice(topic, range(200, 400))
    db.wait_for_status("s", state="retrying", error_sqlstate="KS001")
    store.server.start()
    db.catch_up("s")
    assert db.column("SELECT n FROM events ORDER BY n") == [*range(400)]
