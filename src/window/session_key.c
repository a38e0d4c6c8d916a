/*
 * session_key.c
 *		The bytes that stand for a row's values in the columns of `session_by`.
 *
 * Two rows must get the same bytes exactly if GROUP BY would put them together, also after a dump
 * and a restore.  A type's hash function does not do: it has collisions, and that of an enum
 * depends on OIDs.  So we use the values themselves, and take only types whose equal values look
 * the same.  B-trees have a support function that tells, since they need it for deduplication.
 * numeric fails that test only because 1.0 equals 1.00, so we trim its scale.  char(n) ignores
 * trailing spaces, so we trim those, and what is left compares as text does.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "window/pack.h"
#include "window/session_key.h"

/* A longer key is replaced by its SHA-256, so that every chunk has room for it. */
#define LONGEST_KEY 64

#define MARK_VALUES 'v'
#define MARK_DIGEST 'd'

typedef struct KeyPart
{
	int column;
	Oid type;
	FmgrInfo output;
} KeyPart;

struct SessionKey
{
	int count;
	KeyPart *parts;
	StringInfoData bytes;
};

static bool
equal_values_look_the_same(Oid type, Oid collation)
{
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
	Oid function = get_opfamily_proc(entry->btree_opf, entry->btree_opintype, entry->btree_opintype,
									 BTEQUALIMAGE_PROC);

	return OidIsValid(function) &&
		   DatumGetBool(
			   OidFunctionCall1Coll(function, collation, ObjectIdGetDatum(entry->btree_opintype)));
}

static void
describe_part(KeyPart *part, const Stream *stream, TupleDesc columns, const char *name)
{
	Form_pg_attribute column;
	Oid output;
	bool is_varlena;

	part->column = SPI_fnumber(columns, name) - 1;
	if (part->column < 0)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("\"session_by\" names \"%s\", which is no column of %s", name, stream->row_type),
			errhint("Write the column's exact name, as in session_by => '{user_id}'."));

	column = TupleDescAttr(columns, part->column);
	part->type = getBaseType(column->atttypid);
	if (part->type != NUMERICOID &&
		!equal_values_look_the_same(part->type == BPCHAROID ? TEXTOID : part->type,
									column->attcollation))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"session_by\" cannot use column \"%s\" of type %s", name,
					   format_type_be(column->atttypid)),
				errdetail("Its type or its collation can make different values equal."),
				errhint("Use a column of a type such as text, bigint, numeric or uuid."));
	getTypeOutputInfo(part->type, &output, &is_varlena);
	fmgr_info(output, &part->output);
}

SessionKey *
session_key_create(const Stream *stream, TupleDesc columns)
{
	SessionKey *key = palloc(sizeof(SessionKey));

	key->count = list_length(stream->session_by);
	key->parts = palloc(key->count * sizeof(KeyPart));
	for (int i = 0; i < key->count; i++)
		describe_part(&key->parts[i], stream, columns, strVal(list_nth(stream->session_by, i)));
	initStringInfo(&key->bytes);
	return key;
}

/* A null has the size -1. */
static void
append_counted(StringInfo bytes, const char *start, int size)
{
	pq_sendint32(bytes, size);
	if (size > 0)
		pq_sendbytes(bytes, start, size);
}

static void
append_part(StringInfo bytes, KeyPart *part, Datum value)
{
	const char *form;

	switch (part->type)
	{
		case INT4OID:
			pq_sendint32(bytes, sizeof(int32));
			pq_sendint32(bytes, DatumGetInt32(value));
			return;
		case INT8OID:
		case TIMESTAMPTZOID:
			pq_sendint32(bytes, sizeof(int64));
			pq_sendint64(bytes, DatumGetInt64(value));
			return;
		case BYTEAOID:
			append_counted(bytes, VARDATA_ANY(DatumGetByteaPP(value)),
						   (int) VARSIZE_ANY_EXHDR(DatumGetByteaPP(value)));
			return;
		case NUMERICOID:
			value = DirectFunctionCall1(numeric_trim_scale, value);
			break;
		case BPCHAROID:
			value = DirectFunctionCall1(rtrim1, value);
			break;
		default:
			break;
	}
	form = pack_text_form(&part->output, value);
	append_counted(bytes, form, (int) strlen(form));
}

static void
begin_key(StringInfo bytes, char mark)
{
	resetStringInfo(bytes);
	appendStringInfoSpaces(bytes, VARHDRSZ);
	appendStringInfoCharMacro(bytes, mark);
}

static const bytea *
end_key(StringInfo bytes)
{
	SET_VARSIZE(bytes->data, bytes->len);
	return (const bytea *) bytes->data;
}

const bytea *
session_key_of(SessionKey *key, const Datum *values, const bool *nulls)
{
	StringInfo bytes = &key->bytes;

	begin_key(bytes, MARK_VALUES);
	for (KeyPart *part = key->parts; part < key->parts + key->count; part++)
	{
		if (nulls[part->column])
			append_counted(bytes, NULL, -1);
		else
			append_part(bytes, part, values[part->column]);
	}
	if (bytes->len > LONGEST_KEY)
	{
		const bytea *digest =
			DatumGetByteaPP(DirectFunctionCall1(sha256_bytea, PointerGetDatum(end_key(bytes))));

		begin_key(bytes, MARK_DIGEST);
		pq_sendbytes(bytes, VARDATA_ANY(digest), (int) VARSIZE_ANY_EXHDR(digest));
	}
	return end_key(bytes);
}
