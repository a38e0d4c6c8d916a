/*
 * pack.c
 *		The form in which a window's rows are stored, many to a value.
 *
 * A table row for each record would have to be inserted, indexed, deleted and vacuumed, all within
 * a minute.  So we pack the rows that belong to the same windows into one bytea:
 *
 *		2 bytes		PACK_VERSION
 *		2 bytes		the number of columns
 *		4 bytes		for each column, a StoredColumn
 *		for each row, its size in 4 bytes, and then a heap tuple from its field t_infomask2 on
 *
 * A pack must survive a dump, and a restore into a later PostgreSQL.  A heap tuple does, as
 * pg_upgrade relies on, unless its values hold OIDs.  So only the common built-in types are stored
 * as they are.  Any other type, such as an enum, is stored as its text.  All text is in UTF-8.
 * Numbers are in the machine's byte order, and a machine with the other order refuses the version.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/compat.h"
#include "window/pack.h"

#define PACK_VERSION 1

/* The part of a heap tuple's header that is about transactions, and that we leave out. */
#define SKIPPED_BYTES offsetof(HeapTupleHeaderData, t_infomask2)

/* Rows are read by position.  The name shows whether a position still means the same column. */
typedef struct StoredColumn
{
	uint16 type;	  /* the OID of the built-in type in which it is stored */
	uint16 name_hash; /* of the name in UTF-8 */
} StoredColumn;

struct Packer
{
	TupleDesc stored;
	FmgrInfo **outputs; /* for each column; NULL if it is stored as it is */
	Datum *values;
	StringInfoData header;
};

struct Unpacker
{
	TupleDesc columns;
	MemoryContext context;
	MemoryContext row_context;
	StringInfoData tuple; /* aligned room for one */

	/* These describe the last pack.  The next one nearly always has the same header. */
	StringInfoData header;
	TupleDesc stored;
	bool *converts; /* for each stored column; NULL if none does */
};

/* Whether values of a type that is not a domain are stored as they are, in this database. */
static bool
is_stored_as_is(Oid type)
{
	Oid element = get_element_type(type);

	/* Its text depends on lc_monetary. */
	if (type == MONEYOID)
		return true;
	switch (OidIsValid(element) ? element : type)
	{
		case BOOLOID:
		case BYTEAOID:
		case CIDROID:
		case DATEOID:
		case FLOAT4OID:
		case FLOAT8OID:
		case INETOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case INTERVALOID:
		case NUMERICOID:
		case POINTOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case UUIDOID:
			return true;
		case BPCHAROID:
		case JSONBOID:
		case JSONOID:
		case TEXTOID:
		case VARCHAROID:
			return GetDatabaseEncoding() == PG_UTF8 || GetDatabaseEncoding() == PG_SQL_ASCII;
		default:
			return false;
	}
}

static void
set_for_now(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}

char *
pack_text_form(FmgrInfo *output, Datum value)
{
	int level = 0;
	char *form;

	if (DateStyle != USE_ISO_DATES || IntervalStyle != INTSTYLE_POSTGRES || extra_float_digits < 1)
	{
		level = NewGUCNestLevel();
		set_for_now("datestyle", "ISO");
		set_for_now("intervalstyle", "postgres");
		set_for_now("extra_float_digits", "1");
	}
	form = OutputFunctionCall(output, value);
	if (level > 0)
		AtEOXact_GUC(true, level);
	return pg_server_to_any(form, (int) strlen(form), PG_UTF8);
}

static uint16
hash_name(TupleDesc columns, int position)
{
	const char *name = NameStr(TupleDescAttr(columns, position)->attname);

	name = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
	return (uint16) hash_bytes((const unsigned char *) name, (int) strlen(name));
}

