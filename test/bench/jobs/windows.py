"""Hopping windows that are forwarded when they close, against Kafka Streams."""

from bench.peers import windows


def run(bench):
    return windows.compare(bench)
