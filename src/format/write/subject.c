/*
 * subject.c
 *		The schema to write with: a subject's latest, or one that we register under the subject.
 *
 * A process remembers what the registry said.  The id of a schema that it registered never changes.
 * A subject's latest schema does, so we ask again after a minute, by the clock of transactions.  As
 * in registry.c, the key covers the registry's address and the credentials, so that no role gets an
 * answer that was given to another login.
 *
 * An unknown subject, an incompatible schema and a schema that we cannot use would fail any value.
 * Their errors have codes that failure.c puts down to the environment, so that a stream waits for
 * the repair and sets no record aside.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/sha2.h"
#include "port/pg_bswap.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/prepared.h"
#include "format/registry_client.h"
#include "format/write/shape.h"
#include "format/write/subject.h"

#define LATEST_LIFETIME USECS_PER_MINUTE
#define CACHE_BYTES (32 * 1024 * 1024)
#define REASON_BYTES 2000

struct Subject
{
	uint8 client[PG_SHA256_DIGEST_LENGTH];
	char *name;
	WriteFormat format;
	char *derived;

	TimestampTz asked_at;  /* the start of the transaction that last asked */
	MemoryContext context; /* holds the schema; NULL until there is one */
	SubjectSchema schema;
};

static MemoryContext cache_context;
static List *subjects;

static void
prepare_cache(void)
{
	if (!cache_context)
		cache_context =
			AllocSetContextCreate(TopMemoryContext, "kafkastream subjects", ALLOCSET_SMALL_SIZES);
	if (MemoryContextMemAllocated(cache_context, true) < CACHE_BYTES)
		return;
	prepared_invalidate_all();
	subjects = NIL;
	MemoryContextReset(cache_context);
}

Subject *
subject_find(const FormatOptions *options, const char *name, WriteFormat format,
			 const char *derived)
{
	Subject wanted = {.format = format};
	MemoryContext caller;
	Subject *subject;
	ListCell *cell;

	registry_client_identify(options, wanted.client);
	foreach (cell, subjects)
	{
		subject = lfirst(cell);
		if (subject->format == format && strcmp(subject->name, name) == 0 &&
			memcmp(subject->client, wanted.client, sizeof(wanted.client)) == 0 &&
			(!derived || strcmp(subject->derived, derived) == 0))
			return subject;
	}

	prepare_cache();
	caller = MemoryContextSwitchTo(cache_context);
	wanted.name = pstrdup(name);
	wanted.derived = derived ? pstrdup(derived) : NULL;
	subject = memcpy(palloc(sizeof(Subject)), &wanted, sizeof(Subject));
	subjects = lappend(subjects, subject);
	MemoryContextSwitchTo(caller);
	return subject;
}

static Span
utf8_name(const Subject *subject)
{
	return shape_utf8(subject->name, (int) strlen(subject->name));
}

static char *
escaped_name(const Subject *subject)
{
	Span name = utf8_name(subject);
	StringInfoData escaped;

	initStringInfo(&escaped);
	registry_client_escape(&escaped, name.bytes, name.size);
	return escaped.data;
}

/* The registry's message, in ASCII so that any database can hold it. */
static char *
reason_in(const Value *body)
{
	const Value *message = value_member(body, "message");
	char *reason;

	if (!message || message->kind != VALUE_STRING)
		return "it gave no reason";
	reason = pnstrdup(message->bytes, Min(message->size, REASON_BYTES));
	for (char *at = reason; *at; at++)
	{
		if ((signed char) *at < ' ')
			*at = IS_HIGHBIT_SET(*at) ? '?' : ' ';
	}
	return reason;
}

static const Value *
register_schema(const Subject *subject, const FormatOptions *options)
{
	static const char *const kinds[] = {
		[WRITE_AVRO] = "AVRO", [WRITE_PROTOBUF] = "PROTOBUF", [WRITE_JSON] = "JSON"};
	StringInfoData json;
	RegistryAnswer answer;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"schemaType\":\"%s\",\"schema\":", kinds[subject->format]);
	exact_append_string(&json, span_of_string(subject->derived));
	appendStringInfoChar(&json, '}');
	answer = registry_client_request(&(RegistryRequest){
		options,
		psprintf("register a schema for subject \"%s\" in the schema registry", subject->name),
		psprintf("/subjects/%s/versions", escaped_name(subject)), json.data});

	if (answer.outcome == REGISTRY_INCOMPATIBLE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the derived schema is incompatible with subject \"%s\"", subject->name),
				errdetail("The schema registry says: %s", reason_in(answer.body)),
				errhint("Give the columns their earlier types, or write with the subject's latest "
						"schema by leaving the format out."));
	if (answer.outcome != REGISTRY_DONE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the schema registry refused the derived schema for subject \"%s\"",
					   subject->name),
				errdetail("The schema registry says: %s", reason_in(answer.body)));
	return answer.body;
}

