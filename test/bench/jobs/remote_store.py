"""Put-if-absent in a second PostgreSQL server that answers in about 4 ms, from one partition."""

import statistics
import time

from bench.bench import Result
from bench.events import Events
from harness import remote_store
from harness.postgres import Postgres

# What a published system reached with 96 threads on 96 partitions.
PUBLISHED_RATE = 24_000

# Stands for the network: once a call, whatever its size.
DELAY = """
CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(0.004);
    RETURN NULL;
END $$;
CREATE TRIGGER delay BEFORE INSERT ON seen EXECUTE FUNCTION delay();
"""


def round_trip(store):
    started = time.monotonic()
    store.execute("SELECT claim(ARRAY[gen_random_uuid()::text], '{probe}')")
    return time.monotonic() - started


def median_rate(bench, store, count, **settings):
    events = Events(bench, bench.scaled(count))
    rates = []
    for _ in range(bench.rounds):
        store.execute("TRUNCATE seen")
        with bench.database() as db:
            remote_store.install_processors(db, store)
            rates.append(bench.stream_rate(db, events.topic, **settings))
            events.check(db)
    return statistics.median(rates)


def run(bench):
    bench.server.configure({"max_worker_processes": 112})
    bench.server.restart()
    with Postgres(bench.stage, {"fsync": "on", "max_connections": 120}) as remote:
        store = remote_store.create_store(remote)
        store.execute(DELAY)
        seconds = statistics.median(round_trip(store) for _ in range(100))
        yield Result("the idle remote store answers in", f"{seconds * 1000:.1f} ms")

        alone = None
        for workers, count in ((1, 2000), (12, 20_000), (96, 80_000)):
            rate = median_rate(bench, store, count, processor="keep_if_new", workers=workers)
            alone = alone or rate
            figures = f"{rate:,.0f} records/s, {rate / alone:.1f}x"
            yield Result(f"a remote call a record, workers => {workers}", figures)

        rate = median_rate(bench, store, 500_000, processor="keep_the_new")
        yield Result(
            "a remote call a batch, workers => 4",
            f"{rate:,.0f} records/s, {rate / alone:.0f}x",
            f"must {PUBLISHED_RATE:,}",
            rate >= PUBLISHED_RATE,
        )
