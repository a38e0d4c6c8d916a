"""Source trees other than the checkout: copies of it, and earlier commits."""

import re
import shutil

from harness import cache
from harness.system import ROOT, run

CONTROL = "kafkastream.control"


def _version_in(control):
    return re.search(r"^default_version = '(.*)'", control, re.MULTILINE)[1]


def version(tree=ROOT):
    return _version_in((tree / CONTROL).read_text())


def copy(path):
    """What a build needs of the checkout, as it is now."""
    products = shutil.ignore_patterns("*.o", "*.d", "*.control", f"*orders--{version()}.sql")
    shutil.copytree(ROOT / "src", path / "src", ignore=products)
    for name in ("Makefile", CONTROL):
        shutil.copy(ROOT / name, path)
    return path


def check_out(commit, path):
    run("git", "clone", "--quiet", "--no-checkout", ROOT, path)
    commit = run("git", "rev-parse", "--verify", f"{commit}^{{commit}}", cwd=ROOT).strip()
    run("git", "checkout", "--quiet", commit, cwd=path)
    return path


def cached_tree(commit):
    """The commit's tree. It is in the cache, and so are the builds that are made in it."""
    commit = run("git", "rev-parse", "--verify", f"{commit}^{{commit}}", cwd=ROOT).strip()
    return cache.cached(f"source-{commit[:12]}", lambda path: check_out(commit, path))


def earlier_versions():
    """The last commit of each, newest first. A source archive or a shallow clone has none."""
    if not (ROOT / ".git").exists():
        return {}
    changes = run("git", "log", "--format=%H^", "--", CONTROL, cwd=ROOT).split()
    commits = {}
    for commit in ["HEAD", *changes[:-1]]:
        commits.setdefault(_version_in(run("git", "show", f"{commit}:{CONTROL}", cwd=ROOT)), commit)
    commits.pop(version(), None)
    return commits
