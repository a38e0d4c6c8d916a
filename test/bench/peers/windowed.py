"""What the jobs with windows share: how a log is cut, how output is checked, and our side.

Every side must have closed the same windows when it has read the log up to a cut. So a cut lies
just after the record whose time closes a window in all partitions. A side cannot give its last
output before it has read nearly all of the records.
"""

import bisect
import json
import time
from collections import Counter
from datetime import datetime

from bench.bench import require
from bench.peers import contest
from bench.peers.sides import Stream

# Milliseconds between a window's closing and the cut. Each partition has records in that time.
MARGIN = 20


def first_time():
    """In milliseconds. It starts a window, and is past, yet within the broker's retention."""
    return (int(time.time()) // 3600 - 24) * 3_600_000


def milliseconds(text):
    """Flink leaves out the zone, which is UTC."""
    moment = datetime.fromisoformat(text.removesuffix("Z").removesuffix("+00:00") + "+00:00")
    return round(moment.timestamp() * 1000)


class Windows(contest.Workload):
    """`times` has each record's event time, in rising order.

    `results` are all rows that the log's windows would give, as (start, end, *columns).
    """

    partitions = 6
    has_latency = False

    # In milliseconds: max_delay, and a period at whose every end a window closes.
    delay = period = None
    columns = ()

    # The settings of create_window that define the result.
    window = None

    def __init__(self, records, times, results):
        super().__init__(records, None)
        self.times = times
        self.results = results
        first_end = min(end for _, end, *_ in results)
        first_cut = -(-first_end // self.period) * self.period + self.delay + MARGIN
        self._cuts = [
            bisect.bisect(times, at) for at in range(first_cut, times[-1] + 1, self.period)
        ]
        require(len(self._cuts) > 1, True, "log: two windows must close in it")

    def send(self, producer, source, place):
        key, value = self.records[place]
        producer.produce(source.name, value, key, self.partition(place))

    def partition(self, place):
        return place % self.partitions

    def cut(self, count):
        return max((cut for cut in self._cuts if cut <= count), default=self._cuts[0])

    def expected(self, count):
        highest = {}
        while len(highest) < self.partitions:
            count -= 1
            highest.setdefault(self.partition(count), self.times[count])
        watermark = min(highest.values()) - self.delay
        return [row for row in self.results if row[1] < watermark]

    def check(self, output, count):
        found = Counter(self._row(json.loads(message.value())) for message in output.messages)
        expected = Counter(self.expected(count))
        require(list(expected - found), [], "output: missing rows")
        require(list(found - expected), [], "output: undue rows")

    def _row(self, fields):
        edges = (milliseconds(fields[edge]) for edge in ("window_start", "window_end"))
        return (*edges, *(fields[column] for column in self.columns))


class Window(Stream):
    """Our side. `settings` replace those of the workload's `window`."""

    def __init__(self, label="", **settings):
        self.label = label
        self.name = f"{Stream.name}, {label}" if label else Stream.name
        self.settings = settings

    def create(self, run):
        run.db.call(
            "create_window",
            "bench",
            server="kafka",
            topic=run.input.name,
            forward_to=run.output.name,
            max_delay=f"{run.workload.delay} ms",
            # Or more windows would close while the output is being checked.
            idle_after="1 hour",
            **run.workload.window | self.settings,
        )
