"""Put-if-absent in a store that answers in about 4 ms, from one partition.

The store is a second PostgreSQL server, and then a light HTTP service.
"""

import statistics
import time

from bench import delay_service
from bench.bench import Result
from bench.events import SCHEMA, Events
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

IN_FLIGHT = 1000

# As in the example, the store says which record holds the id, so that a repeated call is harmless.
OVER_HTTP = """
CREATE FUNCTION claim(e events, kafka_offset bigint) RETURNS kafkastream.http_request LANGUAGE sql
    RETURN kafkastream.http_get('claim', jsonb_build_object('id', e.event_id, 'n', kafka_offset));
CREATE FUNCTION keep_if_new(e events, kafka_offset bigint, r kafkastream.http_response)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (r.json->'value')::bigint = kafka_offset THEN
        INSERT INTO events VALUES (e.*);
    END IF;
END $$;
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


def rate_over_http(bench, events):
    with delay_service.running(bench, 4) as service, bench.database(SCHEMA + OVER_HTTP) as db:
        service.attach(db)
        calls = {"request": "claim", "request_server": "web", "in_flight": IN_FLIGHT}
        rate = bench.stream_rate(db, events.topic, processor="keep_if_new", **calls)
        events.check(db)
        service.check(events.count, IN_FLIGHT)
    return rate


def over_http(bench, blocking_rate):
    events = Events(bench, bench.scaled(300_000))
    rate = statistics.median(rate_over_http(bench, events) for _ in range(bench.rounds))
    return Result(
        f"an HTTP call a record, in_flight => {IN_FLIGHT}",
        f"{rate:,.0f} records/s, {rate / blocking_rate:.1f}x the 96 workers",
        "aim 10x, must 4x",
        rate >= 4 * blocking_rate,
    )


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
        yield over_http(bench, rate)

        rate = median_rate(bench, store, 500_000, processor="keep_the_new")
        yield Result(
            "a remote call a batch, workers => 4",
            f"{rate:,.0f} records/s, {rate / alone:.0f}x",
            f"must {PUBLISHED_RATE:,}",
            rate >= PUBLISHED_RATE,
        )
