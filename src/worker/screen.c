/*
 * screen.c
 *		Finds the records that a stream cannot decode, without running any of them.
 *
 * An error ends a batch's transaction, so running records is a slow way to find many bad ones.  A
 * screen prepares the stream's decoders once, and each bad record then costs only a subtransaction
 * that has written nothing.  It also shows that an error came from decoding and not from the
 * processor, which can raise the same SQLSTATE for a reason that passes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "dedup/dedup.h"
#include "dedup/store.h"
#include "stream/expression.h"
#include "table/change.h"
#include "worker/pipeline.h"
#include "worker/processor.h"
#include "worker/screen.h"

struct Screen
{
	MemoryContext record_context;
	List *decoders;		   /* of the processor's parameters */
	ChangeReader *changes; /* of the target */
	Progress progress;

	Expression *dedup_by;
	int32 store;	 /* 0 if it does not exist yet */
	const bytea *id; /* of the last record, or NULL */
	HTAB *seen;		 /* the hashes of ids that make a later record a duplicate */
};

bool
screen_try(void (*work)(void *argument), void *argument, Failure *failure)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool succeeded = true;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(argument);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(CurTransactionContext);
		error = CopyErrorData();
		if (!decoder_error_is_final(error))
			PG_RE_THROW();
		FlushErrorState();
		failure_from_error(failure, error);
		failure->kind = FAILURE_FINAL;
		RollbackAndReleaseCurrentSubTransaction();
		succeeded = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return succeeded;
}

static void
ignore_change(void *argument, Change *change)
{
}

Screen *
screen_open(const Stream *stream)
{
	Screen *screen = palloc0(sizeof(Screen));
	FormatSettings *format = pipeline_format(stream);

	screen->record_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream screen", ALLOCSET_DEFAULT_SIZES);
	if (stream->dedup_by)
	{
		HASHCTL table = {
			.keysize = sizeof(uint64), .entrysize = sizeof(uint64), .hcxt = CurrentMemoryContext};

		screen->dedup_by = expression_compile(stream, DEPENDENCY_DEDUP_BY, format);
		expression_prepare_bytes(screen->dedup_by);
		screen->store = dedup_store_open(stream->name, false);
		screen->seen =
			hash_create("kafkastream seen ids", 64, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	if (stream->processor)
	{
		format->decoders = &screen->decoders;
		(void) processor_open(stream, format);
		format->decoders = NULL;
	}
	if (stream->target)
	{
		FormatOptions *options = options_parse(format);
		Target *target = table_target_open(stream, options, AccessShareLock);

		target->progress = &screen->progress;
		screen->changes = table_change_create(target, format, options, ignore_change, NULL);
	}
	return screen;
}

/*
 * Returns whether the last record's id was seen before.  If two ids share a hash, a bad record is
 * merely taken for a duplicate here, and then fails when it runs.
 */
static bool
look_up_id(Screen *screen, HASHACTION action)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) VARDATA_ANY(screen->id),
									  (int) VARSIZE_ANY_EXHDR(screen->id), 0);
	bool found;

	(void) hash_search(screen->seen, &hash, action, &found);
	return found;
}

void
screen_decode(Screen *screen, const Record *record)
{
	MemoryContext caller = MemoryContextSwitchTo(screen->record_context);
	ListCell *cell;
	bool isnull;

	screen->id = NULL;
	MemoryContextReset(screen->record_context);
	if (screen->dedup_by)
		screen->id = expression_bytes(screen->dedup_by, record);
	foreach (cell, screen->decoders)
		(void) decoder_run(lfirst(cell), record, &isnull);
	if (screen->changes)
		table_change_read(screen->changes, &record, 1);
	if (screen->id)
		(void) look_up_id(screen, HASH_ENTER);
	MemoryContextSwitchTo(caller);
}

bool
screen_was_duplicate(Screen *screen)
{
	if (!screen->id)
		return false;

	/* Forgetting an id tells whether the store holds it, and the rollback brings it back. */
	if (screen->store != 0 && dedup_forget(screen->store, screen->id))
		(void) look_up_id(screen, HASH_ENTER);
	return look_up_id(screen, HASH_FIND);
}
