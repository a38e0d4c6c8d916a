"""A 20 ms call and a row for each record, 1,000 calls at once, from one partition in key order."""

import contextlib

from bench import delay_service
from bench.bench import require
from bench.peers import contest, slow, tuning
from bench.peers.sides import JavaPeer, Stream, section

WAIT_MS = 20
IN_FLIGHT = 1000


class Scores(slow.Numbers):
    schema = """
        CREATE TABLE seen (n bigint, score bigint, place timestamptz DEFAULT clock_timestamp());"""
    count = 400_000

    def check(self, output, count):
        super().check(output, count)
        require(output.db.count("seen WHERE score = 2 * n + 1"), count, "number of right scores")


class Calling:
    """A side with a service of its own, whose processor time is not counted."""

    @contextlib.contextmanager
    def process(self, bench):
        with delay_service.running(bench, WAIT_MS) as self.service, super().process(bench) as pids:
            yield pids

    def check_state(self, run, count):
        self.service.check(count, IN_FLIGHT)


class Ours(Calling, Stream):
    schema = """
        CREATE FUNCTION ask(n bigint) RETURNS kafkastream.http_request LANGUAGE sql
            RETURN kafkastream.http_get('score?n=' || n);
        CREATE FUNCTION save(batch jsonb[], responses kafkastream.http_response[]) RETURNS void
        LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO seen SELECT n::bigint, (json->'value')::bigint
            FROM ROWS FROM (unnest(batch), unnest(responses)) r (n);
        END $$;"""

    def create(self, run):
        self.service.attach(run.db)
        calls = {"request": "ask", "request_server": "web", "in_flight": IN_FLIGHT}
        run.db.create_stream("bench", run.input, processor="save", **calls)


class ParallelConsumer(Calling, JavaPeer):
    """Its Vert.x module. A record is done once its row has committed, in a batch."""

    name = "parallel-consumer"
    must, aim = 1, 2
    driver = "ParallelHttp"

    def settings(self, run):
        return {
            "port": self.service.port,
            "connections": IN_FLIGHT,
            # Records that are being written must not take the place of open calls.
            "concurrency": 4 * IN_FLIGHT,
            "writers": tuning.CORES,
            "buffer.size": 20_000,
            **section("consumer", tuning.consumer(run)),
        }


PEERS = [ParallelConsumer()]


def compare(bench):
    return contest.compare(bench, Scores, Ours(), PEERS)