Packer *
pack_create(TupleDesc columns)
{
	Packer *packer = palloc(sizeof(Packer));
	uint16 start[] = {PACK_VERSION, columns->natts};

	packer->stored = CreateTemplateTupleDesc(columns->natts);
	packer->outputs = palloc0(columns->natts * sizeof(FmgrInfo *));
	packer->values = palloc(columns->natts * sizeof(Datum));
	initStringInfo(&packer->header);
	appendBinaryStringInfo(&packer->header, (char *) start, sizeof(start));
	for (int i = 0; i < columns->natts; i++)
	{
		Oid type = getBaseType(TupleDescAttr(columns, i)->atttypid);
		StoredColumn column;

		if (!is_stored_as_is(type))
		{
			Oid function;
			bool is_varlena;

			getTypeOutputInfo(type, &function, &is_varlena);
			packer->outputs[i] = palloc(sizeof(FmgrInfo));
			fmgr_info(function, packer->outputs[i]);
			type = TEXTOID;
		}
		TupleDescInitEntry(packer->stored, (AttrNumber) (i + 1),
						   NameStr(TupleDescAttr(columns, i)->attname), type, -1, 0);
		column = (StoredColumn){(uint16) type, hash_name(columns, i)};
		appendBinaryStringInfo(&packer->header, (char *) &column, sizeof(column));
	}
	return packer;
}

TupleDesc
pack_columns(const Packer *packer)
{
	return packer->stored;
}

void
pack_row(Packer *packer, StringInfo rows, const Datum *values, const bool *nulls)
{
	HeapTuple tuple;
	uint32 size;

	for (int i = 0; i < packer->stored->natts; i++)
	{
		Datum value = values[i];

		if (!nulls[i] && packer->outputs[i])
			value = CStringGetTextDatum(pack_text_form(packer->outputs[i], value));
		else if (!nulls[i] && TupleDescAttr(packer->stored, i)->attlen == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
		packer->values[i] = value;
	}
	tuple = heap_form_tuple(packer->stored, packer->values, unconstify(bool *, nulls));
	size = tuple->t_len - SKIPPED_BYTES;

	enlargeStringInfo(rows, (int) (sizeof(size) + size));
	memcpy(rows->data + rows->len, &size, sizeof(size));
	memcpy(rows->data + rows->len + sizeof(size), (char *) tuple->t_data + SKIPPED_BYTES, size);
	rows->len += (int) (sizeof(size) + size);
}

bytea *
pack_take(const Packer *packer, StringInfo rows, int most, int *count)
{
	const char *start = rows->data + rows->cursor;
	size_t taken = 0;
	bytea *pack;

	for (*count = 0; rows->cursor + taken < (size_t) rows->len; (*count)++)
	{
		uint32 size;

		memcpy(&size, start + taken, sizeof(size));
		if (*count > 0 && packer->header.len + taken + sizeof(size) + size > (size_t) most)
			break;
		taken += sizeof(size) + size;
	}
	rows->cursor += (int) taken;

	pack = palloc(VARHDRSZ + packer->header.len + taken);
	SET_VARSIZE(pack, VARHDRSZ + packer->header.len + taken);
	memcpy(VARDATA(pack), packer->header.data, packer->header.len);
	memcpy(VARDATA(pack) + packer->header.len, start, taken);
	return pack;
}

Unpacker *
pack_create_unpacker(TupleDesc columns)
{
	Unpacker *unpacker = palloc0(sizeof(Unpacker));

	unpacker->columns = CreateTupleDescCopy(columns);
	unpacker->context = CurrentMemoryContext;
	unpacker->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream unpack", ALLOCSET_SMALL_SIZES);
	initStringInfo(&unpacker->tuple);
	initStringInfo(&unpacker->header);
	return unpacker;
}

static _Noreturn void
refuse_pack(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("the stored rows of an open window cannot be read"),
			errdetail("They are damaged, or were stored on a machine with another byte order."),
			errhint("To compute the windows again, use seek_stream() with 'earliest'."));
}

static _Noreturn void
refuse_columns(int position)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("column %d of \"records\" is not the one that the open windows have stored",
			   position + 1),
		errhint("Give \"row_type\" and \"pre_aggregate\" the columns that they had, in the same "
				"order, or create a new window."));
}

