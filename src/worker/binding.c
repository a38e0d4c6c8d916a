/*
 * binding.c
 *		Calls a user's function for records: a stream's processor, or its request function.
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
#include "utils/syscache.h"

#include "http/answer.h"
#include "worker/array_writer.h"
#include "worker/binding.h"

/* Where a parameter's argument comes from. */
typedef enum Source
{
	SOURCE_RECORD,	 /* the whole kafka_record */
	SOURCE_FIELD,	 /* a field that needs no decoding, such as kafka_offset */
	SOURCE_DECODER,	 /* the key or the value, decoded to the parameter's type */
	SOURCE_RESPONSE, /* the http_response of the record's call */
	SOURCE_DEFAULT	 /* the parameter's default */
} Source;

typedef struct Parameter
{
	char *label; /* for messages */
	Source source;
	RecordField field;
	Decoder *decoder;
	AnswerType *answer_type;
	Expr *default_expr;
	ExprState *default_state; /* for the current batch */
	Oid element;			  /* valid if it takes a whole batch, as an array of these */
} Parameter;

/* Raises the error that the stream cannot use the function. */
#define refuse(binding, hint, format, ...) \
	ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION), \
			errmsg("%s " format, (binding)->label, ##__VA_ARGS__), errhint("%s", hint))

/*
 * Binds a parameter to the record's field parameter->field.  A value that is declared as an array
 * of jsonb or of a composite makes the processor take whole batches.
 */
static void
bind_field(Binding *binding, Parameter *parameter, Oid type, const FormatSettings *format)
{
	Oid element = get_element_type(type);

	if (parameter->field != RECORD_KEY && parameter->field != RECORD_VALUE)
	{
		Oid expected = record_field_type(binding->types, parameter->field);

		if (type != expected)
			refuse(binding, psprintf("Declare it as %s.", format_type_be(expected)),
				   "has parameter %s of type %s", parameter->label, format_type_be(type));
		parameter->source = SOURCE_FIELD;
		return;
	}

	if (get_typtype(type) == TYPTYPE_PSEUDO)
		refuse(binding, "Declare it as bytea, text, jsonb, a composite or another concrete type.",
			   "has parameter %s of pseudo-type %s", parameter->label, format_type_be(type));
	if (parameter->field == RECORD_VALUE && OidIsValid(element) &&
		(element == JSONBOID || type_is_rowtype(element)))
		parameter->element = type = element;
	binding->decoded_types = lappend_oid(binding->decoded_types, type);
	parameter->source = SOURCE_DECODER;
	parameter->decoder = decoder_create(format, parameter->field, type);
	if (decoder_avoids_notices(parameter->decoder))
		binding->notice_finder = parameter->decoder;
}

/*
 * Decides what a parameter receives.  The first rule that applies wins: an http_response gets the
 * response, a kafka_record or an array of them gets the records, a name such as kafka_offset gets
 * that field, a parameter with a default gets the default, and any other gets the value.
 */
static void
bind_parameter(Binding *binding, Parameter *parameter, const char *name, Oid type,
			   Expr *default_expr, const FormatSettings *format)
{
	Oid response = record_find_type("http_response");

	parameter->field = record_timed_field_by_name(name, format->has_event_time);
	if (type == response || get_element_type(type) == response)
	{
		parameter->source = SOURCE_RESPONSE;
		parameter->answer_type = answer_type(options_parse(format));
		parameter->element = type == response ? InvalidOid : response;
		binding->takes_response |= type == response;
		binding->takes_responses |= type != response;
	}
	else if (type == binding->types->record || type == binding->types->record_array)
	{
		parameter->source = SOURCE_RECORD;
		if (type == binding->types->record_array)
			parameter->element = binding->types->record;
	}
	else if (parameter->field != RECORD_FIELDS)
		bind_field(binding, parameter, type, format);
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
			refuse(binding,
				   psprintf("Call it %s to receive that field of the record. To receive the value, "
							"give it another name.",
							prefixed),
				   "has a parameter called %s", parameter->label);
		if (record_timed_field_by_name(name, true) != RECORD_FIELDS)
			refuse(binding, "Give the stream an \"event_time\".",
				   "has parameter %s, but the stream uses no event time", parameter->label);
		if (strncmp(name, "kafka_", 6) == 0)
			refuse(binding,
				   "The fields are kafka_topic, kafka_partition, kafka_offset, kafka_timestamp, "
				   "kafka_headers, kafka_key and kafka_value.",
				   "has parameter %s, which is no field of a record", parameter->label);
		parameter->field = RECORD_VALUE;
		bind_field(binding, parameter, type, format);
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
bind_parameters(Binding *binding, HeapTuple tuple, const FormatSettings *format)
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
		int index = binding->parameter_count;
		Parameter *parameter = binding->parameters + index;
		const char *name = names ? names[i] : "";
		bool by_name = record_field_by_name(name) != RECORD_FIELDS;

		if (modes && (modes[i] == PROARGMODE_OUT || modes[i] == PROARGMODE_TABLE))
			continue;
		*parameter =
			(Parameter){.label = name[0] ? psprintf("\"%s\"", name) : psprintf("$%d", index + 1)};
		bind_parameter(binding, parameter, name, types[i],
					   index >= first_default ? list_nth(defaults, index - first_default) : NULL,
					   format);

		if (parameter->source == SOURCE_DECODER && !by_name)
		{
			if (value)
				refuse(binding,
					   "One parameter receives the value. Use a composite type for its fields, a "
					   "name such as kafka_key for the record's, and a default for any other.",
					   "has two parameters for the value, %s and %s", value->label,
					   parameter->label);
			value = parameter;
		}
		binding->takes_batch |= OidIsValid(parameter->element);
		binding->parameter_count++;
		placeholders = lappend(placeholders, makeVar(1, (AttrNumber) (index + 1), types[i], -1,
													 get_typcollation(types[i]), 0));
	}

	for (int i = 0; binding->takes_batch && i < binding->parameter_count; i++)
	{
		const Parameter *parameter = &binding->parameters[i];

		if (!OidIsValid(parameter->element) && parameter->source != SOURCE_DEFAULT &&
			parameter->source != SOURCE_RESPONSE)
			refuse(binding, "Take a kafka_record[] to get the fields of each record in the batch.",
				   "takes a batch, but parameter %s is for a single record", parameter->label);
	}
	return placeholders;
}

