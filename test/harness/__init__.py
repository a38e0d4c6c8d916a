"""Private PostgreSQL servers and Kafka brokers for the tests, the benchmarks and the demo."""
