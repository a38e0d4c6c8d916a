"""An HTTP call and a row for each record, against Confluent's Parallel Consumer."""

from bench.peers import http


def run(bench):
    return http.compare(bench)
