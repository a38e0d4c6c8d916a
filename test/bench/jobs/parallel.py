"""A slow processor on one partition: how far workers multiply its rate."""

from bench.bench import require

SCHEMA = """
CREATE TABLE seen (n bigint);
CREATE FUNCTION slow(n bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(0.004);
    INSERT INTO seen VALUES (n);
END $$;
"""


def side(bench, count, workers):
    topic = bench.topic((f"k{n % 10_000}", str(n)) for n in range(count))

    def rate():
        with bench.database(SCHEMA) as db:
            result = bench.stream_rate(db, topic, processor="slow", workers=workers)
            require(db.column("SELECT n FROM seen ORDER BY n"), list(range(count)), "rows")
        return result

    return rate


def run(bench):
    yield bench.compare(
        "a 4 ms processor on one partition, 64 workers against 1",
        side(bench, bench.scaled(200_000), workers=64),
        side(bench, bench.scaled(2000), workers=1),
        must=50,
        aim=60,
    )
