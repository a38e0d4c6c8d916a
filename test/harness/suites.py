"""`make test` and `make test-all`: runs each suite and ends with a summary."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from unittest import mock

from harness import cassert, kafka, librdkafka, servers
from harness.build import Build
from harness.postgres import Postgres
from harness.stage import staged
from harness.system import ROOT, CommandError, run_main

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"

# Each has servers of its own. Tests mostly wait, so this many keep two cores busy.
PYTEST_PROCESSES = 3


def call(command, env):
    """The exit status of a command, which gets the time to clean up if we are interrupted."""
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True) as p:
        try:
            return p.wait()
        except KeyboardInterrupt:
            os.killpg(p.pid, signal.SIGINT)
            p.wait()
            raise


def verdict(status):
    return PASSED if status == 0 else FAILED


def regress(build, arguments):
    if not any(ROOT.glob("sql/*.sql")):
        return SKIPPED
    with staged(build) as stage, Postgres(stage) as server:
        chosen = [f"REGRESS={' '.join(arguments)}"] if arguments else []
        if cassert.discards_caches():
            server.create_database("contrib_regression", extension=False).close()
            chosen.append("EXTRA_REGRESS_OPTS=--use-existing")
        status = call(build.make_command("installcheck", *chosen), server.environment())
        if status != 0:
            differences = build.directory / "regression.diffs"
            print(differences.read_text(errors="replace") if differences.exists() else server.log())
            print(f"The actual output is in {build.directory / 'results'}")
        return verdict(status or server.crashed())


def tap_passed(output):
    plan = re.search(r"^1\.\.(\d+)$", output, re.MULTILINE)
    results = re.findall(r"^(ok|not ok) \d+", output, re.MULTILINE)
    return plan is not None and results != [] and results == ["ok"] * int(plan[1])


def run_tap_file(server, path):
    with server.create_database() as session:
        session.execute("CREATE EXTENSION pgtap")
    try:
        options = ["-XAtq", "-v", "ON_ERROR_STOP=1", "-f", path]
        output = server.client("psql", *options, dbname=session.dbname)
        passed = tap_passed(output)
    except CommandError as error:
        output, passed = str(error), False
    count = len(re.findall(r"^ok ", output, re.MULTILINE))
    print(f"{path.name}: {count} passed{'' if passed else ', then or besides:'}")
    if not passed:
        print(re.sub(r"(?m)^ok .*\n", "", output))
    return passed


def pgtap(build, arguments):
    directory = ROOT / "test/pgtap"
    paths = [directory / f"{name}.sql" for name in arguments] or sorted(directory.glob("*.sql"))
    with staged(build) as stage:
        stage.install_pgtap()
        with Postgres(stage) as server:
            failures = [path for path in paths if not run_tap_file(server, path)]
            return verdict(len(failures) or server.crashed())


def make_check(name):
    def suite(build, arguments):
        directory = ROOT / "test" / name
        if not (directory / "Makefile").exists():
            return SKIPPED
        return verdict(call(["make", "-s", "-C", directory, "check", *arguments], build.env))

    return suite


def integration(build, arguments):
    kafka.classpath()
    command = [sys.executable, "-m", "pytest", "-c", "test/pytest.ini", *arguments]
    if not any(argument.startswith("test/") for argument in arguments):
        command.append("test/integration")
    if not os.environ.get("ARGS"):
        command += ["-n", str(PYTEST_PROCESSES), "--dist", "loadfile"]
    choices = {"LIBRDKAFKA": build.librdkafka_choice, "PG_MAJOR": build.server_version[:2]}
    return verdict(call(command, os.environ | choices))


def discard_caches(build, arguments):
    """Runs chosen tests of other suites. `arguments` is a suite and its arguments, or nothing."""
    runs = {arguments[0]: arguments[1:]} if arguments else cassert.DISCARD_CACHES_TESTS
    if not set(runs) <= set(cassert.DISCARD_CACHES_TESTS):
        sys.exit(f"ARGS starts with one of: {', '.join(cassert.DISCARD_CACHES_TESTS)}")

    # PGOPTIONS exempts the sessions that Python opens, which mostly set up and poll. It does not
    # reach psql or the background processes.
    settings = {"DISCARD_CACHES": "1", "PGOPTIONS": "-c debug_discard_caches=0"}
    with mock.patch.dict(os.environ, settings, KAFKASTREAM_PATIENCE="5", PYTEST_TIMEOUT="900"):
        results = [SUITES[name](build, tests) for name, tests in runs.items()]
    return verdict(FAILED in results)


SUITES = {
    "regress": regress,
    "pgtap": pgtap,
    "unit": make_check("unit"),
    "fuzz": make_check("fuzz"),
    "integration": integration,
}
if cassert.wanted():
    SUITES["discard_caches"] = discard_caches


# These need no server and no librdkafka, so they run once.
SELF_CONTAINED = ("unit", "fuzz")


def plan_for_one_server(names, arguments, everything):
    """The runs to make, as (suite, choice of librdkafka, arguments)."""
    selection = {"integration": [] if everything else ["-m", "not slow"]}
    first = librdkafka.chosen()
    runs = [(name, first, selection.get(name, []) + arguments) for name in names]
    if first == "system" or os.environ.get("LIBRDKAFKA"):
        return runs
    if everything:
        return runs + [(name, "system", arguments) for name in names if name not in SELF_CONTAINED]
    if "integration" in names and not arguments:
        runs.append(("integration", "system", ["-m", "every_librdkafka and not slow"]))
    return runs


def plan(everything):
    """The runs to make, as (major version, suite, choice of librdkafka, arguments)."""
    names = os.environ.get("SUITE", "").replace(",", " ").split() or list(SUITES)
    arguments = shlex.split(os.environ.get("ARGS", ""))
    if not set(names) <= set(SUITES):
        sys.exit(f"SUITE takes any of: {', '.join(SUITES)}")
    if arguments and len(names) > 1:
        sys.exit("ARGS needs one SUITE")

    runs = []
    for major in servers.chosen() or (servers.available() if everything else [None]):
        runs += [(major, *run) for run in plan_for_one_server(names, arguments, everything)]
        names = [name for name in names if name not in SELF_CONTAINED]
    return runs


def main():
    summary = []
    for major, name, choice, arguments in plan(everything="--all" in sys.argv):
        build = Build(choice, major=major)
        title = f"{name} ({build})"
        print(f"\n== {title}")
        build.make()
        started = time.monotonic()
        result = SUITES[name](build, arguments)
        summary.append((result, time.monotonic() - started, title))

    print()
    for result, seconds, title in summary:
        print(f"{result:8}{seconds:5.0f} s  {title}")
    if "conda" not in librdkafka.available():
        print(
            f"Without micromamba, nothing ran against librdkafka {librdkafka.CONDA_VERSION} or "
            "another version of PostgreSQL. "
            "Tests that need a newer library than the system's are listed above as skipped."
        )
    return int(any(result == FAILED for result, _, _ in summary))


if __name__ == "__main__":
    run_main(main)
