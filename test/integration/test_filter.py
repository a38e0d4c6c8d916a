"""`filter` on a running stream: what it counts, and how it meets bad records."""

from harness.topic import Record


def counts(db):
    status = db.status("s")
    return status.processed, status.filtered, status.duplicates, status.dead_letters


def test_every_record_is_counted_once_across_a_restart(db, topic):
    db.execute("CREATE TABLE events (n int)")
    topic.produce({"n": n % 1500} for n in range(3000))
    db.create_stream(
        "s", topic, target="events", filter="(value->>'n')::int % 3 = 0", dedup_by="value->>'n'"
    )
    db.catch_up("s")
    assert counts(db) == (500, 2000, 500, 0)

    db.call("alter_stream", "s", filter="false")
    topic.produce({"n": n} for n in range(3000, 3100))
    db.catch_up("s")
    assert counts(db) == (500, 2100, 500, 0)
    assert db.status("s").lag == 0
    assert db.column("SELECT n FROM events ORDER BY n") == list(range(0, 1500, 3))
    assert 'stream="s"} 2100' in next(
        line for line in db.call("metrics").splitlines() if line.startswith("kafkastream_filtered")
    )


def test_only_records_that_pass_the_filter_or_break_it_become_dead_letters(db, topic):
    db.execute("CREATE TABLE events (n int)")
    for n in range(50):
        topic.produce(
            [
                Record({"n": n, "keep": True}, f"good {n}"),
                Record("not JSON", f"breaks the filter {n}"),
                Record({"n": "x", "keep": False}, f"shared {n}"),
                Record({"n": "x", "keep": True}, f"shared {n}"),
            ]
        )
    settings = {"filter": "(value->'keep')::boolean", "dedup_by": "key", "on_error": "dead_letter"}
    db.create_stream("s", topic, target="events", ordering="partition", **settings)
    db.catch_up("s")

    assert counts(db) == (50, 50, 0, 100)
    assert db.count("""kafkastream.dead_letters WHERE error ~ 'setting "filter"'""") == 50
    assert db.count("kafkastream.dead_letters WHERE value_text ~ 'false'") == 0


def test_expressions_get_the_timestamp_that_kafka_has(db, make_topic):
    topic = make_topic(config={"retention.ms": "-1"})
    db.execute("CREATE TABLE events (n int)")
    topic.produce(Record({"n": n}, timestamp=1_700_000_000_000 + n) for n in range(10))
    db.create_stream(
        "s",
        topic,
        target="events",
        order_by="1 / (kafka_timestamp IS NOT NULL)::int",
        filter="kafka_timestamp >= to_timestamp(1700000000.007)",
    )
    db.catch_up("s")
    assert db.column("SELECT n FROM events ORDER BY n") == [7, 8, 9]