/* Returns NULL if the answer is too large. */
static const Value *
fetch_latest(const Subject *subject, const FormatOptions *options)
{
	RegistryAnswer answer = registry_client_request(&(RegistryRequest){
		options, psprintf("fetch subject \"%s\" from the schema registry", subject->name),
		psprintf("/subjects/%s/versions/latest", escaped_name(subject))});

	if (answer.outcome == REGISTRY_UNKNOWN)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("subject \"%s\" does not exist in the schema registry", subject->name),
				errhint("Register a schema for it, or give a row and the format 'avro', 'protobuf' "
						"or 'json' to have one derived."));
	return answer.body;
}

static SchemaId
ask_for_id(const Subject *subject, const FormatOptions *options)
{
	const Value *answer =
		subject->derived ? register_schema(subject, options) : fetch_latest(subject, options);
	SchemaId id = {0};
	int64_t number;
	uint32 bytes;

	if (!value_to_integer(value_member(answer, "id"), &number) || number < 0 ||
		number > PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the schema registry gave no usable schema id for subject \"%s\"",
					   subject->name));
	bytes = pg_hton32((uint32) number);
	memcpy(id.bytes + 1, &bytes, sizeof(bytes));
	return id;
}

static void
compile(const Subject *subject, const FormatOptions *options, SubjectSchema *schema)
{
	List *parts = registry_fetch_parts(options, &schema->id, utf8_name(subject).bytes);
	const RegistryPart *last = llast(parts);

	if (value_equals(last->kind, "JSON"))
		schema->json = json_schema_compile(parts);
	else if (value_equals(last->kind, "PROTOBUF"))
		schema->protobuf = registry_compile_protobuf(&schema->id, parts);
	else
		schema->avro = registry_compile_avro(&schema->id, parts);
}

/* The code that we share with readers blames a bad schema on the record, so we change its errors.
 */
static void
load(const Subject *subject, const FormatOptions *options, SubjectSchema *schema)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		compile(subject, options, schema);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (geterrcode() != ERRCODE_KS_BAD_RECORD &&
			ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot write with the schema of subject \"%s\": %s", subject->name,
					   error->message),
				error->detail ? errdetail_internal("%s", error->detail) : 0);
	}
	PG_END_TRY();
}

/* Returns true if the subject now has another schema. */
static bool
ask(Subject *subject, const FormatOptions *options)
{
	SubjectSchema schema = {ask_for_id(subject, options)};
	bool is_new =
		!subject->context || memcmp(&schema.id, &subject->schema.id, sizeof(SchemaId)) != 0;

	if (is_new)
	{
		/* It goes with the caller's context if this fails. */
		MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
			CurrentMemoryContext, "kafkastream subject", ALLOCSET_SMALL_SIZES));

		load(subject, options, &schema);
		if (subject->context)
			MemoryContextDelete(subject->context);
		subject->context = MemoryContextSwitchTo(caller);
		subject->schema = schema;
		MemoryContextSetParent(subject->context, cache_context);
	}
	subject->asked_at = GetCurrentTransactionStartTimestamp();
	return is_new;
}

const SubjectSchema *
subject_schema(Subject *subject, const FormatOptions *options)
{
	int64 age = GetCurrentTransactionStartTimestamp() - subject->asked_at;

	if (!subject->context || (!subject->derived && (age < 0 || age >= LATEST_LIFETIME)))
		(void) ask(subject, options);
	return &subject->schema;
}

bool
subject_refresh(Subject *subject, const FormatOptions *options)
{
	return !subject->derived && subject->asked_at != GetCurrentTransactionStartTimestamp() &&
		   ask(subject, options);
}
