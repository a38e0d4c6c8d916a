"""Real Apache Kafka on loopback: a process, the harness's clients, and a cluster of one node."""

import base64
import itertools
import logging
import re
import shutil
import signal
import uuid

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from harness import cache
from harness.system import (
    CommandError,
    Daemon,
    free_port,
    is_open,
    make_directory,
    run,
    start_daemon,
)
from harness.topic import Topic
from harness.wait import wait_until
from harness.wire import open_transactions

ARTIFACTS = ["org.apache.kafka:kafka_2.13:4.1.2", "org.slf4j:slf4j-simple:1.7.36"]

# Kafka's log lines about loading its groups. Check their wording when Kafka's version changes.
GROUP_LOAD = re.compile(
    r"(Scheduling loading|Scheduling unloading|Finished loading)"
    r" of metadata \w+ __consumer_offsets-0 with epoch \D*(\d+)"
)

# Small and quick to start, and leaves no file in /tmp when killed. Later options override these.
JVM_OPTIONS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # not verifying Kafka's classes makes each start quicker
]

STANDARD_LISTENERS = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}

DEFAULT_PROPERTIES = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    # A killed broker cannot register again until its old session has run out.
    "broker.heartbeat.interval.ms": 250,
    "broker.session.timeout.ms": 4000,
    # Records with old timestamps stay, and tests of retention and compaction need not wait long.
    "log.retention.ms": -1,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
}

# Clients log every refused connection while a test has the broker down.
CLIENT_LOG = logging.getLogger("kafka clients")
CLIENT_LOG.addHandler(logging.NullHandler())
CLIENT_LOG.propagate = False

_topic_numbers = itertools.count(1)


def classpath():
    return cache.maven_classpath(*ARTIFACTS)


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Node:
    """One Kafka process. `listeners` maps each listener's name to its security protocol."""

    def __init__(self, scratch, listeners, jvm_options=()):
        self.directory = make_directory(scratch, "kafka")
        self.log_path = self.directory / "log"
        self.process = None
        self.frozen = False
        self.ports = {name: free_port() for name in listeners}
        self._configuration = self.directory / "server.properties"
        self._java = ["java", *JVM_OPTIONS, "-cp", classpath(), *jvm_options]

        protocols = STANDARD_LISTENERS | listeners
        endpoints = ",".join(f"{name}://{self.address(name)}" for name in listeners)
        self.configure(
            DEFAULT_PROPERTIES
            | {
                "log.dirs": self.directory / "data",
                "listeners": endpoints,
                "advertised.listeners": endpoints,
                "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            }
        )

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def configure(self, properties):
        """Add to server.properties. The next start applies it."""
        with self._configuration.open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in properties.items())

    def format_controller(self, cluster_id, *arguments):
        """Empty the stopped node, and make it the only controller of a new cluster."""
        shutil.rmtree(self.directory / "data", ignore_errors=True)
        options = ["--standalone", f"--cluster-id={cluster_id}", "-c", self._configuration]
        run(*self._java, "kafka.tools.StorageTool", "format", *options, *arguments)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def launch(self):
        """Start the process without waiting for it."""
        self.process = start_daemon(
            [*self._java, "kafka.Kafka", self._configuration], self.log_path, orphan_signal="KILL"
        )

    def start(self):
        self.launch()
        self.wait_until_listening()

    def wait_until_listening(self):
        wait_until(self._listening, "Kafka to listen", timeout=120)

    def _listening(self):
        """Whether every port is open. Kafka opens them one by one, in no fixed order."""
        if not self.running:
            raise CommandError(f"Kafka has exited:\n{self.log()[-4000:]}")
        return all(map(is_open, self.ports.values()))

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def _end(self, number):
        if self.running:
            self.process.send_signal(number)
            self.thaw()
            self.process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Connections stay open, and nothing answers on them."""
        self.process.send_signal(signal.SIGSTOP)
        self.frozen = True

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
        self.frozen = False

    def destroy(self):
        self.kill()
        shutil.rmtree(self.directory)

    def log(self):
        return self.log_path.read_text(errors="replace")


class Clients:
    """The harness's clients of a cluster. A subclass has `bootstrap` and `_transaction_port`."""

    replication_factor = 1
    _admin = None
    _producer = None

    def client_settings(self, settings=None):
        return {
            "bootstrap.servers": self.bootstrap,
            "logger": CLIENT_LOG,
            "reconnect.backoff.max.ms": 200,
            "socket.nagle.disable": True,
            **(settings or {}),
        }

    @property
    def admin(self):
        if self._admin is None:
            self._admin = AdminClient(self.client_settings())
        return self._admin

    @property
    def producer(self):
        """The one that Topic.produce uses unless it is given another."""
        if self._producer is None:
            self._producer = self.new_producer()
        return self._producer

    def _try_for_metadata(self, timeout):
        """A ClusterMetadata, or None.

        A broker that wakes from a long freeze may list no broker for a moment. A client that hears
        this may never connect again, so we make new clients after a failure.
        """
        try:
            return self.admin.list_topics(timeout=timeout)
        except KafkaException:
            self._admin = self._producer = None
            return None

    def _serving(self):
        if not (metadata := self._try_for_metadata(2)):
            return False
        partitions = [p for topic in metadata.topics.values() for p in topic.partitions.values()]
        return metadata.brokers and all(partition.leader >= 0 for partition in partitions)

    def new_producer(self, settings=None):
        """Idempotent, and partitions by key as Java clients do."""
        defaults = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "linger.ms": 2,
            "retry.backoff.ms": 20,
            "message.max.bytes": 100 << 20,
        }
        return Producer(self.client_settings(defaults | (settings or {})))

    def transactional_producer(self):
        producer = self.new_producer({"transactional.id": str(uuid.uuid4())})
        producer.init_transactions(60)
        return producer

    def abort_transactions(self):
        """Abort every open Kafka transaction, by taking over its transactional id.

        A server that a test ends in mid-send leaves one on the marker topic, which would hold up
        the next test's publisher for a minute.
        """
        for each in open_transactions(self._transaction_port()):
            self.new_producer({"transactional.id": each}).init_transactions(60)

    def create_topic(self, name=None, *, partitions=1, config=None, replicas=None):
        """`replicas` has a list of broker ids for each partition, with its leader first."""
        name = name or f"topic-{next(_topic_numbers)}"
        if replicas:
            partitions = len(replicas)
            placement = {"replica_assignment": replicas}
        else:
            placement = {"replication_factor": self.replication_factor}
        request = NewTopic(name, partitions, config=config or {}, **placement)
        self.admin.create_topics([request])[name].result()
        topic = Topic(self, name, partitions)
        topic.wait_until_served()
        return topic


