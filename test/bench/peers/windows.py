"""A count and a sum for each of 10,000 keys, in 10 s windows that hop by 2 s."""

import random
from collections import defaultdict

from bench.peers import contest, tuning, windowed
from bench.peers.sides import JavaPeer

KEYS = 10_000
SIZE, STEP = 10_000, 2000

# In event time. So a key has 50 records in a window, and ten records give one row of output.
RECORDS_A_SECOND = 50_000


class Payments(windowed.Windows):
    schema = "CREATE TYPE payment AS (account text, amount bigint);"
    delay, period = 1000, STEP
    columns = ("account", "payments", "total")

    def __init__(self, bench):
        self.window = {
            "row_type": "payment",
            "event_time": "value->>'at'",
            "format_options": {"epoch_unit": "ms"},
            "size": f"{SIZE} ms",
            "step": f"{STEP} ms",
            "query": TOTALS,
        }
        span = max(bench.scaled(40_000), 2 * STEP) + self.delay + windowed.MARGIN
        rng = random.Random(1)
        first = windowed.first_time()
        records, times, self._accounts = [], [], []
        steps = defaultdict(lambda: defaultdict(list))
        for number in range((span + 1) * RECORDS_A_SECOND // 1000):
            at = first + number * 1000 // RECORDS_A_SECOND
            account, amount = rng.randrange(KEYS), rng.randrange(100_000)
            value = b'{"account":"a%d","amount":%d,"at":%d}' % (account, amount, at)
            records.append((b"a%d" % account, value))
            times.append(at)
            self._accounts.append(account)
            steps[account][at - at % STEP].append(amount)
        super().__init__(records, times, list(totals(steps)))

    def partition(self, place):
        """By key, so that Kafka Streams need not repartition."""
        return self._accounts[place] % self.partitions


def totals(steps):
    for account, amounts in steps.items():
        for start in range(min(amounts) + STEP - SIZE, max(amounts) + 1, STEP):
            parts = [amounts.get(at, ()) for at in range(start, start + SIZE, STEP)]
            if any(parts):
                yield start, start + SIZE, f"a{account}", sum(map(len, parts)), sum(map(sum, parts))


TOTALS = """SELECT account, count(*) AS payments, sum(amount)::bigint AS total
            FROM records GROUP BY account"""
TOTALS_OF_TOTALS = """SELECT account, sum(payments)::bigint AS payments, sum(total)::bigint AS total
                      FROM records GROUP BY account"""

OURS = [
    windowed.Window("stored records"),
    windowed.Window("pre_aggregate", pre_aggregate=TOTALS, query=TOTALS_OF_TOTALS),
]


class KafkaStreams(JavaPeer):
    name = "kafka-streams"
    must, aim = 2, 5
    driver = "StreamsWindows"
    uses_postgres = False

    def settings(self, run):
        window = {"size": SIZE, "step": STEP, "grace": run.workload.delay}
        # A commit writes every changed window to two changelogs, so here it pays to commit rarely.
        commits = {"streams.commit.interval.ms": 2000}
        return window | tuning.streams(run, self.directory) | commits


PEERS = [KafkaStreams()]


def compare(bench):
    return contest.compare_each(bench, lambda: [Payments(bench)], OURS, PEERS)
