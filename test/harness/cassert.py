"""A PostgreSQL built with --enable-cassert, from the source package that apt offers."""

import os
import re
import shutil
from pathlib import Path

from harness import cache
from harness.system import CommandError, run

# -Og compiles in half the time of -O2, and the server stays fast enough for the tests' timeouts.
CONFIGURE = [
    "--enable-cassert",
    "--with-libxml",
    "--without-icu",
    "--without-readline",
    "--without-zlib",
    "CFLAGS=-Og",
]

# The server and its programs, and the extensions that tests create.
DIRECTORIES = [".", "contrib/dblink", "contrib/hstore", "contrib/postgres_fdw"]

# For the suite discard_caches, in which a statement takes some hundred times as long as usual.
DISCARD_CACHES_TESTS = {
    "regress": ["processors"],
    "pgtap": ["feed"],
    "integration": [
        f"test/integration/test_{test}"
        for test in [
            "cassert.py",
            "load_tables.py::test_a_running_stream_follows_alter_table",
            "processors.py::test_replaced_function_body_is_used_by_a_running_stream",
            "dedup.py::test_dead_letter_leaves_its_id_free_and_is_checked_again_when_retried",
            "output.py::test_forwarding_keeps_key_value_headers_and_timestamp",
            "groups.py::test_a_record_that_stops_the_stream_can_be_skipped",
            "orders.py::test_a_completion_names_its_hierarchy_this_server_and_its_times",
        ]
    ],
}

# Streams' processes get the setting from their database.
DISCARD_CACHES = 'ALTER DATABASE "{database}" SET debug_discard_caches = 1'

# An extension's script would take minutes with that setting. A copy of the database keeps this.
EXEMPT_EXTENSION_SCRIPTS = """
CREATE SCHEMA harness;
CREATE FUNCTION harness.keep_caches() RETURNS event_trigger LANGUAGE plpgsql
    AS 'BEGIN SET LOCAL debug_discard_caches = 0; END';
CREATE EVENT TRIGGER keep_caches ON ddl_command_start
    WHEN TAG IN ('CREATE EXTENSION', 'DROP EXTENSION') EXECUTE FUNCTION harness.keep_caches()
"""

# A failed assertion, and the warnings of the checks on memory contexts and on leaked resources.
REPORT = re.compile(
    r"^(TRAP: |.*WARNING:  (problem in |detected write past |.* leak: |resource was not closed))"
    r".*(\n.*){0,30}",
    re.MULTILINE,
)


def wanted():
    return bool(os.environ.get("CASSERT"))


def discards_caches():
    """Whether the tests' databases are to have debug_discard_caches = 1."""
    return bool(os.environ.get("DISCARD_CACHES"))


def first_report(log):
    match = REPORT.search(log)
    return match and match[0]


def pg_config(major):
    """That of the newest release of this major version that apt had at the first call."""

    def fill(prefix):
        print(f"Building PostgreSQL {major} with assertions, into {prefix}. This is done once.")
        work = prefix / "work"
        source = _unpack_source(f"postgresql-{major}", work)
        run("./configure", f"--prefix={prefix}", *CONFIGURE, cwd=source)
        for directory in DIRECTORIES:
            run("make", "-s", f"-j{run('nproc').strip()}", "install", cwd=source / directory)
        shutil.rmtree(work)

    name = f"postgresql-{major}-cassert-{cache.digest(CONFIGURE, DIRECTORIES)}"
    return cache.cached(name, fill) / "bin/pg_config"


def _unpack_source(package, directory):
    """Leaves out Debian's patches, which move the installation to Debian's own directories."""
    archive = _download_source(package, directory)
    source = directory / "source"
    source.mkdir()
    run("tar", "-xf", archive, "--strip-components=1", "--no-same-owner", "-C", source)
    return source


def _download_source(package, directory):
    """The upstream archive of the newest version that downloads; a mirror can lag its index."""
    options = _apt_options_for_sources(directory / "apt")

    # A repository that has no sources fails the update, which matters only if it has our package.
    said = run("sh", "-c", 'apt-get "$@" update 2>&1', "sh", *options, check=False)
    listing = run("apt-cache", *options, "madison", package)
    versions = set(re.findall(r"(?m)\| *(\S+) *\|.* Sources$", listing))
    for version in sorted(versions, key=_numbers, reverse=True):
        into = directory / version
        into.mkdir()
        command = ["source", "--only-source", "--download-only", f"{package}={version}"]
        try:
            run("apt-get", *options, *command, cwd=into)
        except CommandError as error:
            print(f"apt could not download the source of {package} {version}")
            said += str(error)
        else:
            return next(path for path in into.glob("*.orig.tar.*") if path.suffix != ".asc")
    raise CommandError(f"apt has no source of {package} to download:\n{said}")


def _numbers(version):
    return [int(part) for part in re.findall(r"\d+", version)]


def _apt_options_for_sources(directory):
    """Options with which apt sees each of the system's repositories as a deb-src entry.

    apt keeps its lists in `directory`, so it needs no privileges and changes nothing else. The
    system's keys and proxy settings still apply.
    """
    parts = directory / "sources.list.d"
    for path in (parts, directory / "lists/partial", directory / "cache/archives/partial"):
        path.mkdir(parents=True)

    # The copies can hold a repository's password.
    parts.chmod(0o700)
    patterns = ["sources.list", "sources.list.d/*.list", "sources.list.d/*.sources"]
    originals = [path for pattern in patterns for path in Path("/etc/apt").glob(pattern)]
    for number, path in enumerate(originals):
        if os.access(path, os.R_OK):
            (parts / f"{number}{path.suffix}").write_text(_as_deb_src(path.read_text()))

    options = {
        "Dir::Etc::SourceList": os.devnull,
        "Dir::Etc::SourceParts": parts,
        "Dir::State::Lists": directory / "lists",
        "Dir::Cache": directory / "cache",
    }

    # The hooks that follow an update refresh the system's own caches. This file is read last.
    settings = directory / "apt.conf"
    hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"]
    settings.write_text(
        "".join(f'{name} "{value}";\n' for name, value in options.items())
        + "".join(f"#clear APT::Update::{hook};\n" for hook in hooks)
    )
    return ["-q", "-c", settings]


def _as_deb_src(entries):
    """Converts both the one-line format and deb822. apt only warns of an entry that is repeated."""
    entries = re.sub(r"(?m)^[ \t]*deb(?=\s)", "deb-src", entries)
    return re.sub(r"(?mi)^Types:.*$", "Types: deb-src", entries)