Binding *
binding_create(const StageSetup *setup, Oid function, const char *noun, const char *name)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	Binding *binding = palloc0(sizeof(Binding));
	Form_pg_proc form;
	List *placeholders;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s does not exist", name));
	form = (Form_pg_proc) GETSTRUCT(tuple);
	binding->parameters = palloc0(form->pronargs * sizeof(Parameter));
	binding->label = psprintf("%s %s", noun, name);
	binding->types = record_types();

	if (form->prokind != PROKIND_FUNCTION)
		refuse(binding, "Use CREATE FUNCTION: a processor runs inside the batch's transaction.",
			   "is not a plain function");
	if (form->proretset || OidIsValid(form->provariadic))
		refuse(binding, "Use a function with fixed parameters that returns void.", "%s",
			   form->proretset ? "returns a set" : "is variadic");
	if (get_typtype(form->prorettype) == TYPTYPE_PSEUDO && form->prorettype != VOIDOID &&
		form->prorettype != RECORDOID)
		refuse(binding, "Make it return void.", "returns %s", format_type_be(form->prorettype));
	if (compat_function_aclcheck(function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for function %s", name),
				errhint("Grant EXECUTE on it to %s.",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));

	placeholders = bind_parameters(binding, tuple, setup->format);
	binding->expression = makeFuncExpr(function, form->prorettype, placeholders, InvalidOid,
									   DEFAULT_COLLATION_OID, COERCE_EXPLICIT_CALL);
	return binding;
}

void
binding_inline(Binding *binding)
{
	FuncExpr *call = copyObject(binding->expression);
	ListCell *cell;
	Expr *planned;

	foreach (cell, call->args)
	{
		const Var *placeholder = lfirst(cell);
		Param *parameter = makeNode(Param);

		parameter->paramkind = PARAM_EXEC;
		parameter->paramid = foreach_current_index(cell);
		parameter->paramtype = placeholder->vartype;
		parameter->paramtypmod = -1;
		parameter->paramcollid = placeholder->varcollid;
		parameter->location = -1;
		lfirst(cell) = parameter;
	}
	planned = expression_planner((Expr *) call);
	if (!IsA(planned, FuncExpr) || ((FuncExpr *) planned)->funcid != call->funcid)
		binding->inlined = planned;
}

