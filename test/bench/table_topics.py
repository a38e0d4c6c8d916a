"""A topic for each of 30 tables, named as a tool that captures a database names them."""

import itertools
from concurrent.futures import ThreadPoolExecutor

TABLES = [f"orders_{n}" for n in range(30)]

_numbers = itertools.count(1)


class TableTopics:
    """Serves where a Topic does as a stream's input. Each topic has one partition."""

    def __init__(self, broker, config=None):
        self.broker = broker
        self.name = f"topic-shop{next(_numbers)}"
        broker.admin.list_topics(timeout=60)  # so that the threads find the client connected
        names = [f"{self.name}.public.{table}" for table in TABLES]
        with ThreadPoolExecutor(len(names)) as pool:
            self.topics = [*pool.map(lambda name: broker.create_topic(name, config=config), names)]
        self.partitions = len(self.topics)

    def __str__(self):
        return rf"^{self.name}\.public\..*"

    def end_offsets(self):
        return [offset for topic in self.topics for offset in topic.end_offsets()]
