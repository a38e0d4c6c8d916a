"""The memory of a stream's processes while it sets ten million timers, and while they all fire."""

from bench import timers
from bench.bench import Result
from bench.jobs.memory import MB, private_memory
from bench.usage import Sampler
from harness.system import CommandError

TIMERS_OF_A_KEY = 10


def run(bench):
    keys = bench.scaled(1_000_000)
    setting = [0, 0]
    with bench.database(timers.SCHEMA) as db, db.another() as watcher:

        def memory():
            return private_memory(watcher.pids("consumer") + watcher.pids("worker"))

        def look(processed):
            half = 2 * processed // keys
            setting[half] = max(setting[half], memory())

        timeouts = timers.Timeouts(bench, db, keys, TIMERS_OF_A_KEY)
        timeouts.set_timers("note_timeouts", look)
        with Sampler(memory, 0.1) as sampler:
            timeouts.fire_timers()
        timeouts.check()

    if not all(setting):
        raise CommandError(f"{keys} keys are too few to watch; raise SCALE")
    firing = max(value for _, value in sampler.samples)
    yield Result(
        f"consumer and workers with {keys * TIMERS_OF_A_KEY:,} timers",
        f"peaks of {setting[0] / MB:.0f} MB and {setting[1] / MB:.0f} MB while each half is set,"
        f" and of {firing / MB:.0f} MB while they fire",
        "must be flat, within 10%",
        max(setting[1], firing) <= 1.1 * setting[0],
    )
