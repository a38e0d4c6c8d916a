"""The worst case for ordering by key: every record has the same one, and upserts the same row."""

from bench.payments import Payments


def run(bench):
    hot = Payments(bench, bench.scaled(300_000), accounts=1)
    spread = Payments(bench, bench.scaled(300_000), accounts=10_000)
    yield bench.compare(
        "all records on one key, against many keys on one worker",
        hot.stream_rate,
        lambda: spread.stream_rate(workers=1),
        must=0.4,
        aim=0.7,
    )
