"""Settings that several peers share.

Kafka's clients trade latency for throughput, so a peer is tuned for whichever a run measures.
"""

import os

from bench.peers.sides import section

CORES = os.cpu_count()

OFFSETS_TABLE = "CREATE TABLE offsets (partition int PRIMARY KEY, next_offset bigint NOT NULL);"

# Large compressed batches. Acknowledgements stay at the default, from all replicas. Lingering does
# not delay a transaction's output, since the commit sends what waits.
PRODUCING = {"batch.size": 200_000, "linger.ms": 100, "compression.type": "lz4"}


def fetching(run):
    if run.for_latency:
        return {}
    return {
        # Fewer and larger fetches, and polls that hand over much of one at a time.
        "fetch.min.bytes": 100_000,
        "max.partition.fetch.bytes": 4 << 20,
        "max.poll.records": 10_000,
        # The last fetch of a backlog is a small one, which should not wait long to be filled.
        "fetch.max.wait.ms": 50,
        # The system then sizes the socket's buffer, which is otherwise 64 kB.
        "receive.buffer.bytes": -1,
    }


def consumer(run):
    return {
        "bootstrap.servers": run.input.broker.bootstrap,
        "group.id": f"{run.input}-group",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": "false",
        "isolation.level": "read_committed",
        **fetching(run),
    }


def producer(run):
    return {"bootstrap.servers": run.input.broker.bootstrap, **PRODUCING}


def streams(run, directory):
    """RocksDB's own settings are in java/StreamsRunner.java."""
    settings = {
        "application.id": f"{run.input}-streams",
        "bootstrap.servers": run.input.broker.bootstrap,
        "state.dir": directory / "state",
        "processing.guarantee": "exactly_once_v2",
        # A thread a core.
        "num.stream.threads": min(CORES, run.input.partitions),
        # A longer interval makes for fewer transactions and lets the cache merge more writes, but
        # output is visible only at a commit.
        "commit.interval.ms": 10 if run.for_latency else 500,
        # Ten times the default, so that only a commit empties the cache.
        "statestore.cache.max.bytes": 100 << 20,
        "topology.optimization": "all",
        **section("consumer", fetching(run)),
        **section("producer", PRODUCING),
    }
    return section("streams", settings)


def flink(run, directory):
    addresses = ["jobmanager.bind-host", "jobmanager.rpc.address", "rest.address"]
    addresses += ["rest.bind-address", "taskmanager.bind-host", "taskmanager.host"]
    settings = {
        **dict.fromkeys(addresses, "127.0.0.1"),
        "restart-strategy.type": "none",
        # A subtask a core.
        "parallelism.default": min(CORES, run.input.partitions),
        # State on the heap is its fastest, and records pass between operators uncopied.
        "state.backend.type": "hashmap",
        "pipeline.object-reuse": "true",
        # Fails the job if a type would fall back to the slow serializer, Kryo.
        "pipeline.generic-types": "false",
        # Output is visible only at a checkpoint, but each one writes all of the state.
        "execution.checkpointing.interval": "10 ms" if run.for_latency else "1 s",
        "execution.checkpointing.dir": (directory / "checkpoints").as_uri(),
        # How long a record may wait for a network buffer to fill.
        "execution.buffer-timeout.interval": "5 ms" if run.for_latency else "100 ms",
    }
    # Flink's default of an hour is more than a broker allows.
    producing = producer(run) | {"transaction.timeout.ms": 600_000}
    return (
        section("flink", settings)
        | section("consumer", consumer(run))
        | section("producer", producing)
    )
