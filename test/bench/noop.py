"""The processor that does nothing, and records for it."""

from pathlib import Path

SCHEMA = """
CREATE FUNCTION noop(kafkastream.kafka_record) RETURNS void LANGUAGE c AS '$libdir/noop';
"""


def install(bench):
    bench.stage.install_module(Path(__file__).with_name("noop_processor"))


def topic(bench, count, *, size=100, partitions=1):
    keys, value = [b"k%d" % n for n in range(10_000)], b"x" * size
    return bench.topic(((keys[n % 10_000], value) for n in range(count)), partitions=partitions)
