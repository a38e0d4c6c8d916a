"""The rules of event time, as functions of a log, and random logs to try them on.

The model knows nothing of workers, batches or commits. It reads each partition in offset order,
so a stream that agrees with it has results that follow from the log. It leaves out what does not:
idleness, the wall clock, and the order of one key's records across partitions.

Times are milliseconds since 1970.
"""

import itertools
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

EARLY_AFTER = 300_000
YEAR_2024, YEAR_2099 = 1_704_067_200_000, 4_070_908_800_000

# A random log's times are multiples of this, so many fall exactly on a cutoff or a window's end.
TICK = 500

# A timer that a record has set sets another when it fires, for this much later.
ECHO_AFTER = 3000


@dataclass(frozen=True)
class Event:
    """One record. `n` is unique, and a duplicate has the `id` of its original."""

    n: int
    partition: int
    at: int | None
    kafka_timestamp: int
    key: str = "k"
    id: int | None = None
    visitor: int = 0
    wanted: bool = True
    poisoned: bool = False
    # It sets its key's timer of this name, or cancels that timer if `fire_at` is None.
    timer: str | None = None
    fire_at: int | None = None

    @property
    def early(self):
        if self.at is None:
            return False
        return self.at > min(self.kafka_timestamp, time.time() * 1000) + EARLY_AFTER


class Timer(NamedTuple):
    key: str
    name: str
    fire_at: int
    set_by: int


@dataclass(frozen=True)
class Fixed:
    size: int
    step: int

    def starts(self, at):
        """Of the windows that hold this time."""
        return range(at - at % self.step, at - self.size, -self.step)

    def open_starts(self, at, cutoff):
        return [start for start in self.starts(at) if start + self.size > cutoff]

    def lateness(self, at, cutoff):
        """Whether the record misses any window, and whether it misses all."""
        kept = len(self.open_starts(at, cutoff))
        return kept < len(self.starts(at)), kept == 0

    def members(self, accepted):
        """The records of each (start, end, visitor)."""
        windows = defaultdict(list)
        for event, cutoff in accepted:
            for start in self.open_starts(event.at, cutoff):
                windows[start, start + self.size, event.visitor].append(event.n)
        return windows

    def is_closed(self, end, watermark):
        return end <= watermark


@dataclass(frozen=True)
class Sessions:
    gap: int

    def lateness(self, at, cutoff):
        return at < cutoff, at < cutoff

    def members(self, accepted):
        sessions = []
        for event, _ in sorted(accepted, key=lambda pair: (pair[0].visitor, pair[0].at)):
            last = sessions[-1][-1] if sessions else None
            if not last or last.visitor != event.visitor or event.at - last.at > self.gap:
                sessions.append([])
            sessions[-1].append(event)
        return {
            (events[0].at, events[-1].at + self.gap, events[0].visitor): [e.n for e in events]
            for events in sessions
        }

    def is_closed(self, end, watermark):
        return end < watermark


