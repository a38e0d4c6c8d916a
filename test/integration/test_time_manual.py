"""The SQL in docs/time.md does what the page says. Each test takes all examples of its sections."""

import re
from pathlib import Path

from harness.system import ROOT
from test_manual import SQL_BLOCK, examples, psql


def sections():
    """The page's examples, by the title of their section."""
    parts = re.split(r"(?m)^## (.+)\n", (ROOT / "docs/time.md").read_text())
    return dict(zip(parts[1::2], map(SQL_BLOCK.findall, parts[2::2]), strict=True))


def section(title):
    return sections()[title]


def test_every_example_belongs_to_a_section_that_has_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r'\bsection\("(.+?)"\)', tests))
    found = [block for title, blocks in sections().items() if title in tested for block in blocks]
    assert found == examples("docs/time.md")


def test_trips_are_judged_as_the_table_of_cutoffs_shows(db, make_topic):
    (creating,) = section("Event time")
    counting, feeding = section("Late records")
    summing, watching = section("The watermark")
    times = ["09:00:00", "09:01:00", "09:00:40", "09:00:10", None, "09:01:05"]
    topic = make_topic("trips")

    def produce(times):
        topic.produce(
            {"fare": 10, "ended_at": f"2025-03-03T{at}Z" if at else "2099-01-01T00:00:00Z"}
            for at in times
        )
        db.catch_up("trips")

    psql(db, creating)
    produce(times)
    counts, letter, _hint = psql(db, counting)
    assert counts == "1|1"
    assert letter.replace("|", " | ") in counting
    assert psql(db, feeding) == ["late"]
    (status,) = psql(db, "SET timezone = 'UTC';" + watching)
    assert status.replace("|", " | ") in watching

    assert psql(db, summing) == []
    produce(["09:01:30"])
    assert psql(db, "SET timezone = 'UTC';" + summing) == ["2025-03-03 09:00:00+00|20"]
