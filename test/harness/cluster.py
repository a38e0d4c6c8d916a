"""A replicated Apache Kafka on loopback: one KRaft controller and three brokers."""

import itertools

from confluent_kafka import ElectionType

from harness.kafka import Clients, Node, new_cluster_id
from harness.system import Daemon, free_port
from harness.wait import wait_until
from harness.wire import request_reassignment

# Each has one partition, whose leader is therefore the coordinator of every group or transaction.
GROUP_LOG = "__consumer_offsets"
TRANSACTION_LOG = "__transaction_state"
COORDINATOR_REPLICAS = {GROUP_LOG: [2, 3, 1], TRANSACTION_LOG: [3, 1, 2]}

JVM_OPTIONS = ["-Xmx384m"]

PROPERTIES = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    # Leaders move only when a test moves them, or a broker fails.
    "auto.leader.rebalance.enable": "false",
    # By default a coordinator waits 30 s for a frozen broker to write a transaction's marker.
    "request.timeout.ms": 5000,
    "replica.fetch.backoff.ms": 100,
}

# The harness's clients leave a frozen broker within seconds.
CLIENT_SETTINGS = {
    "socket.timeout.ms": 5000,
    "socket.connection.setup.timeout.ms": 3000,
    "topic.metadata.refresh.interval.ms": 1000,
}


class ClusterBroker(Node):
    """The extension connects to PLAINTEXT. Other brokers and the harness connect to INTERNAL."""

    def __init__(self, scratch, number, cluster_id):
        super().__init__(scratch, {"PLAINTEXT": "PLAINTEXT", "INTERNAL": "PLAINTEXT"}, JVM_OPTIONS)
        self.id = number
        self.hidden = False
        self.configure(
            {"node.id": number, "process.roles": "broker", "inter.broker.listener.name": "INTERNAL"}
        )
        # A broker needs nothing else from Kafka's formatting tool, which takes seconds to run.
        data = self.directory / "data"
        data.mkdir()
        (data / "meta.properties").write_text(
            f"version=1\nnode.id={number}\ncluster.id={cluster_id}\n"
        )

    def advertise(self, *, hidden):
        """From its next start, a hidden broker gives the extension a closed port as its address."""
        self.hidden = hidden
        address = f"127.0.0.1:{free_port()}" if hidden else self.address("PLAINTEXT")
        endpoints = f"PLAINTEXT://{address},INTERNAL://{self.address('INTERNAL')}"
        self.configure({"advertised.listeners": endpoints})


