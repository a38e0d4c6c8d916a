# Needs kafkastream installed, for its header.  Then: make && make install
EXTENSION = tally
MODULES = tally
DATA = tally--1.0.sql

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