void
binding_begin(Binding *binding)
{
	Assert(IsTransactionState());
	for (int i = 0; i < binding->parameter_count; i++)
		binding->parameters[i].default_state =
			ExecInitExpr(binding->parameters[i].default_expr, NULL);

	InvokeFunctionExecuteHook(binding->expression->funcid);
	fmgr_info(binding->expression->funcid, &binding->function);
	fmgr_info_set_expr((Node *) binding->expression, &binding->function);
	binding->call = palloc0(SizeForFunctionCallInfo(binding->parameter_count));
	InitFunctionCallInfoData(*binding->call, &binding->function, (short) binding->parameter_count,
							 DEFAULT_COLLATION_OID, NULL, NULL);
	binding->context = CreateStandaloneExprContext();
	binding->context->ecxt_param_exec_vals =
		palloc0(binding->parameter_count * sizeof(ParamExecData));
	binding->inlined_state = ExecInitExpr(binding->inlined, NULL);
}

/* The parameter's argument for one record or, if it takes a batch, one element of its array. */
static Datum
argument_for(const Binding *binding, const Parameter *parameter, const Record *record, bool *isnull)
{
	switch (parameter->source)
	{
		case SOURCE_RECORD:
			*isnull = false;
			return record_to_datum(binding->types, record);
		case SOURCE_FIELD:
			return record_field(binding->types, record, parameter->field, isnull);
		case SOURCE_DECODER:
			return decoder_run(parameter->decoder, record, isnull);
		case SOURCE_RESPONSE:
			return answer_to_datum(parameter->answer_type, record->answer, isnull);
		case SOURCE_DEFAULT:
			return ExecEvalExpr(parameter->default_state, binding->context, isnull);
	}
	pg_unreachable();
}

/*
 * The argument for a parameter that takes a batch.  Each element is decoded in a scratch context,
 * which is reset once the element is in the array.  Otherwise the garbage from decoding a whole
 * batch would outgrow the CPU's cache.
 */
static Datum
array_for(const Binding *binding, const Parameter *parameter, const Record *const *records,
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
		value = argument_for(binding, parameter, records[i], &isnull);
		progress->culprit = NULL;
		array_writer_add(writer, value, isnull);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	return array_writer_end(writer);
}

static Datum
run_inlined(const Binding *binding)
{
	FunctionCallInfo call = binding->call;

	for (int i = 0; i < binding->parameter_count; i++)
		binding->context->ecxt_param_exec_vals[i] =
			(ParamExecData){.value = call->args[i].value, .isnull = call->args[i].isnull};
	return ExecEvalExpr(binding->inlined_state, binding->context, &call->isnull);
}

NullableDatum
binding_call(Binding *binding, const Record *const *records, int count, Progress *progress)
{
	MemoryContext before = MemoryContextSwitchTo(binding->context->ecxt_per_tuple_memory);
	PgStat_FunctionCallUsage usage;
	NullableDatum result;

	for (int i = 0; i < binding->parameter_count; i++)
	{
		const Parameter *parameter = &binding->parameters[i];
		NullableDatum *argument = &binding->call->args[i];

		argument->isnull = false;
		argument->value = OidIsValid(parameter->element)
							  ? array_for(binding, parameter, records, count, progress)
							  : argument_for(binding, parameter, records[0], &argument->isnull);
		if (argument->isnull && binding->function.fn_strict)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("%s is STRICT, and its parameter %s is null", binding->label,
						   parameter->label),
					errdetail("The function would be skipped, and the record lost."),
					errhint("Declare it CALLED ON NULL INPUT, and handle the null."));
	}

	pgstat_init_function_usage(binding->call, &usage);
	binding->call->isnull = false;
	binding->is_in_function = true;
	result.value = binding->inlined ? run_inlined(binding) : FunctionCallInvoke(binding->call);
	binding->is_in_function = false;
	result.isnull = binding->call->isnull;
	pgstat_end_function_usage(&usage, true);

	MemoryContextSwitchTo(before);
	return result;
}

int
binding_drop_notices(Binding *binding, StageBatch *batch, int first, int count, const Record **kept)
{
	MemoryContext before = MemoryContextSwitchTo(binding->context->ecxt_per_tuple_memory);
	int kept_count = 0;

	for (int i = first; i < first + count; i++)
	{
		batch->progress->culprit = batch->records[i];
		if (decoder_passes_over(binding->notice_finder, batch->records[i]))
			batch->verdicts[i] = VERDICT_FILTERED;
		else
			kept[kept_count++] = batch->records[i];
		ResetExprContext(binding->context);
	}
	MemoryContextSwitchTo(before);
	return kept_count;
}

void
binding_decode(const Binding *binding, const Record *record)
{
	bool isnull;

	if (binding->notice_finder && decoder_passes_over(binding->notice_finder, record))
		return;
	for (int i = 0; i < binding->parameter_count; i++)
	{
		if (binding->parameters[i].decoder)
			(void) decoder_run(binding->parameters[i].decoder, record, &isnull);
	}
}
