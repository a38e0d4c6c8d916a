"""A real Kafka Connect worker, and Debezium's PostgreSQL connector and JDBC sink under one."""

import contextlib
import http.client
import json
import secrets

from harness import cache
from harness.kafka import ARTIFACTS, JVM_OPTIONS
from harness.system import CommandError, free_port, make_directory, start_daemon
from harness.wait import wait_until

CONNECT = [f"org.apache.kafka:connect-runtime:{ARTIFACTS[0].split(':')[2]}", *ARTIFACTS[1:]]
DEBEZIUM = "io.debezium:debezium-connector-postgres:3.3.1.Final"

JDBC_SINK_RUNTIME = ["org.apache.kafka:connect-runtime:4.2.1", "org.slf4j:slf4j-simple:1.7.36"]
JDBC_SINK = "io.debezium:debezium-connector-jdbc:3.5.0.Final"
JDBC_SINK_CLASS = "io.debezium.connector.jdbc.JdbcSinkConnector"

# What a source server must be started with.
SOURCE_SETTINGS = {"wal_level": "logical", "listen_addresses": "127.0.0.1"}


def jdbc_sink_classpath():
    return f"{cache.maven_classpath(*JDBC_SINK_RUNTIME)}:{cache.maven_classpath(JDBC_SINK)}"


def write_properties(path, properties):
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return path


def admit_over_tcp(server, role):
    """The password of a new role, the only one that may connect over TCP."""
    password = secrets.token_hex()
    rules = f"local all all trust\nhost all {role} 127.0.0.1/32 scram-sha-256\n"
    (server.data / "pg_hba.conf").write_text(rules)
    server.reload()
    with server.connect() as admin:
        admin.execute(f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD %s", password)
    return password


class Worker:
    """A standalone worker on loopback. As a context manager it is running inside the block.

    `connectors` are the properties of those that it starts with, and `settings` the worker's own.
    """

    def __init__(
        self, scratch, broker, classpath, connectors=(), jvm_options=JVM_OPTIONS, settings=None
    ):
        directory = make_directory(scratch, "connect")
        self.log_path = directory / "log"
        self.port = free_port()
        self.process = None
        worker = {
            "bootstrap.servers": broker.bootstrap,
            "listeners": f"http://127.0.0.1:{self.port}",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": directory / "offsets",
            "plugin.discovery": "service_load",
            **(settings or {}),
        }
        files = [write_properties(directory / "worker.properties", worker)]
        files += [write_properties(directory / f"{c['name']}.properties", c) for c in connectors]
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        self._command = ["java", *jvm_options, "-cp", classpath, main, *files]

    def __enter__(self):
        self.process = start_daemon(self._command, self.log_path, orphan_signal="KILL")
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        if failure:
            print(self.log_path.read_text(errors="replace")[-6000:])

    def require_running(self):
        if self.process.poll() is not None:
            raise CommandError("Kafka Connect has exited")

    def wait_until_ready(self):
        def ready():
            self.require_running()
            with contextlib.suppress(ConnectionError, CommandError):
                return self.request("GET", "/health")
            return None

        wait_until(ready, "Kafka Connect to start", timeout=120)

    def request(self, method, path, body=None):
        """The answer of its REST interface."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 120)) as client:
            client.request(
                method, path, body and json.dumps(body), {"Content-Type": "application/json"}
            )
            response = client.getresponse()
            answer = response.read().decode()
        if response.status >= 400:
            raise CommandError(f"Kafka Connect refused {method} {path}: {answer}")
        return answer and json.loads(answer)


@contextlib.contextmanager
def capturing(source, broker, connectors):
    """Inside the block, each connector has taken its snapshot of `source` and is streaming.

    `connectors` maps a name, which is also the prefix of its topics, to further properties.
    """
    common = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": source.server.port,
        "database.dbname": source.dbname,
        "database.user": "debezium",
        "database.password": admit_over_tcp(source.server, "debezium"),
        "poll.interval.ms": 50,
    }
    named = ["name", "topic.prefix", "slot.name", "publication.name"]
    properties = [common | dict.fromkeys(named, name) | own for name, own in connectors.items()]
    classpath = f"{cache.maven_classpath(*CONNECT)}:{cache.maven_classpath(DEBEZIUM)}"

    # The source's slot then shows soon what Kafka has taken.
    settings = {"offset.flush.interval.ms": 500}

    with Worker(
        source.server.stage.scratch, broker, classpath, properties, settings=settings
    ) as worker:

        def streaming():
            worker.require_running()
            return source.count("pg_stat_replication WHERE state = 'streaming'") == len(connectors)

        wait_until(streaming, "Debezium to stream", timeout=120)
        yield
