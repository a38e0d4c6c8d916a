/*
 * pipeline.c
 *		Runs records through a stream's stages, in the current transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/server.h"
#include "dedup/stage.h"
#include "output/outbox.h"
#include "stream/expression.h"
#include "table/stage.h"
#include "worker/pipeline.h"
#include "worker/processor.h"

static int depth = 0;

char *
pipeline_search_path(const Stream *stream)
{
	/* Left unnamed, a session's temporary tables would come first. */
	return psprintf("%s%spg_temp", stream->search_path, stream->search_path[0] ? ", " : "");
}

PipelineSession
pipeline_enter(const Stream *stream)
{
	PipelineSession session;

	GetUserIdAndSecContext(&session.user, &session.security);
	SetUserIdAndSecContext(stream->owner,
						   session.security | SECURITY_LOCAL_USERID_CHANGE |
							   (session.user != stream->owner ? SECURITY_RESTRICTED_OPERATION : 0));
	session.guc_level = NewGUCNestLevel();
	(void) set_config_option("search_path", pipeline_search_path(stream), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	return session;
}

void
pipeline_leave(const PipelineSession *session)
{
	AtEOXact_GUC(false, session->guc_level);
	SetUserIdAndSecContext(session->user, session->security);
}

FormatSettings *
pipeline_format(const Stream *stream)
{
	FormatSettings *format = palloc0(sizeof(FormatSettings));

	format->format = stream->format;
	format->key_format = stream->key_format;
	format->envelope = stream->envelope;
	format->options = stream->format_options;
	format->server_options = server_options(stream->server, stream->owner);
	return format;
}

static Processor *
open_processor(const Stream *stream, const FormatSettings *format)
{
	Processor *processor = processor_open(stream, format);

	if ((stream->target || stream->forward_to) && !processor_returns_void(processor))
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("processor %s must return void beside \"%s\"", stream->processor,
					   stream->target ? "target" : "forward_to"),
				errdetail("Its result is ignored: what follows it gets the original record."),
				errhint("To store or send something else, have the processor write it, or call "
						"kafkastream.produce()."));
	return processor;
}

static void
check_processor(const Stream *stream, const FormatSettings *format)
{
	List *types = processor_decoded_types(open_processor(stream, format));

	/* A misspelled name would leave its column empty. */
	if (stream->target)
		types =
			lappend_oid(types, get_rel_type_id(stream_find_table(stream->target, NoLock, false)));
	decoder_check_paths(format, types);
}

static const char *
forward_server(const Stream *stream)
{
	return stream->forward_server ? stream->forward_server : stream->server;
}

void
pipeline_check(const Stream *stream)
{
	FormatSettings *format = pipeline_format(stream);

	decoder_check_settings(format);
	if (stream->order_by)
		(void) expression_compile(stream, DEPENDENCY_ORDER_BY, format);
	if (stream->processor)
		check_processor(stream, format);
	if (stream->target)
		table_writer_check(stream, format);
	if (stream->dedup_by)
		dedup_stage_check(stream, format);
	if (stream->forward_to)
		(void) server_mapping(forward_server(stream), stream->owner);
}

/* Returns how many it got through. */
static int
run_effects(const Stream *stream, const FormatSettings *format, const Record *const *records,
			int count, Progress *progress)
{
	if (stream->processor)
	{
		Processor *processor;

		progress->preparing = true;
		processor = open_processor(stream, format);
		progress->preparing = false;
		count = processor_run(processor, records, count, progress);
	}

	if (stream->target)
	{
		PushCopiedSnapshot(GetTransactionSnapshot());
		UpdateActiveSnapshotCommandId();
		table_writer_run(stream, format, records, count, progress);
		PopActiveSnapshot();
		CommandCounterIncrement();
	}
	progress->culprit = NULL;

	if (stream->forward_to)
		outbox_append(forward_server(stream), stream->forward_to, records, count);
	return count;
}

static PipelineResult
run_stages(const Stream *stream, const Record *const *records, int count, Progress *progress)
{
	FormatSettings *format;
	Deduplicated fresh;
	int done = 0;

	progress->preparing = true;
	format = pipeline_format(stream);
	progress->preparing = false;
	if (!stream->dedup_by)
		return (PipelineResult){run_effects(stream, format, records, count, progress), 0};

	fresh = dedup_stage_run(stream, format, records, count, progress);
	if (fresh.count > 0)
		done = run_effects(stream, format, fresh.records, fresh.count, progress);
	if (done < fresh.count)
	{
		dedup_stage_take_back(stream, &fresh, done);
		count = fresh.places[done];
	}
	return (PipelineResult){count, count - done};
}

PipelineResult
pipeline_run(const Stream *stream, const Record *const *records, int count, Progress *progress)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext before = MemoryContextSwitchTo(context);
	PipelineResult result;

	depth++;
	PG_TRY();
	{
		result = run_stages(stream, records, count, progress);
	}
	PG_FINALLY();
	{
		depth--;
	}
	PG_END_TRY();

	MemoryContextSwitchTo(before);
	MemoryContextDelete(context);
	return result;
}

bool
pipeline_is_running(void)
{
	return depth > 0;
}