/* Gets ready for packs that start with the header at `bytes`. */
static void
read_header(Unpacker *unpacker, const char *bytes, size_t available)
{
	MemoryContext caller = MemoryContextSwitchTo(unpacker->context);
	uint16 start[2] = {0};

	memcpy(start, bytes, Min(available, sizeof(start)));
	if (start[0] != PACK_VERSION || available < sizeof(start) + start[1] * sizeof(StoredColumn))
		refuse_pack();
	if (start[1] > unpacker->columns->natts)
		refuse_columns(unpacker->columns->natts);

	resetStringInfo(&unpacker->header);
	unpacker->stored = CreateTemplateTupleDesc(start[1]);
	unpacker->converts = NULL;
	for (int i = 0; i < start[1]; i++)
	{
		Oid wanted = getBaseType(TupleDescAttr(unpacker->columns, i)->atttypid);
		StoredColumn column;

		memcpy(&column, bytes + sizeof(start) + i * sizeof(column), sizeof(column));
		if (column.name_hash != hash_name(unpacker->columns, i))
			refuse_columns(i);
		TupleDescInitEntry(unpacker->stored, (AttrNumber) (i + 1), NULL, column.type, -1, 0);
		if (column.type == wanted && is_stored_as_is(wanted))
			continue;
		if (!unpacker->converts)
			unpacker->converts = palloc0(start[1]);
		unpacker->converts[i] = true;
	}
	appendBinaryStringInfo(&unpacker->header, bytes,
						   (int) (sizeof(start) + start[1] * sizeof(StoredColumn)));
	MemoryContextSwitchTo(caller);
}

static Datum
convert_through_text(Datum value, Oid from, Oid to)
{
	Oid function;
	Oid parameter;
	bool is_varlena;
	char *form;

	getTypeOutputInfo(from, &function, &is_varlena);
	form = OidOutputFunctionCall(function, value);
	getTypeInputInfo(getBaseType(to), &function, &parameter);
	return OidInputFunctionCall(function, pg_any_to_server(form, (int) strlen(form), PG_UTF8),
								parameter, -1);
}

/* Columns that were added after the row was stored are null. */
static void
put_converted(Unpacker *unpacker, HeapTuple tuple, Tuplestorestate *store)
{
	MemoryContext caller = MemoryContextSwitchTo(unpacker->row_context);
	int count = unpacker->columns->natts;
	Datum *values = palloc0(count * sizeof(Datum));
	bool *nulls = memset(palloc(count), true, count);

	heap_deform_tuple(tuple, unpacker->stored, values, nulls);
	for (int i = 0; i < unpacker->stored->natts; i++)
	{
		if (!nulls[i] && unpacker->converts[i])
			values[i] =
				convert_through_text(values[i], TupleDescAttr(unpacker->stored, i)->atttypid,
									 TupleDescAttr(unpacker->columns, i)->atttypid);
	}
	tuplestore_putvalues(store, unpacker->columns, values, nulls);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(unpacker->row_context);
}

void
pack_unpack(Unpacker *unpacker, const bytea *pack, Tuplestorestate *store)
{
	const char *cursor = VARDATA_ANY(pack);
	const char *end = cursor + VARSIZE_ANY_EXHDR(pack);
	StringInfo header = &unpacker->header;

	if (header->len == 0 || end - cursor < header->len ||
		memcmp(cursor, header->data, header->len) != 0)
		read_header(unpacker, cursor, end - cursor);

	CHECK_FOR_INTERRUPTS();
	for (cursor += header->len; cursor < end;)
	{
		HeapTupleData tuple = {0};
		uint32 size;

		if (end - cursor < (ptrdiff_t) sizeof(size))
			refuse_pack();
		memcpy(&size, cursor, sizeof(size));
		cursor += sizeof(size);
		if (end - cursor < size || SKIPPED_BYTES + size < SizeofHeapTupleHeader)
			refuse_pack();

		tuple.t_len = SKIPPED_BYTES + size;
		if (tuple.t_len >= (uint32) unpacker->tuple.maxlen)
			enlargeStringInfo(&unpacker->tuple, (int) tuple.t_len);
		tuple.t_data = (HeapTupleHeader) unpacker->tuple.data;
		memcpy(unpacker->tuple.data + SKIPPED_BYTES, cursor, size);
		cursor += size;

		if (unpacker->converts)
			put_converted(unpacker, &tuple, store);
		else
			tuplestore_puttuple(store, &tuple);
	}
}
