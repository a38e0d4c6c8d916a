"""Builds the extension under .build/, apart for each server and librdkafka."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path

from harness import cache, cassert, librdkafka, sanitizers, servers
from harness.system import ROOT, run

INPUTS = ["Makefile", "*.control", "src/**/*", "sql/*", "expected/*"]
PRODUCTS = {".o", ".d", ".so", ".bc"}


class Build:
    """A tree of links to the sources, in which the project's own Makefile runs."""

    def __init__(self, choice=None, *, major=None, extra_cflags="", source=ROOT):
        self.librdkafka_choice = choice or librdkafka.chosen()
        self.pg_config = servers.pg_config(major)
        self.source = source
        bindir = self.server_path("bindir")
        self.conda_server = (bindir.parent / "conda-meta").is_dir()
        prefixes = librdkafka.prefixes(self.librdkafka_choice, conda_server=self.conda_server)

        linking = [f"-Wl,-rpath,{path}/lib" for path in prefixes]
        self.sanitized = sanitizers.wanted()
        if self.sanitized:
            extra_cflags += f" {sanitizers.CFLAGS}"
            linking.append(sanitizers.LDFLAGS)

        self.env = {**os.environ, "COPT": extra_cflags, "LDFLAGS_SL": " ".join(linking)}
        if self.conda_server:
            self.env["PATH"] += f":{servers.compiler_directory(bindir)}"
        if prefixes:
            self.env["PKG_CONFIG_PATH"] = ":".join(f"{path}/lib/pkgconfig" for path in prefixes)
        self.server_env = sanitizers.server_environment(self) if self.sanitized else {}
        self.librdkafka_version = self.pkg_config("--modversion", "rdkafka")[0]
        self.server_version = run(self.pg_config, "--version").split()[1]
        variant = cache.digest(self.pg_config, *(prefixes or [None]), extra_cflags)
        name = f"pg{self.server_version}-rdkafka{self.librdkafka_version}-{variant}"
        self.directory = source / ".build" / name

    def __str__(self):
        versions = f"PostgreSQL {self.server_version}, librdkafka {self.librdkafka_version}"
        if cassert.wanted():
            versions += ", assertions"
        return f"{versions}, sanitized" if self.sanitized else versions

    def server_path(self, name):
        return Path(run(self.pg_config, f"--{name}").strip())

    def pkg_config(self, *arguments):
        return run("pkg-config", *arguments, env=self.env).split()

    def make_command(self, *arguments):
        command = ["make", "-s", "-C", self.directory, f"PG_CONFIG={self.pg_config}"]
        return [*command, f"LDFLAGS_SL={self.env['LDFLAGS_SL']}", *arguments]

    def make(self, *arguments):
        """Run make on the current sources. The compiler's warnings are passed on."""
        with self._locked():
            self._link_sources()
            command = self.make_command(f"-j{os.cpu_count()}", *arguments)
            sys.stderr.write(run("sh", "-c", 'exec "$@" 2>&1', "sh", *command, env=self.env))

    @contextlib.contextmanager
    def _locked(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _link_sources(self):
        stale = [path for path in self.directory.rglob("*") if not path.exists()]
        for link in stale:
            link.unlink()
        if stale:
            # make does not notice that one of a target's prerequisites has gone.
            for product in [*self.directory.rglob("*.so"), *self.directory.rglob("*.sql")]:
                if not product.is_symlink():
                    product.unlink()

        for source in (path for pattern in INPUTS for path in self.source.glob(pattern)):
            link = self.directory / source.relative_to(self.source)
            if source.is_file() and source.suffix not in PRODUCTS and not link.is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(source)
