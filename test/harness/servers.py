"""Which PostgreSQL to build against: PG_CONFIG's, one from conda-forge, or one with assertions."""

import functools
import os
import shutil
import sys

from harness import cache, cassert
from harness.system import run

CONDA_VERSIONS = {15: "15.18", 16: "16.14", 17: "17.10", 18: "18.6"}

# Their PGXS names this compiler, and passes it options that an older one refuses.
CONDA_COMPILER = ["gcc_linux-64=16.2.0", "sysroot_linux-64=2.17"]


@functools.cache
def given_major():
    """That of the server that PG_CONFIG names."""
    version = run(os.environ["PG_CONFIG"], "--version").split()[1]
    return int(version[:2])


def available():
    """The major versions that can be had here, PG_CONFIG's first."""
    others = CONDA_VERSIONS if shutil.which("micromamba") else []
    return list(dict.fromkeys([given_major(), *others]))


def chosen():
    """The major versions that PG_MAJOR lists, which may be none."""
    words = os.environ.get("PG_MAJOR", "").replace(",", " ").split()
    choices = [str(major) for major in available()]
    if not set(words) <= set(choices):
        sys.exit(f"PG_MAJOR takes any of: {', '.join(choices)} (others need micromamba)")
    return [int(word) for word in words]


def pg_config(major=None):
    major = major or next(iter(chosen()), given_major())
    if cassert.wanted():
        return str(cassert.pg_config(major))
    if major == given_major():
        return os.environ["PG_CONFIG"]
    return str(cache.conda_environment(f"postgresql={CONDA_VERSIONS[major]}") / "bin/pg_config")


def compiler_directory(bindir):
    """Where the compiler of a conda-forge server is."""
    if any(bindir.glob("*-conda-linux-gnu-cc")):
        return bindir
    return cache.conda_environment(*CONDA_COMPILER) / "bin"
