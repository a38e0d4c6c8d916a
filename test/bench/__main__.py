"""`make bench`: runs the jobs in ONLY, or all of them, and ends with a line for each result."""

import importlib
import os
import pkgutil
import sys

from bench import jobs
from bench.bench import Bench
from harness.kafka import Broker
from harness.postgres import Postgres
from harness.stage import staged
from harness.system import run_main

# Durability and memory are PostgreSQL's defaults; only the process limit is raised.
SERVER_SETTINGS = {"fsync": "on", "max_worker_processes": 80}

BROKER_JVM_OPTIONS = ["-Xmx1g", "-XX:TieredStopAtLevel=4"]


def main():
    known = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    names = os.environ.get("ONLY", "").replace(",", " ").split() or known
    if not set(names) <= set(known):
        sys.exit(f"ONLY takes any of: {', '.join(known)}")
    scale = float(os.environ.get("SCALE") or 1)
    rounds = int(os.environ.get("ROUNDS") or 3)

    results = []
    with staged() as stage, Broker(stage.scratch, jvm_options=BROKER_JVM_OPTIONS) as broker:
        for name in names:
            print(f"== {name}")
            job = importlib.import_module(f"bench.jobs.{name}")
            with Postgres(stage, SERVER_SETTINGS) as server:
                bench = Bench(server, broker, scale, rounds)
                results += [(name, result) for result in job.run(bench)]
            bench.delete_topics()

    print(f"\n{stage.build}, {os.cpu_count()} cores, scale {scale:g}, medians of {rounds}")
    for name, result in results:
        print(f"{name:<15}{result}")


run_main(main)
