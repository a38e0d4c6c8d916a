"""How many records a batch gets, by what the processor's time is spent on."""

from harness.topic import Record

SLEEPER = """
CREATE TABLE batches (id serial, size int);
CREATE FUNCTION take(batch jsonb[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO batches (size) VALUES (cardinality(batch));
    SELECT pg_sleep({seconds}) $$"""


def sizes_for(db, topic, count, seconds):
    db.execute(SLEEPER.format(seconds=seconds))
    topic.produce(Record(n, f"k{n}") for n in range(count))
    db.create_stream("s", topic, processor="take", batch_size=500, workers=1)
    db.catch_up("s", "30 s")
    sizes = db.column("SELECT size FROM batches ORDER BY id")
    assert sum(sizes) == count
    return sizes


def test_calls_with_a_fixed_cost_get_full_batches(db, topic):
    sizes = sizes_for(db, topic, 2500, "0.2")
    assert max(sizes) == 500, sizes


def test_calls_that_are_slow_for_each_record_get_small_batches(db, topic):
    sizes = sizes_for(db, topic, 20, "0.12 * cardinality(batch)")
    assert sizes.count(1) >= 5, sizes