class Model:
    """What a stream has done once it has caught up with `log`.

    The stream filters by `wanted`, dedups by `id`, and sets bad records aside. Without a `window`
    it has a processor, which refuses poisoned records, and sets and cancels timers.
    """

    def __init__(self, log, partitions, *, max_delay, on_late, window=None):
        self.window = window
        self.counts = Counter(filtered=0, late=0, early=0, duplicates=0, processed=0)
        self.dead_letters = []
        # Each record that took effect, with its cutoff.
        self.accepted = []

        highest = [-math.inf] * partitions
        self._ids = set()
        for event in log:
            self._judge(event, highest[event.partition] - max_delay, on_late)
            if event.at is not None and not event.early:
                highest[event.partition] = max(highest[event.partition], event.at)
        self.watermark = min(highest) - max_delay

    def _judge(self, event, cutoff, on_late):
        if not event.wanted:
            self.counts["filtered"] += 1
            return
        if event.at is None:
            self.dead_letters.append(event.n)
            return

        late = missed = event.at < cutoff
        if self.window:
            late, missed = self.window.lateness(event.at, cutoff)
        self.counts.update(late=late, early=event.early)

        if missed and on_late != "process":
            if on_late == "dead_letter":
                self.dead_letters.append(event.n)
        elif event.id in self._ids:
            self.counts["duplicates"] += 1
        elif event.poisoned and not self.window:
            self.dead_letters.append(event.n)
        else:
            if event.id is not None:
                self._ids.add(event.id)
            self.counts["processed"] += 1
            self.accepted.append((event, cutoff))

    def on_time(self):
        return [event for event, cutoff in self.accepted if event.at >= cutoff]

    def windows(self):
        """The closed windows and the open ones, each as (start, end, visitor, count, sum of n)."""
        closed, still_open = [], []
        for (start, end, visitor), numbers in sorted(self.window.members(self.accepted).items()):
            rows = closed if self.window.is_closed(end, self.watermark) else still_open
            rows.append((start, end, visitor, len(numbers), sum(numbers)))
        return closed, still_open

    def timers(self):
        """The fired timers, the pending ones, and the records whose cancel_timer found one."""
        named, cancellers = defaultdict(list), set()
        for event, cutoff in self.accepted:
            if event.timer is None:
                continue
            before = named[event.key, event.timer]
            # A timer that may have fired already is out of the record's reach.
            after = [timer for timer in before if timer.fire_at < max(event.at, cutoff)]
            if event.fire_at is not None:
                after.append(Timer(event.key, event.timer, event.fire_at, event.n))
            elif after != before:
                cancellers.add(event.n)
            named[event.key, event.timer] = after

        timers = [*itertools.chain(*named.values())]
        timers += [
            Timer(key, f"echo {set_by}", fire_at + ECHO_AFTER, set_by)
            for key, _, fire_at, set_by in timers
            if fire_at < self.watermark
        ]
        fired = [timer for timer in timers if timer.fire_at < self.watermark]
        pending = [timer for timer in timers if timer.fire_at >= self.watermark]
        return fired, pending, cancellers


def random_log(rng, count, shares):
    """Events in the order in which they happened, about twenty a second.

    `shares` has each partition's weight. A key and an id each stay in one partition.
    """
    now = YEAR_2024
    log = []
    numbers = itertools.count()
    while len(log) < count:
        now += TICK * rng.choices([0, 1, 60], [900, 100, 1])[0]
        if log and rng.random() < 0.05:
            original = rng.choice(log[-50:])
            # A copy with a newer time moves the cutoff, although it is dropped.
            at = rng.choice([original.at, now + 4 * TICK])
            log.append(replace(original, n=next(numbers), at=at, kafka_timestamp=now))
        else:
            partition = rng.choices(range(len(shares)), shares)[0]
            log.append(_random_event(rng, next(numbers), partition, now))
    return log


def _random_event(rng, n, partition, now):
    at = now - TICK * rng.choices([0, rng.randrange(12), rng.randrange(60)], [60, 30, 10])[0]
    at, kafka_timestamp = rng.choices(
        *zip(
            ((at, now), 94),
            ((None, now), 1),
            ((YEAR_2099, now), 1),
            ((YEAR_2099, YEAR_2099), 1),
            # On either side of the line between early and not.
            ((now + 6 * TICK, now + 6 * TICK - EARLY_AFTER), 1),
            ((now + 6 * TICK, now + 6 * TICK - EARLY_AFTER - 1), 2),
            strict=True,
        )
    )[0]
    # Some timers are set for a time that has passed.
    fire_at = (at or now) + TICK * rng.randrange(-12, 40)
    return Event(
        n,
        partition,
        at,
        kafka_timestamp,
        key=f"p{partition}-{rng.randrange(rng.choice([3, 60]))}",
        id=n,
        visitor=rng.randrange(rng.choice([2, 40])),
        wanted=rng.random() > 0.05,
        poisoned=rng.random() < 0.01,
        timer=rng.choice([None, "", "", "other"]),
        fire_at=rng.choice([None, fire_at, fire_at]),
    )
