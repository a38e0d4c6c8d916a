"""Thousands of slow HTTP calls from one partition: how near a stream gets to what they allow."""

import statistics

from bench import delay_service
from bench.bench import Result, require
from bench.usage import Meter, Processes

# A launcher, a consumer and its workers must share these.
WORKER_SLOTS = 8

MOST_MEGABYTES = 500

SCHEMA = """
CREATE TABLE scored (n bigint, score bigint);
CREATE FUNCTION ask(n bigint) RETURNS kafkastream.http_request LANGUAGE sql
    RETURN kafkastream.http_get('score', jsonb_build_object('n', n));
CREATE FUNCTION save(n bigint, r kafkastream.http_response) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO scored VALUES (n, (r.json->'value')::bigint);
END $$;
"""


def measure(bench, service, topic, count, in_flight):
    """The rate, and the whole server's peak memory in megabytes."""
    with bench.database(SCHEMA) as db:
        service.attach(db)
        settings = {"request": "ask", "request_server": "web", "in_flight": in_flight}
        with Meter(Processes(bench.server.process.pid)) as meter:
            rate = bench.stream_rate(db, topic, processor="save", **settings)
        rows = db.rows("SELECT n, score FROM scored ORDER BY n")
    require(rows, [(n, 2 * n + 1) for n in range(count)], "rows")
    service.check(count, in_flight)
    print(f"   {in_flight:,} in flight: {rate:,.0f} records/s, {meter.cpu_seconds():.1f} CPU s")
    return rate, meter.peak() / (1 << 20)


def case(bench, in_flight, milliseconds, count, must, aim):
    count = max(bench.scaled(count), 3 * in_flight)
    topic = bench.topic((f"k{n % (5 * in_flight)}", str(n)) for n in range(count))
    with delay_service.running(bench, milliseconds) as service:
        rounds = [measure(bench, service, topic, count, in_flight) for _ in range(bench.rounds)]
    rate, megabytes = map(statistics.median, zip(*rounds, strict=True))
    allowed = in_flight * 1000 / milliseconds
    return Result(
        f"{in_flight:,} calls of {milliseconds:,} ms in flight",
        f"{rate / allowed:.2f}x ({rate:,.0f} of {allowed:,.0f} records/s), peak {megabytes:.0f} MB",
        f"aim {aim}x, must {must}x within {MOST_MEGABYTES} MB",
        rate >= must * allowed and megabytes <= MOST_MEGABYTES,
    )


def run(bench):
    bench.server.configure({"max_worker_processes": WORKER_SLOTS})
    bench.server.restart()
    yield case(bench, 1000, 200, 100_000, must=0.8, aim=0.95)
    yield case(bench, 10_000, 1000, 400_000, must=0.7, aim=0.9)
