# The goals that set up all they need.  test/README.md describes their options.

export PG_CONFIG PG_MAJOR LIBRDKAFKA SUITE ARGS FILES UPGRADE_FROM MINUTES SEED
export ONLY SCALE ROUNDS PEERS KEEP BROKERS TOPIC

.PHONY: $(SELF_CONTAINED)
.NOTPARALLEL:

demo:
	@test/run.sh demo demo

test:
	@test/run.sh test harness.suites

test-all:
	@test/run.sh test harness.suites --all

test-sanitized:
	@SANITIZE=1 SUITE="$${SUITE:-regress pgtap integration}" test/run.sh test harness.suites

test-cassert:
	@CASSERT=1 SUITE="$${SUITE:-regress pgtap discard_caches integration}" \
		test/run.sh test harness.suites

soak:
	@MINUTES="$${MINUTES:-20}" SUITE=integration \
		ARGS='-s -m slow test/integration/test_soak.py' test/run.sh test harness.suites

warnings:
	@test/run.sh lint harness.warnings

bench:
	@test/run.sh bench bench

lint:
	@test/run.sh lint harness.lint

format:
	@test/run.sh lint harness.lint --fix
