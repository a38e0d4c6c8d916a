"""A topic for each of 30 tables, named as a tool that captures a database names them."""

import itertools

TABLES = [f"orders_{n}" for n in range(30)]

_numbers = itertools.count(1)


class TableTopics:
    """Serves where a Topic does as a stream's input. Each topic has one partition."""

    def __init__(self, broker, config=None):
        self.broker = broker
        self.name = f"topic-shop{next(_numbers)}"
        self.topics = [
            broker.create_topic(f"{self.name}.public.{table}", config=config) for table in TABLES
        ]
        self.partitions = len(self.topics)

    def __str__(self):
        return rf"^{self.name}\.public\..*"

    def end_offsets(self):
        return [offset for topic in self.topics for offset in topic.end_offsets()]
