"""Debezium's events into 30 tables, against Kafka Connect with the JDBC sink."""

from bench.peers import mirror


def run(bench):
    return mirror.compare(bench)
