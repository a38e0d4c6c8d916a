/*
 * evolve.c
 *		The transaction in which a worker changes the target's tables for a record.
 *
 * The transaction writes no row and no ledger entry.  If the server crashes after it, the record
 * runs again and finds that its table is ready.  table/evolve.c has the whole mechanism.
 */
#include "postgres.h"

#include "access/xact.h"

#include "format/decoder.h"
#include "runtime/user_code.h"
#include "table/evolve.h"
#include "worker/evolve.h"

static void
run_transaction(const Worker *worker, const Record *record)
{
	worker_begin(worker);
	user_code_set_record(record);
	table_evolve_between_batches(worker->stream, record);
	worker_exit_if_evicted(worker);
	CommitTransactionCommand();
	user_code_end();
}

bool
evolve_if_needed(Worker *worker, const Record *record, Failure *failure)
{
	volatile bool committed = false;

	Assert(!IsTransactionState());
	if (failure->sqlstate != ERRCODE_KS_MUST_EVOLVE || !worker->stream->target)
		return false;
	PG_TRY();
	{
		run_transaction(worker, record);
		committed = true;
	}
	PG_CATCH();
	{
		user_code_recover(failure, "the change of the table");
	}
	PG_END_TRY();
	MemoryContextSwitchTo(worker->batch_context);
	worker_exit_if_evicted(worker);

	/*
	 * The batch stopped at the first row that needed a change, so a later row may only now prove
	 * the record bad.  Any other error would be the same for every record that needs the change.
	 */
	if (!committed && !decoder_may_raise(failure->sqlstate))
		failure->kind = FAILURE_ENVIRONMENT;
	return committed;
}
