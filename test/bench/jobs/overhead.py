"""The engine's own cost: a stream that does nothing, against only reading the topic."""

from pathlib import Path

from bench import noop
from bench.bench import WARM_UP, require
from harness import system

VALUE_SIZE = 100


def compile_read_loop(stage):
    """Against the librdkafka that the extension uses."""
    program = stage.scratch / "read_loop"
    source = Path(__file__).parents[1] / "read_loop.c"
    flags = stage.build.pkg_config("--cflags", "--libs", "rdkafka")
    (libdir,) = stage.build.pkg_config("--variable=libdir", "rdkafka")
    system.run("gcc", "-O2", "-Wall", "-o", program, source, *flags, f"-Wl,-rpath,{libdir}")
    return program


def run(bench):
    noop.install(bench)
    read_loop = compile_read_loop(bench.stage)
    count = bench.scaled(10_000_000)
    topic = noop.topic(bench, count, size=VALUE_SIZE)

    def loop_rate():
        warm_up = int(count * WARM_UP)
        size, seconds = system.run(read_loop, bench.broker.bootstrap, topic, count, warm_up).split()
        require(int(size), count * VALUE_SIZE, "number of bytes")
        return (count - warm_up) / float(seconds)

    def stream_rate():
        with bench.database(noop.SCHEMA) as db:
            return bench.stream_rate(db, topic, processor="noop")

    # Neither side should be the one that warms up the broker.
    loop_rate()
    yield bench.compare(
        "a C processor that does nothing, against a bare librdkafka read loop",
        stream_rate,
        loop_rate,
        must=0.4,
        aim=0.7,
    )