class Cluster(Clients, Daemon):
    """Topics have three replicas, of which two must be in sync.

    `controller` and `brokers[1]` to `brokers[3]` each have stop, kill, freeze, thaw and start.
    Until one of them fails, broker 2 coordinates groups and broker 3 coordinates transactions.
    Wherever a topic is asked for, its name will do.
    """

    replication_factor = 3

    def __init__(self, scratch, properties=None):
        self.cluster_id = new_cluster_id()
        self.controller = Node(scratch, {"CONTROLLER": "PLAINTEXT"}, JVM_OPTIONS)
        self.controller.configure({"node.id": 100, "process.roles": "controller"})
        self.brokers = {n: ClusterBroker(scratch, n, self.cluster_id) for n in (1, 2, 3)}
        self.nodes = [self.controller, *self.brokers.values()]
        self.bootstrap = self._addresses("PLAINTEXT")
        quorum = {"controller.quorum.bootstrap.servers": self.controller.address("CONTROLLER")}
        for node in self.nodes:
            node.configure(PROPERTIES | quorum | (properties or {}))
        self.controller.format_controller(self.cluster_id)

    def _addresses(self, listener):
        return ",".join(broker.address(listener) for broker in self.brokers.values())

    def client_settings(self, settings=None):
        internal = {"bootstrap.servers": self._addresses("INTERNAL")}
        return super().client_settings(internal | CLIENT_SETTINGS | (settings or {}))

    def new_producer(self, settings=None):
        return super().new_producer({"request.timeout.ms": 5000} | (settings or {}))

    def start(self):
        self._start_nodes()
        self.wait_until_in_sync()
        for name, replicas in COORDINATOR_REPLICAS.items():
            self.create_topic(name, replicas=[replicas], config={"cleanup.policy": "compact"})

    def _start_nodes(self):
        for node in self.nodes:
            if node.running:
                node.thaw()
            else:
                node.launch()
        for node in self.nodes:
            node.wait_until_listening()

    def revive(self):
        """Undo every fault, and give each partition and coordinator its first leader again."""
        for broker in self.brokers.values():
            if broker.hidden:
                broker.kill()
                broker.advertise(hidden=False)
        self._start_nodes()
        self.wait_until_in_sync()
        for name, replicas in COORDINATOR_REPLICAS.items():
            self.reassign(name, 0, replicas)
        self.elect_preferred_leaders()
        self._producer = None  # it may have lost the cluster while the admin client has not

    def destroy(self):
        self._admin = self._producer = None
        for node in self.nodes:
            node.destroy()

    def hide(self, number):
        """Restart a broker with a dead advertised address. It still replicates, and can lead."""
        broker = self.brokers[number]
        broker.stop()
        broker.advertise(hidden=True)
        broker.start()
        self.wait_until_in_sync()

    def metadata(self):
        """What one of the brokers knows of the cluster, as a ClusterMetadata."""
        timeouts = itertools.count(1)
        return wait_until(lambda: self._try_for_metadata(next(timeouts)), "a broker to answer")

    def partition(self, topic, partition=0):
        """Its `leader`, which is -1 if it has none, its `replicas`, and those in sync: `isrs`."""
        return self.metadata().topics[str(topic)].partitions[partition]

    def leader(self, topic, partition=0):
        """The broker that leads the partition, as soon as one does."""
        return wait_until(
            lambda: self.brokers.get(self.partition(topic, partition).leader),
            f"a leader of partition {partition} of {topic}",
        )

    def group_coordinator(self):
        return self.leader(GROUP_LOG)

    def transaction_coordinator(self):
        return self.leader(TRANSACTION_LOG)

    def _transaction_port(self):
        return self.transaction_coordinator().ports["INTERNAL"]

    def partitions(self):
        """(topic's name, partition as above) for the whole cluster."""
        topics = self.metadata().topics.items()
        return [(name, p) for name, topic in topics for p in topic.partitions.values()]

    def _wait_for_every_partition(self, condition, what, brokers=()):
        def holds():
            metadata = self.metadata()
            partitions = [p for t in metadata.topics.values() for p in t.partitions.values()]
            return set(brokers) <= set(metadata.brokers) and all(map(condition, partitions))

        wait_until(holds, what, timeout=120)

    def wait_until_in_sync(self):
        """Wait until all three brokers serve, and no replica is behind."""
        self._wait_for_every_partition(
            lambda p: p.leader >= 0 and len(p.isrs) == len(p.replicas),
            "every replica to be in sync",
            self.brokers,
        )

    def wait_until_replaced(self, broker):
        """Wait until a dead or frozen broker leads nothing, and no write waits for it."""
        self._wait_for_every_partition(
            lambda p: p.leader != broker.id and (broker.id not in p.isrs or p.leader < 0),
            f"the cluster to do without broker {broker.id}",
        )

    def elect_preferred_leaders(self):
        """Make each partition's first replica its leader."""

        def led_by_first(partition):
            if partition.leader == partition.replicas[0]:
                return True
            self.admin.elect_leaders(ElectionType.PREFERRED).exception()
            return False

        self._wait_for_every_partition(led_by_first, "the preferred leaders")

    def reassign(self, topic, partition, replicas):
        """Move a partition to these brokers, and return once the first of them leads it."""
        if self.partition(topic, partition).replicas != replicas:
            broker = next(b for b in self.brokers.values() if b.running and not b.frozen)
            request_reassignment(broker.ports["INTERNAL"], str(topic), partition, replicas)

        def moved():
            state = self.partition(topic, partition)
            if state.replicas == replicas and state.leader != replicas[0]:
                self.admin.elect_leaders(ElectionType.PREFERRED).exception()
            return state.replicas == replicas and state.leader == replicas[0]

        wait_until(moved, f"partition {partition} of {topic} to move to {replicas}")
