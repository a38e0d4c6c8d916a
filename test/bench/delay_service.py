"""Runs delay_service.c, the other end of the benchmarks' HTTP calls."""

import contextlib
import http.client
import json
import subprocess
from pathlib import Path

from bench.bench import require
from harness import system


class DelayService:
    def __init__(self):
        self.port = system.free_port()

    def attach(self, db):
        """Makes it the foreign server `web`."""
        db.execute(
            "CREATE SERVER web FOREIGN DATA WRAPPER kafkastream_http OPTIONS (url %s)",
            f"http://127.0.0.1:{self.port}/",
        )

    def check(self, calls, in_flight):
        """Requires that many calls since the last check, and never more open than `in_flight`."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/counts")
            counts = json.load(connection.getresponse())
        require(counts["calls"], calls, "number of calls")
        require(max(counts["most_open"], in_flight), in_flight, "most calls open at once")


@contextlib.contextmanager
def running(bench, milliseconds):
    program = bench.stage.scratch / "delay_service"
    if not program.exists():
        system.run("gcc", "-O2", "-Wall", "-o", program, Path(__file__).with_suffix(".c"))
    service = DelayService()
    command = ["setpriv", "--pdeathsig=KILL", program, str(service.port), str(milliseconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            require(process.stdout.readline(), b"listening\n", "greeting from the service")
            yield service
        finally:
            process.kill()
