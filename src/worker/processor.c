/*
 * processor.c
 *		The `processor` stage: calls the user's function, a record at a time or with a batch.
 *
 * The function's parameters say what it receives.  Take f(o orders, kafka_offset bigint): `o` gets
 * the decoded value, and `kafka_offset` that field of the record.  With f(o orders[]) one call gets
 * the whole batch.
 *
 * We look the function up and make its decoders once.  The call itself is set up for each batch,
 * since kafkastream.h promises a C processor that its fn_extra lasts for just one batch.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "worker/array_writer.h"
#include "worker/processor.h"
#include "worker/processor_keys.h"
#include "worker/processor_name.h"

/* Where a parameter's argument comes from. */
typedef enum Source
{
	SOURCE_RECORD,	/* the whole kafka_record */
	SOURCE_FIELD,	/* a field that needs no decoding, such as kafka_offset */
	SOURCE_DECODER, /* the key or the value, decoded to the parameter's type */
	SOURCE_DEFAULT	/* the parameter's default */
} Source;

typedef struct Parameter
{
	char *label; /* for messages */
	Source source;
	RecordField field;
	Decoder *decoder;
	Expr *default_expr;
	ExprState *default_state; /* for the current batch */
	Oid element;			  /* valid if it takes a whole batch, as an array of these */
} Parameter;

typedef struct Processor
{
	const char *name;
	const RecordTypes *types;
	FuncExpr *expression;	/* the function, with placeholders of its parameters' types */
	List *decoded_types;	/* the OIDs of the types that the decoders produce */
	Decoder *notice_finder; /* a parameter's decoder that has no use for heartbeats, or NULL */
	bool takes_batch;
	ProcessorKeys *keys; /* NULL unless the stream has timers */

	/* For the current batch. */
	FmgrInfo function;
	FunctionCallInfo call;
	ExprContext *context;

	int parameter_count;
	Parameter parameters[FLEXIBLE_ARRAY_MEMBER];
} Processor;

/* Raises the error that the function cannot be a processor. */
#define refuse(processor, hint, format, ...) \
	ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION), \
			errmsg("processor %s " format, (processor)->name, ##__VA_ARGS__), errhint("%s", hint))

/*
 * Binds a parameter to the record's field parameter->field.  A value that is declared as an array
 * of jsonb or of a composite makes the processor take whole batches.
 */
static void
bind_field(Processor *processor, Parameter *parameter, Oid type, const FormatSettings *format)
{
	Oid element = get_element_type(type);

	if (parameter->field != RECORD_KEY && parameter->field != RECORD_VALUE)
	{
		Oid expected = record_field_type(processor->types, parameter->field);

		if (type != expected)
			refuse(processor, psprintf("Declare it as %s.", format_type_be(expected)),
				   "has parameter %s of type %s", parameter->label, format_type_be(type));
		parameter->source = SOURCE_FIELD;
		return;
	}

	if (get_typtype(type) == TYPTYPE_PSEUDO)
		refuse(processor, "Declare it as bytea, text, jsonb, a composite or another concrete type.",
			   "has parameter %s of pseudo-type %s", parameter->label, format_type_be(type));
	if (parameter->field == RECORD_VALUE && OidIsValid(element) &&
		(element == JSONBOID || type_is_rowtype(element)))
		parameter->element = type = element;
	processor->decoded_types = lappend_oid(processor->decoded_types, type);
	parameter->source = SOURCE_DECODER;
	parameter->decoder = decoder_create(format, parameter->field, type);
	if (decoder_avoids_notices(parameter->decoder))
		processor->notice_finder = parameter->decoder;
}

/*
 * Decides what a parameter receives.  The first rule that applies wins: a kafka_record or an array
 * of them gets the records, a name such as kafka_offset gets that field, a parameter with a default
 * gets the default, and any other gets the value.
 */
static void
bind_parameter(Processor *processor, Parameter *parameter, const char *name, Oid type,
			   Expr *default_expr, const FormatSettings *format)
{
	parameter->field = record_timed_field_by_name(name, format->has_event_time);

	if (type == processor->types->record || type == processor->types->record_array)
	{
		parameter->source = SOURCE_RECORD;
		if (type == processor->types->record_array)
			parameter->element = processor->types->record;
	}
	else if (parameter->field != RECORD_FIELDS)
		bind_field(processor, parameter, type, format);
	else if (default_expr)
	{
		parameter->source = SOURCE_DEFAULT;
		parameter->default_expr = expression_planner(default_expr);
	}
	else
	{
		/* Refuse a name such as "offset" or "kafka_ofset", which was hardly meant for the value. */
		char *prefixed = psprintf("kafka_%s", name);
		RecordField resembles = record_field_by_name(prefixed);

		if (resembles != RECORD_FIELDS && resembles != RECORD_VALUE)
			refuse(processor,
				   psprintf("Call it %s to receive that field of the record. To receive the value, "
							"give it another name.",
							prefixed),
				   "has a parameter called %s", parameter->label);
		if (record_timed_field_by_name(name, true) != RECORD_FIELDS)
			refuse(processor, "Give the stream an \"event_time\".",
				   "has parameter %s, but the stream uses no event time", parameter->label);
		if (strncmp(name, "kafka_", 6) == 0)
			refuse(processor,
				   "The fields are kafka_topic, kafka_partition, kafka_offset, kafka_timestamp, "
				   "kafka_headers, kafka_key and kafka_value.",
				   "has parameter %s, which is no field of a record", parameter->label);
		parameter->field = RECORD_VALUE;
		bind_field(processor, parameter, type, format);
	}
}

static List *
read_defaults(HeapTuple tuple)
{
	bool isnull;
	Datum defaults = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_proargdefaults, &isnull);

	return isnull ? NIL : stringToNode(TextDatumGetCString(defaults));
}

