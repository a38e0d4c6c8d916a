"""A private PostgreSQL server, reached through a socket that no other user can open."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import weakref

import psycopg

from harness import aws, cassert, sanitizers
from harness.session import Session
from harness.system import (
    CommandError,
    Daemon,
    as_server_user,
    free_port,
    give_to_server_user,
    is_alive,
    make_directory,
    run,
    start_daemon,
)
from harness.wait import wait_until

# fsync guards against losing the machine, which no test does. Benchmarks turn it back on.
DEFAULT_SETTINGS = {
    "shared_preload_libraries": "kafkastream",
    "listen_addresses": "",
    "max_worker_processes": 64,
    "fsync": "off",
    "timezone": "UTC",
    "log_line_prefix": "%m [%p] %b %d: ",
}

STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
CRASH_MESSAGE = re.compile(r"terminating any other active server processes")
READY_MESSAGE = re.compile(r"database system is ready to accept")


class Postgres(Daemon):
    """A new server or, with `primary`, a standby of that one."""

    def __init__(self, stage, settings=None, *, primary=None):
        self.stage = stage
        self.directory = make_directory(stage.scratch, "postgres")
        self.directory.chmod(0o700)
        give_to_server_user(self.directory)
        self.data = self.directory / "data"
        self.log_path = self.directory / "log"
        self.log_path.touch()
        self.port = free_port()
        self.process = None
        self.aws_variables = {}  # for the next start; see aws.sealed()
        self.template = "template0"
        self.sessions = weakref.WeakSet()
        self._database_numbers = itertools.count(1)

        if primary is None:
            self._initialize()
            self.configure(DEFAULT_SETTINGS)
        else:
            self._tool("pg_basebackup", "-R", "-c", "fast", "-d", primary.conninfo())
        self.configure({"port": self.port, "unix_socket_directories": self.directory})
        self.configure(settings or {})

    def _initialize(self):
        """initdb is slow, so a stage's later servers copy what it made for the first."""
        pristine = self.stage.scratch / "pristine"
        if pristine.exists():
            run("cp", "--archive", pristine, self.data)
        else:
            self._tool("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")
            run("cp", "--archive", self.data, pristine)

    def _tool(self, program, *arguments):
        command = [self.stage.bindir / program, "--no-sync", "-D", self.data, *arguments]
        run(*as_server_user(*command), cwd=self.directory, env=self.environment())

    def configure(self, settings):
        """Add to postgresql.conf. A reload or a restart applies it."""
        with (self.data / "postgresql.conf").open("a") as file:
            for name, value in settings.items():
                quoted = str(value).replace("'", "''")
                file.write(f"{name} = '{quoted}'\n")

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        self.process = start_daemon(
            [self.stage.bindir / "postgres", "-D", self.data],
            self.log_path,
            orphan_signal="QUIT",
            unprivileged=True,
            env=aws.sealed(self.environment() | self.stage.build.server_env, self.aws_variables),
        )
        self.wait_until_ready()

    def wait_until_ready(self):
        def ready():
            if not self.running:
                raise CommandError(f"PostgreSQL has exited:\n{self.log()[-4000:]}")
            return psycopg.pq.PGconn.ping(self.conninfo().encode()) == psycopg.pq.Ping.OK

        wait_until(ready, "PostgreSQL to accept connections")

    def stop(self, mode="fast", *, timeout=60):
        """Shut down in smart, fast or immediate mode; raise if it takes longer than `timeout`."""
        if mode == "smart":
            self.disconnect()
        if self.running:
            self.process.send_signal(STOP_SIGNALS[mode])
            self.process.wait(timeout)
        self.disconnect()

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def crash(self, pid=None):
        """SIGKILL one of the server's processes, and wait until the server has recovered."""
        if pid is None:
            with self.connect() as session:
                pid = session.value(
                    "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"
                )
        mark = self.log_mark()
        os.kill(pid, signal.SIGKILL)
        self.wait_for_log(READY_MESSAGE, since=mark)
        self.wait_until_ready()
        self.disconnect()

    def kill(self):
        """SIGKILL the postmaster, and wait until its children have noticed and left."""
        with self.connect() as session:
            children = session.column("SELECT pid FROM pg_stat_activity")
        self.process.kill()
        self.process.wait()
        self.disconnect()
        wait_until(lambda: not any(map(is_alive, children)), "the postmaster's children to exit")

    def standby(self, settings=None):
        """A streaming standby of this server, not yet started."""
        return Postgres(self.stage, settings, primary=self)

    def promote(self):
        with self.connect() as session:
            assert session.value("SELECT pg_promote()")

    def destroy(self):
        try:
            self.stop("immediate")
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
        finally:
            report = self.stage.build.sanitized and sanitizers.first_report(self.log())
            failed_check = cassert.wanted() and cassert.first_report(self.log())
            shutil.rmtree(self.directory)
        if report:
            raise CommandError(f"a sanitizer stopped one of the server's processes:\n{report}")
        if failed_check:
            raise CommandError(f"one of PostgreSQL's own checks failed:\n{failed_check}")

    def conninfo(self, dbname="postgres", user="postgres"):
        return psycopg.conninfo.make_conninfo(
            host=str(self.directory), port=self.port, dbname=dbname, user=user
        )

    def environment(self, dbname="postgres"):
        """For client programs. The caller's PG* and proxy variables must not lead elsewhere."""
        unwanted = re.compile("PG[A-Z]|(?i:.*_proxy$)")
        inherited = {k: v for k, v in self.stage.build.env.items() if not unwanted.match(k)}
        return inherited | {
            "PGHOST": str(self.directory),
            "PGPORT": str(self.port),
            "PGUSER": "postgres",
            "PGDATABASE": dbname,
        }

    def client(self, program, *arguments, dbname="postgres", **options):
        """Run psql, pg_dump or the like against this server, and return its output."""
        return run(self.stage.bindir / program, *arguments, env=self.environment(dbname), **options)

    def connect(self, dbname="postgres", user="postgres"):
        session = Session(self, dbname, user)
        self.sessions.add(session)
        return session

    def disconnect(self, dbname=None):
        for session in list(self.sessions):
            if dbname in (None, session.dbname):
                session.close()

    def create_database(self, name=None, *, broker=None, encoding="UTF8", extension=True):
        """A session on a new database, with the extension and, given a broker, server `kafka`."""
        name = name or f"db_{self.port}_{next(self._database_numbers)}"
        template = self.template if extension and encoding == "UTF8" else "template0"
        with self.connect() as admin:
            admin.execute(f'CREATE DATABASE "{name}" TEMPLATE {template} ENCODING %s', encoding)
        session = self.connect(name)
        if extension and template == "template0":
            session.execute("CREATE EXTENSION kafkastream")
        if broker is not None:
            session.create_server(broker.bootstrap)
        if cassert.discards_caches():
            if template == "template0":
                session.execute(cassert.EXEMPT_EXTENSION_SCRIPTS)
            session.execute(cassert.DISCARD_CACHES.format(database=name))
        return session

    def prepare_template(self):
        """Copying a database that has the extension takes a quarter of the time of creating it."""
        self.create_database("prepared").close()
        with self.connect() as admin:
            admin.execute("ALTER DATABASE prepared ALLOW_CONNECTIONS false IS_TEMPLATE true")
        self.template = "prepared"

    def drop_database(self, name):
        self.disconnect(name)
        with self.connect() as admin:
            admin.execute(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')

    def log_mark(self):
        """The log's present end, to pass as `since`."""
        return self.log_path.stat().st_size

    def log(self, since=0):
        with self.log_path.open("rb") as file:
            file.seek(since)
            return file.read().decode(errors="replace")

    def wait_for_log(self, pattern, since=0):
        return wait_until(lambda: re.search(pattern, self.log(since)), f"{pattern} in the log")

    def crashed(self, since=0):
        return CRASH_MESSAGE.search(self.log(since)) is not None
