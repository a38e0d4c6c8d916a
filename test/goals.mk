# The goals that set up all they need.  test/README.md describes their options.

export PG_CONFIG LIBRDKAFKA SUITE ARGS FILES ONLY SCALE ROUNDS KEEP BROKERS TOPIC

.PHONY: demo test test-all bench lint format
.NOTPARALLEL:

demo:
	@test/run.sh demo demo

test:
	@test/run.sh test harness.suites

test-all:
	@test/run.sh test harness.suites --all

bench:
	@test/run.sh bench bench

lint:
	@test/run.sh lint harness.lint

format:
	@test/run.sh lint harness.lint --fix