class Broker(Node, Clients, Daemon):
    """An Apache Kafka cluster of one node.

    `listeners` maps the names of further listeners to their security protocols, and
    `address(name)` says where each one is. The harness itself always uses PLAINTEXT.
    """

    def __init__(
        self, scratch, properties=None, *, listeners=None, jvm_options=(), format_arguments=()
    ):
        protocols = STANDARD_LISTENERS | (listeners or {})
        super().__init__(scratch, protocols, jvm_options)
        self.bootstrap = self.address("PLAINTEXT")
        self.configure({"controller.quorum.bootstrap.servers": self.address("CONTROLLER")})
        self.configure(properties or {})
        self.format(*format_arguments)

    def format(self, *arguments):
        """Make the stopped broker a new, empty cluster at the same address."""
        self.cluster_id = new_cluster_id()
        self.format_controller(self.cluster_id, *arguments)

    def start(self):
        """Return once every partition has its leader, and the group coordinator has loaded.

        After a restart, Kafka 4.1 loads its groups twice: for its old leader epoch, and then for
        the new one. If the first load ends during the second, Kafka takes the half-loaded state
        for the whole, and may then refuse all groups. We call that load stale, and restart Kafka.
        """
        since = len(self.log()) if self.log_path.exists() else 0
        super().start()
        wait_until(self._serving, "Kafka to serve its partitions", timeout=120)
        if wait_until(lambda: self._group_load(since), "Kafka to load its groups") == "stale":
            self.restart()

    def _group_load(self, since):
        """How the latest load of the groups has ended: "good", "stale", or None if it has not."""
        events = GROUP_LOAD.findall(self.log()[since:])
        if not events:  # A new cluster has no groups to load.
            return "good"
        asked, epoch, outcome = False, None, None
        for event, number in events:
            if event.startswith("Scheduling"):
                asked, epoch, outcome = event == "Scheduling loading", number, None
            elif asked:
                asked, outcome = False, "good" if number == epoch else "stale"
        return outcome

    def _end(self, number):
        self._admin = self._producer = None
        super()._end(number)

    def _transaction_port(self):
        return self.ports["PLAINTEXT"]

    def revive(self):
        """Undo any stop, kill or freeze."""
        if self.running:
            self.thaw()
            wait_until(self._serving, "Kafka to serve its partitions")
        else:
            self.start()