/*
 * Binds all input parameters, and checks that they fit together.  Returns a placeholder of each
 * parameter's type, from which the function can learn its arguments' types.
 */
static List *
bind_parameters(Processor *processor, HeapTuple tuple, const FormatSettings *format)
{
	List *defaults = read_defaults(tuple);
	int first_default = ((Form_pg_proc) GETSTRUCT(tuple))->pronargs - list_length(defaults);
	const Parameter *value = NULL;
	List *placeholders = NIL;
	Oid *types;
	char **names;
	char *modes;
	int count = get_func_arg_info(tuple, &types, &names, &modes);

	for (int i = 0; i < count; i++)
	{
		int index = processor->parameter_count;
		Parameter *parameter = processor->parameters + index;
		const char *name = names ? names[i] : "";
		bool by_name = record_field_by_name(name) != RECORD_FIELDS;

		if (modes && (modes[i] == PROARGMODE_OUT || modes[i] == PROARGMODE_TABLE))
			continue;
		*parameter =
			(Parameter){.label = name[0] ? psprintf("\"%s\"", name) : psprintf("$%d", index + 1)};
		bind_parameter(processor, parameter, name, types[i],
					   index >= first_default ? list_nth(defaults, index - first_default) : NULL,
					   format);

		if (parameter->source == SOURCE_DECODER && !by_name)
		{
			if (value)
				refuse(processor,
					   "One parameter receives the value. Use a composite type for its fields, a "
					   "name such as kafka_key for the record's, and a default for any other.",
					   "has two parameters for the value, %s and %s", value->label,
					   parameter->label);
			value = parameter;
		}
		processor->takes_batch |= OidIsValid(parameter->element);
		processor->parameter_count++;
		placeholders = lappend(placeholders, makeVar(1, (AttrNumber) (index + 1), types[i], -1,
													 get_typcollation(types[i]), 0));
	}

	for (int i = 0; processor->takes_batch && i < processor->parameter_count; i++)
	{
		const Parameter *parameter = &processor->parameters[i];

		if (!OidIsValid(parameter->element) && parameter->source != SOURCE_DEFAULT)
			refuse(processor,
				   "Take a kafka_record[] to get the fields of each record in the batch.",
				   "takes a batch, but parameter %s is for a single record", parameter->label);
	}
	return placeholders;
}

static bool
applies(const Stream *stream)
{
	return stream->processor != NULL;
}

