/*
 * tally.c
 *		Processors in C that count the records and the bytes of each key.
 *
 * One takes a record at a time and the other a batch.  Both write through SPI, in the batch's
 * transaction, so the totals are exact.  One key never runs in two transactions at once, so
 * workers never wait for each other's rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"

#include "extension/kafkastream/kafkastream.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(tally_record);
PG_FUNCTION_INFO_V1(tally_batch);

/* Prepared once for the life of the worker. */
static SPIPlanPtr
upsert_plan(void)
{
	static SPIPlanPtr plan = NULL;

	if (plan == NULL)
	{
		Oid types[] = {BYTEAOID, INT8OID};

		plan = SPI_prepare("INSERT INTO tally AS t VALUES ($1, 1, $2) ON CONFLICT (key) "
						   "DO UPDATE SET records = t.records + 1, bytes = t.bytes + $2",
						   lengthof(types), types);
		if (plan == NULL)
			elog(ERROR, "SPI_prepare failed: %s", SPI_result_code_string(SPI_result));
		SPI_keepplan(plan);
	}
	return plan;
}

/* Leaves out records that have no key, or that have a "dry-run" header. */
static void
tally(const KafkaRecord *record)
{
	Datum arguments[2];

	if (record->key.data == NULL || kafkastream_header(record, "dry-run").data != NULL)
		return;

	/* text and bytea are laid out alike. */
	arguments[0] = PointerGetDatum(cstring_to_text_with_len(record->key.data, record->key.size));
	arguments[1] = Int64GetDatum(record->value.size);
	if (SPI_execute_plan(upsert_plan(), arguments, NULL, false, 0) != SPI_OK_INSERT)
		elog(ERROR, "could not update the tally");
}

Datum
tally_record(PG_FUNCTION_ARGS)
{
	KafkaRecord record;

	kafkastream_record(PG_GETARG_DATUM(0), &record);
	SPI_connect();
	tally(&record);
	SPI_finish();
	PG_RETURN_VOID();
}

Datum
tally_batch(PG_FUNCTION_ARGS)
{
	KafkaBatch batch = kafkastream_batch(PG_GETARG_DATUM(0));
	KafkaRecord record;

	SPI_connect();
	while (kafkastream_next(batch, &record))
		tally(&record);
	SPI_finish();
	PG_RETURN_VOID();
}
