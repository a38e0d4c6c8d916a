"""`make soak`: MINUTES of random faults under load leave exact totals, and leak nothing.

A process that is killed takes its leaks with it, and a crash those of the whole server.  So the
same load runs in three databases, while a cluster of three brokers has its own faults:

    steady      is left alone, and shows what long-lived processes use
    pestered    on the same server, has its processes ended and its streams controlled
    crashing    is on a server of its own, which is killed and restarted

Beside each is a database that shares its fate, and those three are the servers of a group.
Its streams keep rows, make calls, set timers and fill windows; see full_bank.py.
"""

import concurrent.futures
import os
import random
import threading
import time
from collections import Counter

import pytest

from audit import Audit
from full_bank import WINDOWS, FullBank
from harness.cluster import Cluster
from harness.group import QUICK_FAILOVER
from harness.wait import wait_until
from soak import STREAMS, Load, Usage, Watch
from test_faults import FAULTS

MINUTES = float(os.environ.get("MINUTES") or 1)
LEAST_SAMPLES = 24
ROUNDS_AN_OUTAGE = 3
PAIRS_OF_NUISANCES_A_ROUND = 6

# In records. The steady database gets large rounds, to show a leak of a few bytes for each record.
LARGE_ROUND, SMALL_ROUND = 1000, 200

LONG_LIVED = {
    "launcher",
    "steady publisher",
    *(f"steady {role} {name}" for role in ("consumer", "worker") for name in STREAMS),
    *(
        f"steady_group {role} {name}"
        for role in ("consumer", "publisher")
        for name in ("s", *WINDOWS)
    ),
}

# A consumer maps a segment for each of its workers, which come and go. A client needs three
# descriptors for a broker that has come back, and may find that broker only after the sample.
ALLOWED_GROWTH = Usage(kilobytes=2048, descriptors=3, segments=4)

# A consumer keeps a connection for each HTTP call that it has had open at once, so their number
# rises with any new peak. This low `in_flight` bounds it, so that a leak of a few shows.
IN_FLIGHT = 6

# The rest go to the server's own launcher, ours, the consumer, and one that is kept for errands.
SLOTS, MOST_WORKERS = 64, 60

SERVER_FAULTS = [name for name in FAULTS if "broker" not in name]


def signal(function, role):
    def fault(db, rng):
        pid = rng.choice(wait_until(lambda: db.pids(role), f"a {role}"))
        db.execute(f"SELECT {function}(%s)", pid)

    return fault


def any_stream(db, rng):
    return rng.choice(db.column("SELECT stream FROM kafkastream.status ORDER BY 1"))


def pause_and_resume(db, rng):
    stream = any_stream(db, rng)
    db.call("pause_stream", stream)
    db.call("resume_stream", stream)


NUISANCES = {
    "end a worker": signal("pg_terminate_backend", "worker"),
    "end a consumer": signal("pg_terminate_backend", "consumer"),
    "end the publisher": signal("pg_terminate_backend", "publisher"),
    "cancel a worker": signal("pg_cancel_backend", "worker"),
    "pause and resume": pause_and_resume,
    "resize a pool": lambda db, rng: db.alter_stream(
        any_stream(db, rng), workers=rng.randint(1, 5)
    ),
}


def take_every_slot(db, topic):
    """Require that a stream whose records never finish gets all the workers that fit."""
    db.create_stream("probe", topic, processor=Audit.processor, workers=100, batch_size=1)
    db.wait_for_status("probe", busy_workers=MOST_WORKERS)
    db.call("drop_stream", "probe")


class KafkaFaults:
    """Takes one node at a time out of the cluster, which can therefore always serve."""

    def __init__(self, cluster, rng):
        self.cluster = cluster
        self.rng = rng
        self.node = None
        self.thawing = None

    def begin(self):
        """Returns the fault's name."""
        self.node = node = self.rng.choice(self.cluster.nodes)
        how = self.rng.choice(["kill", "freeze", "stop"])
        getattr(node, how)()
        if how == "freeze":
            # Some freezes end before the cluster has noticed them, and some long after.
            self.thawing = threading.Timer(self.rng.uniform(1, 12), node.thaw)
            self.thawing.start()
        elif node is self.cluster.controller:
            # A new producer may need the controller for its id, and the round would wait for that.
            node.launch()
        return f"{how} {'the controller' if node is self.cluster.controller else 'a broker'}"

    def relaunch(self):
        if not self.node.running:
            self.node.launch()

    def end(self):
        if self.thawing:
            self.thawing.join()
        self.cluster.revive()

    def reassign(self):
        partitions = sorted((topic, p.id) for topic, p in self.cluster.partitions())
        self.cluster.reassign(*self.rng.choice(partitions), self.rng.sample([1, 2, 3], 3))
        return "reassign a partition"


