"""The fixtures. test/README.md says when to use which."""

import concurrent.futures
import contextlib
import re

import psycopg
import pytest

from dedup_store import close_segments, packed, stream  # noqa: F401 (these are fixtures)
from harness import sanitizers
from harness.cluster import Cluster
from harness.kafka import Broker
from harness.nginx import Nginx
from harness.postgres import Postgres
from harness.registry import Registry
from harness.service import Service
from harness.stage import staged
from harness.system import free_port, unwind_on_termination
from relay import Relay
from secured import Keys
from serializing import Writer

pytest.register_assert_rewrite(
    "audit", "bank", "calling", "output", "populated", "soak", "time_streams", "traffic"
)

from calling import Caller, echo  # noqa: E402 (its assertions are rewritten only from here on)

# The servers that a test uses, each with where its log stood when the test began.
WATCHED = pytest.StashKey[list]()


def pytest_configure():
    unwind_on_termination()


def pytest_collection_modifyitems(items):
    wanted = sanitizers.wanted()
    items[:] = [i for i in items if all(m.args[0] == wanted for m in i.iter_markers("sanitized"))]


def watch(request, server):
    request.node.stash.setdefault(WATCHED, []).append((server, server.log_mark()))


def describe_streams(server):
    lines = []
    for dbname in sorted({session.dbname for session in server.sessions} - {"postgres"}):
        with contextlib.suppress(psycopg.Error), server.connect(dbname) as session:
            session.execute("SET statement_timeout = '5 s'")
            for view in ("status", "partitions"):
                rows = session.rows(f"SELECT * FROM kafkastream.{view} LIMIT 20")
                lines += [f"{dbname} {view}: {row}" for row in rows]
    return "\n".join(lines)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        for server, mark in item.stash.get(WATCHED, []):
            log = "\n".join(server.log(mark).splitlines()[-60:])
            report.sections.append((f"log of PostgreSQL on port {server.port}", log))
            report.sections.append(("streams", describe_streams(server)))
    return report


@pytest.fixture(scope="session")
def stage():
    with staged() as stage:
        yield stage


@pytest.fixture(autouse=True)
def _skip_with_an_older_librdkafka(request, stage):
    def numbers(version):
        return [int(part) for part in re.findall(r"\d+", version)]

    present = stage.build.librdkafka_version
    for marker in request.node.iter_markers("librdkafka"):
        if numbers(present) < numbers(marker.args[0]):
            pytest.skip(f"needs librdkafka {marker.args[0]}, and this is {present}")


@pytest.fixture(scope="session")
def shared_broker(stage):
    with Broker(stage.scratch) as broker:
        yield broker


@pytest.fixture(scope="module")
def shared_cluster(stage):
    """Four Java processes are too many to leave running beside the other modules' tests."""
    with Cluster(stage.scratch) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def relay(stage):
    """A broker of its own, which clients can also reach through a relay that holds requests."""
    with Relay(stage.scratch) as relay, relay.broker:
        yield relay


@pytest.fixture(scope="session")
def shared_postgres(stage):
    with Postgres(stage, {"max_prepared_transactions": 4}) as server:
        server.prepare_template()
        yield server


@pytest.fixture
def broker(shared_broker):
    """The shared broker. A test may stop or freeze it; it is running again for the next."""
    shared_broker.abort_transactions()
    yield shared_broker
    shared_broker.revive()


@pytest.fixture
def cluster(shared_cluster):
    """A controller and three brokers, shared by a module. They are revived for the next test."""
    shared_cluster.revive()
    shared_cluster.abort_transactions()
    return shared_cluster


@pytest.fixture
def postgres(request, shared_postgres):
    """The shared server. It must not crash; a test's databases and roles go when the test ends."""
    server = shared_postgres
    mark = server.log_mark()
    watch(request, server)
    yield server

    server.disconnect()
    if not server.running:
        server.start()
    server.wait_until_ready()
    with server.connect() as admin:
        made = "SELECT datname FROM pg_database WHERE oid >= 16384 AND datname <> %s"
        for name in admin.column(made, server.template):
            server.drop_database(name)
        for role in admin.column("SELECT oid::regrole::text FROM pg_roles WHERE oid >= 16384"):
            admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
    if server.crashed(mark):
        pytest.fail(f"the shared server crashed:\n{server.log(mark)[-6000:]}", pytrace=False)


@pytest.fixture
def db(postgres, broker):
    """A superuser's session on a new database, with the extension and the server `kafka`."""
    return postgres.create_database(broker=broker)


@pytest.fixture
def offline_db(postgres):
    """Like `db`, but no broker is behind its server `kafka`: for paused streams and `feed`."""
    session = postgres.create_database()
    session.create_server(f"127.0.0.1:{free_port()}")
    return session


@pytest.fixture
def writer(offline_db):
    """Calls serialize() in `offline_db`, with a registry of its own."""
    with Registry() as registry:
        yield Writer(offline_db, registry)


@pytest.fixture
def make_topic(broker):
    """make_topic(name=None, partitions=1, config=None): a topic that goes when the test ends."""
    names = set()

    def make(name=None, **options):
        topic = broker.create_topic(name, **options)
        names.add(topic.name)
        return topic

    yield make
    broker.revive()
    if names:
        # A test may have deleted some itself, so the outcomes do not matter.
        concurrent.futures.wait(broker.admin.delete_topics(list(names)).values())


@pytest.fixture
def topic(make_topic):
    """A new topic with one partition."""
    return make_topic()


@pytest.fixture
def make_postgres(request, stage):
    """make_postgres(settings=None, primary=None): a running server, or standby, for this test."""
    with contextlib.ExitStack() as stack:

        def make(settings=None, *, primary=None):
            server = stack.enter_context(Postgres(stage, settings, primary=primary))
            watch(request, server)
            return server

        yield make


@pytest.fixture
def private_db(make_postgres, broker):
    """Like `db`, on a server that the test may restart or crash: `private_db.server`."""
    return make_postgres().create_database(broker=broker)


@pytest.fixture
def make_broker(stage):
    """make_broker(properties=None, listeners=, jvm_options=, format_arguments=): a further one."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Broker(stage.scratch, *args, **options))


@pytest.fixture
def service():
    with Service(echo) as service:
        yield service


@pytest.fixture
def caller(db, service):
    return Caller(db, service)


@pytest.fixture(scope="session")
def certificates(stage):
    return Keys(stage.scratch)


@pytest.fixture
def make_nginx(stage, service, certificates):
    """make_nginx(directives=""): nginx in front of `service`, with a certificate for 127.0.0.1."""
    files = certificates.path("broker.crt"), certificates.path("broker.key")
    with contextlib.ExitStack() as stack:
        yield lambda directives="": stack.enter_context(
            Nginx(stage.scratch, service, *files, directives)
        )