/* Raises an error, with a hint, unless the current user can call the function as a processor. */
static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	const Stream *stream = setup->stream;
	const char *name = stream->processor;
	Oid owner;
	Oid function = processor_name_find(stream, &owner);
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	Processor *processor;
	Form_pg_proc form;
	List *placeholders;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s does not exist", name));
	form = (Form_pg_proc) GETSTRUCT(tuple);
	processor = palloc0(offsetof(Processor, parameters) + form->pronargs * sizeof(Parameter));
	processor->name = name;
	processor->types = record_types();

	if (form->prokind != PROKIND_FUNCTION)
		refuse(processor, "Use CREATE FUNCTION: a processor runs inside the batch's transaction.",
			   "is not a plain function");
	if (form->proretset || OidIsValid(form->provariadic))
		refuse(processor, "Use a function with fixed parameters that returns void.", "%s",
			   form->proretset ? "returns a set" : "is variadic");
	if (get_typtype(form->prorettype) == TYPTYPE_PSEUDO && form->prorettype != VOIDOID &&
		form->prorettype != RECORDOID)
		refuse(processor, "Make it return void.", "returns %s", format_type_be(form->prorettype));
	if (compat_function_aclcheck(function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for function %s", name),
				errhint("Grant EXECUTE on it to %s.",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));

	placeholders = bind_parameters(processor, tuple, setup->format);
	processor->expression = makeFuncExpr(function, form->prorettype, placeholders, InvalidOid,
										 DEFAULT_COLLATION_OID, COERCE_EXPLICIT_CALL);

	if ((stream->target || stream->forward_to) && form->prorettype != VOIDOID)
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("processor %s must return void beside \"%s\"", name,
					   stream->target ? "target" : "forward_to"),
				errdetail("Its result is ignored: what follows it gets the original record."),
				errhint("To store or send something else, have the processor write it, or call "
						"kafkastream.produce()."));

	/* A column that is misspelled in "paths", or was renamed, would be left empty.  With a target,
	 * table/path_check.c looks at both. */
	if (!stream->target)
		decoder_check_paths(setup->format, processor->decoded_types);
	if (stream->on_timer)
		processor->keys = processor_keys_prepare(setup, processor->takes_batch);
	return processor;
}

/* Sets up what may last for only one transaction, in the current memory context. */
static void
begin_calls(Processor *processor)
{
	Assert(IsTransactionState());
	for (int i = 0; i < processor->parameter_count; i++)
		processor->parameters[i].default_state =
			ExecInitExpr(processor->parameters[i].default_expr, NULL);

	InvokeFunctionExecuteHook(processor->expression->funcid);
	fmgr_info(processor->expression->funcid, &processor->function);
	fmgr_info_set_expr((Node *) processor->expression, &processor->function);
	processor->call = palloc0(SizeForFunctionCallInfo(processor->parameter_count));
	InitFunctionCallInfoData(*processor->call, &processor->function,
							 (short) processor->parameter_count, DEFAULT_COLLATION_OID, NULL, NULL);
	processor->context = CreateStandaloneExprContext();
}

static void
check(void *state)
{
	begin_calls(state);
}

/* The parameter's argument for one record or, if it takes a batch, one element of its array. */
static Datum
argument_for(const Processor *processor, const Parameter *parameter, const Record *record,
			 bool *isnull)
{
	switch (parameter->source)
	{
		case SOURCE_RECORD:
			*isnull = false;
			return record_to_datum(processor->types, record);
		case SOURCE_FIELD:
			return record_field(processor->types, record, parameter->field, isnull);
		case SOURCE_DECODER:
			return decoder_run(parameter->decoder, record, isnull);
		case SOURCE_DEFAULT:
			return ExecEvalExpr(parameter->default_state, processor->context, isnull);
	}
	pg_unreachable();
}

/*
 * The argument for a parameter that takes a batch.  Each element is decoded in a scratch context,
 * which is reset once the element is in the array.  Otherwise the garbage from decoding a whole
 * batch would outgrow the CPU's cache.
 */
static Datum
array_for(const Processor *processor, const Parameter *parameter, const Record *const *records,
		  int count, Progress *progress)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch =
		AllocSetContextCreate(caller, "kafkastream element", ALLOCSET_DEFAULT_SIZES);
	ArrayWriter *writer = array_writer_begin(parameter->element, count);

	for (int i = 0; i < count; i++)
	{
		bool isnull;
		Datum value;

		CHECK_FOR_INTERRUPTS();
		progress->culprit = records[i];
		MemoryContextSwitchTo(scratch);
		value = argument_for(processor, parameter, records[i], &isnull);
		progress->culprit = NULL;
		array_writer_add(writer, value, isnull);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	return array_writer_end(writer);
}

