"""Nexmark's queries 5, 7, 8 and 11, against Flink SQL."""

from bench.peers import nexmark


def run(bench):
    return nexmark.compare(bench)
