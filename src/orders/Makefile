# The top Makefile calls this one, and passes it PG_CONFIG.

VERSION_FILE = ../../kafkastream.control
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(VERSION_FILE))

MODULE_big = kafkastream_orders
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard *.c)))
MODULEDIR = extension
DATA_built = kafkastream_orders.control kafkastream_orders--$(EXTVERSION).sql
DATA = $(wildcard kafkastream_orders--*--*.sql)
PG_CPPFLAGS = -iquote ..

override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard *.h) ../kafkastream.h ../common/compat.h

kafkastream_orders--$(EXTVERSION).sql: $(sort $(wildcard [0-9]*.sql))
	cat $^ > $@

kafkastream_orders.control: control.in $(VERSION_FILE)
	sed 's/@VERSION@/$(EXTVERSION)/' $< > $@
