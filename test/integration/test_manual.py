"""The SQL in the README and the manual does what they say."""

import re
from decimal import Decimal
from pathlib import Path

from harness.topic import Record

ROOT = Path(__file__).parents[2]


def examples(page):
    return re.findall(r"```sql\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_readme_example_loads_sums_and_deduplicates(db, broker, make_topic):
    payments, raw, clean = map(make_topic, ("payments", "raw", "clean"))
    payments.produce(Record({"account": f"a{n % 2}", "amount": n}, f"a{n % 2}") for n in range(10))
    raw.produce(Record({"event_id": f"e{n % 4}"}) for n in range(10))
    db.execute("DROP EXTENSION kafkastream CASCADE")

    (example,) = examples("README.md")
    db.execute(example.replace("localhost:9092", broker.bootstrap))
    for stream in ("load", "balances", "dedup"):
        db.catch_up(stream)

    assert db.count("payments") == 10
    assert dict(db.rows("SELECT * FROM balances")) == {"a0": 20, "a1": 25}
    assert len(clean.read()) == 4


def test_processor_examples_keep_the_latest_reading_and_count_them(db, make_topic):
    readings = make_topic("readings")
    readings.produce(Record({"sensor": "s", "celsius": c}, "s") for c in (20, 21.5, -300))

    for example in examples("docs/processors.md"):
        db.execute(example)
    db.catch_up("latest")
    db.catch_up("counts")

    assert db.rows("SELECT sensor, celsius FROM latest") == [("s", Decimal("21.5"))]
    assert db.rows("SELECT * FROM counts") == [("s", 3)]
    assert "absolute zero" in db.value("SELECT error FROM kafkastream.dead_letters")
