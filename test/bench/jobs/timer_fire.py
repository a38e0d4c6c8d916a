"""A million keys whose timers one record makes due. on_timer inserts a row for each."""

import statistics

from bench import timers
from bench.bench import Result

MUST = 100_000
AIM = 300_000


def firing_rate(bench, count, on_timer):
    with bench.database(timers.SCHEMA) as db:
        timeouts = timers.Timeouts(bench, db, count)
        timeouts.set_timers(on_timer)
        rate = count / timeouts.fire_timers()
        timeouts.check()
    bench.delete_topics()
    print(f"   {on_timer}: {rate:,.0f} timers/s")
    return rate


def run(bench):
    count = bench.scaled(1_000_000)
    for form, on_timer in (
        ("in arrays", "note_timeouts"),
        ("one by one in PL/pgSQL", "note_timeout"),
    ):
        rate = statistics.median(firing_rate(bench, count, on_timer) for _ in range(bench.rounds))
        yield Result(
            f"{count:,} timers that come due at once, {form}",
            f"{rate:,.0f} timers/s",
            f"aim {AIM:,}, must {MUST:,}",
            rate >= MUST,
        )