class Soak:
    def __init__(self, loads, bank, watch, cluster, rng):
        self.steady, self.pestered, self.crashing = self.loads = loads
        self.bank = bank
        self.watch = watch
        self.kafka = KafkaFaults(cluster, rng)
        self.rng = rng
        self.faults = Counter()

    def calm_round(self, loads):
        """Gives the loads work until the group has settled, and then takes a sample.

        A worker that is idle for ten seconds leaves, and a busy machine can take longer to settle.
        """
        rng = random.Random(self.rng.random())  # the number of rounds must not change the faults
        self.bank.produce(SMALL_ROUND)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            settling = pool.submit(self.bank.settle, timeout="3 min")
            while True:
                for load in loads:
                    load.start_round(rng)
                    load.finish_round()
                self.watch.measure()  # count HTTP connections before idle consumers close them
                if concurrent.futures.wait([settling], timeout=2).done:
                    break
        settling.result()
        self.watch.sample()

    def faulty_round(self):
        """Faults come once a database has committed some new records, and has more to do."""
        rng = self.rng
        # Crashes with no progress between them would be taken for a processor that crashes.
        self.crashing.finish_round()
        self.crashing.start_round(rng)
        fault = rng.choice(SERVER_FAULTS)
        FAULTS[fault][2](self.crashing.db, None, rng)
        self.faults[fault] += 1

        for _ in range(PAIRS_OF_NUISANCES_A_ROUND):
            self.bank.produce(SMALL_ROUND // 2)
            self.pestered.start_round(rng)
            for nuisance in rng.sample(list(NUISANCES), 2):
                victim = self.bank.members[1] if rng.random() < 0.2 else self.pestered.db
                NUISANCES[nuisance](victim, rng)
                self.faults[nuisance] += 1

    def outage(self):
        """One fault of Kafka. Rounds go on while the node is away and while it comes back."""
        for number in range(ROUNDS_AN_OUTAGE):
            self.steady.start_round(self.rng)
            self.bank.produce(SMALL_ROUND)
            if number == 0:
                self.faults[self.kafka.reassign()] += 1
                self.faults[self.kafka.begin()] += 1
            self.faulty_round()
            self.kafka.relaunch()
        self.kafka.end()
        self.pestered.finish_round()
        # Samples are comparable only while the cluster is whole: each broker costs descriptors.
        # So does a client that the outage has replaced, until it has closed.
        self.watch.wait_for_replaced_clients()
        self.calm_round([self.steady])

    def run(self):
        self.calm_round(self.loads)
        start = time.monotonic()
        while time.monotonic() < start + 60 * MINUTES:
            self.outage()
            print(f"{time.monotonic() - start:5.0f} s: {self.faults.total()} faults", flush=True)
        self.crashing.finish_round()

        # An outage may have replaced a steady process, whose successor must live to be measured.
        most_samples = 2 * max(self.watch.rounds, LEAST_SAMPLES)
        while self.watch.rounds < LEAST_SAMPLES or unmeasured(self.watch):
            assert self.watch.rounds < most_samples, f"{unmeasured(self.watch)} do not stay"
            self.calm_round([self.steady])


def unmeasured(watch):
    return LONG_LIVED - {name for name, *_ in watch.growth()}


@pytest.fixture
def cluster(stage):
    """Its brokers close idle connections after 30 s, instead of after Kafka's ten minutes.

    A client that the extension has given up may need that to close; see kafka/producer_call.c.
    """
    with Cluster(stage.scratch, {"connections.max.idle.ms": 30000}) as cluster:
        yield cluster


@pytest.mark.slow
@pytest.mark.sanitized(False)
@pytest.mark.timeout(900 + 120 * MINUTES)
def test_random_faults_leave_exact_totals_and_leak_nothing(make_postgres, cluster, service):
    seed = int(os.environ.get("SEED") or random.randrange(10**6))
    print(f"\nSEED={seed} MINUTES={MINUTES:g}")
    calm = make_postgres(
        {
            "dynamic_shared_memory_type": "mmap",
            "max_worker_processes": SLOTS,
            # A session that has run a parallel query keeps a segment, as the checks' would.
            "max_parallel_workers_per_gather": 0,
        }
    )
    watch = Watch(calm, service)
    make_topic = cluster.create_topic

    probe, probe_topic = calm.create_database(broker=cluster), make_topic()
    stuck = Audit(probe)
    stuck.block(*range(100))
    stuck.produce(probe_topic, 100, keys=None)
    take_every_slot(probe, probe_topic)
    segments = watch.segments_at_rest()

    places = {"steady": calm, "pestered": calm, "crashing": make_postgres()}
    loads = []
    bank = FullBank(make_topic, service, partitions=6, seed=seed, workers=2)
    for name, server in places.items():
        size = LARGE_ROUND if name == "steady" else SMALL_ROUND
        loads.append(Load(server.create_database(name, broker=cluster), make_topic, size))
        # Only a member that crashes needs a session too short to outlast its coordinator's failure.
        options = QUICK_FAILOVER if name == "crashing" else {"heartbeat.interval.ms": 100}
        member = bank.prepare(server, dbname=f"{name}_group", options=options)
        bank.join(member, in_flight=IN_FLIGHT)

    soak = Soak(loads, bank, watch, cluster, random.Random(seed))
    try:
        soak.run()
    finally:
        print(f"{soak.faults.total()} faults")
        for name, count in sorted(soak.faults.items()):
            print(f"{count:6}  {name}")
    growth = [each for each in watch.growth() if not each[0].startswith("pestered")]
    for name, samples, before, after in growth:
        changes = (f"{f} {b} -> {a}" for f, b, a in zip(Usage._fields, before, after, strict=True))
        print(f"{name:32}{samples:4} samples: {', '.join(changes)}")
    print(f"at most {watch.most_http_connections} HTTP connections in a process")

    for load in loads:
        load.check()
        load.drop_streams()
    bank.check(places["crashing"])
    for db in list(bank.members):
        bank.drop(db)
    assert not calm.crashed()

    for name, _, before, after in growth:
        for field, b, a, allowed in zip(Usage._fields, before, after, ALLOWED_GROWTH, strict=True):
            assert a - b <= allowed, f"the {field} of {name} grew from {b} to {a}"
    assert 0 < watch.most_http_connections <= IN_FLIGHT

    # The server's own statistics may have taken one more.
    assert watch.segments_at_rest() <= segments + 1
    take_every_slot(probe, probe_topic)