/* Calls the function once, for `count` records. */
static void
call(void *state, const Record *const *records, int count, Progress *progress)
{
	Processor *processor = state;
	MemoryContext before = MemoryContextSwitchTo(processor->context->ecxt_per_tuple_memory);
	PgStat_FunctionCallUsage usage;

	for (int i = 0; i < processor->parameter_count; i++)
	{
		const Parameter *parameter = &processor->parameters[i];
		NullableDatum *argument = &processor->call->args[i];

		argument->isnull = false;
		argument->value = OidIsValid(parameter->element)
							  ? array_for(processor, parameter, records, count, progress)
							  : argument_for(processor, parameter, records[0], &argument->isnull);
		if (argument->isnull && processor->function.fn_strict)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("processor %s is STRICT, and its parameter %s is null", processor->name,
						   parameter->label),
					errdetail("The function would be skipped, and the record lost."),
					errhint("Declare it CALLED ON NULL INPUT, and handle the null."));
	}

	pgstat_init_function_usage(processor->call, &usage);
	processor->call->isnull = false;
	(void) FunctionCallInvoke(processor->call);
	pgstat_end_function_usage(&usage, true);

	MemoryContextSwitchTo(before);
	ResetExprContext(processor->context);

	/* The next call must see what this one wrote, even if it reads with the active snapshot. */
	CommandCounterIncrement();
	UpdateActiveSnapshotCommandId();
}

/*
 * Copies the `count` records from position `first` to `kept`, and returns how many those are.  A
 * heartbeat or the like, which the function would take for a delete, is filtered instead.
 */
static int
drop_notices(Processor *processor, StageBatch *batch, int first, int count, const Record **kept)
{
	MemoryContext before = MemoryContextSwitchTo(processor->context->ecxt_per_tuple_memory);
	int kept_count = 0;

	for (int i = first; i < first + count; i++)
	{
		batch->progress->culprit = batch->records[i];
		if (decoder_passes_over(processor->notice_finder, batch->records[i]))
			batch->verdicts[i] = VERDICT_FILTERED;
		else
			kept[kept_count++] = batch->records[i];
		ResetExprContext(processor->context);
	}
	MemoryContextSwitchTo(before);
	return kept_count;
}

static void
run(void *state, StageBatch *batch)
{
	Processor *processor = state;
	Progress *progress = batch->progress;
	const Record *const *records = batch->records;
	int step = processor->takes_batch ? batch->count : 1;
	const Record **kept = processor->notice_finder ? palloc(step * sizeof(Record *)) : NULL;
	int done = 0;

	Assert(ActiveSnapshotSet());
	progress->preparing = true;
	begin_calls(processor);
	if (processor->keys)
		processor_keys_begin(processor->keys);
	progress->preparing = false;

	/* call() advances the snapshot, so it needs a copy of its own. */
	PushCopiedSnapshot(GetActiveSnapshot());
	for (; done < batch->count; done += step)
	{
		int count;

		CHECK_FOR_INTERRUPTS();
		if (progress->before_call && !progress->before_call(progress, records[done + step - 1]))
			break;
		count = kept ? drop_notices(processor, batch, done, step, kept) : step;
		progress->culprit = step == 1 ? records[done] : NULL;
		if (count > 0 && processor->keys)
			processor_keys_call(processor->keys, call, processor, kept ? kept : records + done,
								count, progress);
		else if (count > 0)
			call(processor, kept ? kept : records + done, count, progress);
	}
	progress->culprit = NULL;
	if (progress->after_calls)
		progress->after_calls(progress);
	if (processor->keys)
		processor_keys_end(processor->keys);
	PopActiveSnapshot();
	batch->done = done;
}

static void
decode(void *state, const Record *record)
{
	const Processor *processor = state;
	bool isnull;

	if (processor->notice_finder && decoder_passes_over(processor->notice_finder, record))
		return;
	for (int i = 0; i < processor->parameter_count; i++)
	{
		if (processor->parameters[i].decoder)
			(void) decoder_run(processor->parameters[i].decoder, record, &isnull);
	}
}

const Stage processor_stage = {
	.applies = applies, .prepare = prepare, .check = check, .run = run, .decode = decode};
