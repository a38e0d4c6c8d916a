"""What competes in a comparison: a stream of ours, or a peer in a JVM of its own."""

import contextlib
import select
import subprocess
from dataclasses import dataclass

from bench.peers import classes
from harness.connect import write_properties
from harness.system import CommandError, make_directory

JVM_OPTIONS = [
    # The heap that Kafka's own scripts give Connect, and the JVM's collector for throughput.
    "-Xmx2g",
    "-XX:+UseParallelGC",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]

# As the peers' producers do.
COMPRESS_OUTPUT = """ALTER SERVER kafka OPTIONS ("compression.type" 'lz4')"""


@dataclass
class Run:
    """What one run of a side works on. `output` is a topic, or None where the output is a table."""

    input: object
    output: object
    db: object
    jdbc: dict
    for_latency: bool
    workload: object


class Side:
    name = None
    # What tells it from our other sides, where a job has several.
    label = ""
    must = aim = None
    must_match_p99 = False
    uses_postgres = True
    schema = ""

    # The part of the records that it gets, for a side so slow that all would take minutes.
    share = 1

    @contextlib.contextmanager
    def process(self, bench):
        """Lasts for all of the side's runs. Gives its process ids outside PostgreSQL."""
        yield []

    def running(self, run):
        """A context manager, inside which the side consumes run.input."""
        raise NotImplementedError

    def require_healthy(self, run):
        raise NotImplementedError

    def check_state(self, run, count):
        """Checks what it holds, beyond its output, after that many records."""


class Stream(Side):
    name = "kafkastream"

    def create(self, run):
        raise NotImplementedError

    @contextlib.contextmanager
    def running(self, run):
        run.db.execute(COMPRESS_OUTPUT)
        self.create(run)
        yield

    def require_healthy(self, run):
        status = run.db.status("bench")
        if status.state == "failed":
            raise CommandError(f"the stream has failed: {status.last_error}")


class JavaPeer(Side):
    """`driver` is its class in java/, which Driver.java runs."""

    driver = None

    def settings(self, run):
        raise NotImplementedError

    @contextlib.contextmanager
    def process(self, bench):
        self.directory = make_directory(bench.stage.scratch, self.name)
        log_path = self.directory / "log"
        options = [*JVM_OPTIONS, f"-Djava.io.tmpdir={self.directory}"]
        command = ["java", *options, "-cp", classes.classpath(self.driver), self.driver]
        with (
            log_path.open("w") as log,
            subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=self.directory,
                start_new_session=True,
            ) as self._jvm,
        ):
            try:
                yield [self._jvm.pid]
            except Exception:
                print(f"The log of {self.name}:\n{log_path.read_text(errors='replace')[-6000:]}")
                raise
            finally:
                self._jvm.kill()

    @contextlib.contextmanager
    def running(self, run):
        common = {"input": run.input, "output": run.output, "partitions": run.input.partitions}
        settings = common | section("jdbc", run.jdbc) | self.settings(run)
        self._command(write_properties(self.directory / "settings", settings), "started")
        yield
        self._command("", "stopped")

    def require_healthy(self, run):
        if self._jvm.poll() is not None:
            raise CommandError(f"{self.name} has exited")

    def _command(self, line, expected):
        self._jvm.stdin.write(f"{line}\n".encode())
        answered = select.select([self._jvm.stdout], [], [], 120)[0]
        if not answered or self._jvm.stdout.readline().decode().strip() != expected:
            raise CommandError(f"{self.name} has not {expected}")


def section(name, settings):
    return {f"{name}.{setting}": value for setting, value in settings.items()}
