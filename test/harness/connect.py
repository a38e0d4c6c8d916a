"""Debezium's PostgreSQL connector under a real Kafka Connect worker."""

import contextlib
import secrets

from harness import cache
from harness.kafka import ARTIFACTS, JVM_OPTIONS
from harness.system import CommandError, free_port, make_directory, start_daemon
from harness.wait import wait_until

CONNECT = [f"org.apache.kafka:connect-runtime:{ARTIFACTS[0].split(':')[2]}", *ARTIFACTS[1:]]
DEBEZIUM = "io.debezium:debezium-connector-postgres:3.3.1.Final"

# What a source server must be started with.
SOURCE_SETTINGS = {"wal_level": "logical", "listen_addresses": "127.0.0.1"}


def write_properties(path, properties):
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return path


def admit_connector(server):
    """The password of a new role, the only one that may connect over TCP."""
    password = secrets.token_hex()
    rules = "local all all trust\nhost all debezium 127.0.0.1/32 scram-sha-256\n"
    (server.data / "pg_hba.conf").write_text(rules)
    server.reload()
    with server.connect() as admin:
        admin.execute("CREATE ROLE debezium SUPERUSER LOGIN PASSWORD %s", password)
    return password


@contextlib.contextmanager
def capturing(source, broker, connectors):
    """Inside the block, each connector has taken its snapshot of `source` and is streaming.

    `connectors` maps a name, which is also the prefix of its topics, to further properties.
    """
    directory = make_directory(source.server.stage.scratch, "connect")
    worker = {
        "bootstrap.servers": broker.bootstrap,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "offset.storage.file.filename": directory / "offsets",
        "plugin.discovery": "service_load",
    }
    common = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": source.server.port,
        "database.dbname": source.dbname,
        "database.user": "debezium",
        "database.password": admit_connector(source.server),
        "poll.interval.ms": 50,
    }
    files = [write_properties(directory / "worker.properties", worker)]
    for name, properties in connectors.items():
        own = dict.fromkeys(["name", "topic.prefix", "slot.name", "publication.name"], name)
        files.append(write_properties(directory / f"{name}.properties", common | own | properties))

    classpath = f"{cache.maven_classpath(*CONNECT)}:{cache.maven_classpath(DEBEZIUM)}"
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    log = directory / "log"
    command = ["java", *JVM_OPTIONS, "-cp", classpath, main, *files]
    process = start_daemon(command, log, orphan_signal="KILL")

    def streaming():
        if process.poll() is not None:
            raise CommandError("Kafka Connect has exited")
        return source.count("pg_stat_replication WHERE state = 'streaming'") == len(connectors)

    try:
        wait_until(streaming, "Debezium to stream", timeout=120)
        yield
    except BaseException:
        print(log.read_text(errors="replace")[-6000:])
        raise
    finally:
        process.kill()
        process.wait()
