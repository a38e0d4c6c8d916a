"""One module a job. Its `run(bench)` yields a `Result` for each line of the report."""
