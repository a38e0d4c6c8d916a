/*
 * window_rows.c
 *		The rows of an open window, in the form that they have in the changelog.
 *
 * A pack (window/pack.c) holds values as they are in memory.  It cannot go to Kafka like that: the
 * next server may have another byte order, and would have to trust every length inside a value.  So
 * we write each value in a form that PostgreSQL checks as it reads it:
 *
 *		how many columns there are, as a number
 *		for each column, the OID of its built-in type as a number, and its name
 *		then, for each column of each row, either 'n' for NULL, or 'v' and the value
 *
 * A value of at most 8 bytes, such as an integer or a timestamp, is in the type's binary format,
 * which is its bytes in network order.  Any other value is its text.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "libpq/pqformat.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "group/changelog.h"
#include "group/window_rows.h"
#include "window/pack.h"

#define MARK_NULL 'n'
#define MARK_VALUE 'v'

/* How to read the values of one column. */
typedef struct Input
{
	FmgrInfo function;
	Oid parameter;
} Input;

static bool
is_binary(Form_pg_attribute column)
{
	return column->attlen > 0 && column->attlen <= (int) sizeof(int64) && column->attbyval;
}

static void
write_binary(StringInfo bytes, Datum value, int size)
{
	uint64 in_order = pg_hton64((uint64) value);

	pq_sendbytes(bytes, (const char *) (&in_order + 1) - size, size);
}

static void
write_row(StringInfo bytes, TupleTableSlot *row, FmgrInfo *outputs)
{
	slot_getallattrs(row);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(row->tts_tupleDescriptor, i);

		appendStringInfoCharMacro(bytes, row->tts_isnull[i] ? MARK_NULL : MARK_VALUE);
		if (row->tts_isnull[i])
			continue;
		if (is_binary(column))
			write_binary(bytes, row->tts_values[i], column->attlen);
		else
		{
			const char *form = pack_text_form(&outputs[i], row->tts_values[i]);

			pq_sendbytes(bytes, form, (int) strlen(form) + 1);
		}
	}
}

void
window_rows_write(StringInfo bytes, TupleDesc columns, const bytea *pack)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream chunk", ALLOCSET_DEFAULT_SIZES));
	Tuplestorestate *rows = tuplestore_begin_heap(false, false, PG_INT32_MAX);
	TupleTableSlot *row = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	FmgrInfo *outputs = palloc(columns->natts * sizeof(FmgrInfo));

	pq_sendint64(bytes, columns->natts);
	for (int i = 0; i < columns->natts; i++)
	{
		Oid type = TupleDescAttr(columns, i)->atttypid;
		Oid function;
		bool is_varlena;

		pq_sendint64(bytes, type);
		changelog_write_string(bytes, NameStr(TupleDescAttr(columns, i)->attname));
		getTypeOutputInfo(type, &function, &is_varlena);
		fmgr_info(function, &outputs[i]);
	}

	pack_unpack(pack_create_unpacker(columns), pack, rows);
	while (tuplestore_gettupleslot(rows, true, false, row))
		write_row(bytes, row, outputs);
	ExecDropSingleTupleTableSlot(row);
	tuplestore_end(rows);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Stored rows are read by position, so with other columns we would get wrong results. */
static void
check_name(TupleDesc here, int position, const char *name)
{
	const char *expected = NameStr(TupleDescAttr(here, position)->attname);

	if (strcmp(name, expected) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the changelog has open windows whose column %d is \"%s\", and that of "
					   "\"records\" is \"%s\" here",
					   position + 1, name, expected),
				errhint("Drop the stream on this server, and create it with the same \"row_type\" "
						"and \"pre_aggregate\" as on the others."));
}

static TupleDesc
read_columns(StringInfo bytes, TupleDesc here)
{
	int64 count = changelog_read_number(bytes);
	int most = here ? here->natts : MaxHeapAttributeNumber;
	TupleDesc columns;

	if (count < 0)
		changelog_refuse();
	if (count > most)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("the changelog has open windows with %lld columns, and \"records\" has %d "
					   "here",
					   (long long) count, most),
				errhint("Add the columns to \"row_type\" on this server, and call alter_stream() "
						"with \"query\"."));

	columns = CreateTemplateTupleDesc((int) count);
	for (int i = 0; i < count; i++)
	{
		int64 type = changelog_read_number(bytes);
		const char *name = changelog_read_string(bytes);

		if (here)
			check_name(here, i, name);
		if (type <= 0 || type >= FirstGenbkiObjectId || get_typtype((Oid) type) != TYPTYPE_BASE)
			changelog_refuse();
		TupleDescInitEntry(columns, (AttrNumber) (i + 1), name, (Oid) type, -1, 0);
	}
	return columns;
}

static Input *
find_inputs(TupleDesc columns)
{
	Input *inputs = palloc(columns->natts * sizeof(Input));

	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		Oid function;

		if (is_binary(column))
			getTypeBinaryInputInfo(column->atttypid, &function, &inputs[i].parameter);
		else
			getTypeInputInfo(column->atttypid, &function, &inputs[i].parameter);
		fmgr_info(function, &inputs[i].function);
	}
	return inputs;
}

static Datum
read_value(StringInfo bytes, Form_pg_attribute column, Input *input)
{
	StringInfoData binary = {.len = column->attlen};

	if (!is_binary(column))
		return InputFunctionCall(&input->function, unconstify(char *, changelog_read_string(bytes)),
								 input->parameter, -1);
	binary.data = unconstify(char *, changelog_read_bytes(bytes, binary.len));
	return ReceiveFunctionCall(&input->function, &binary, input->parameter, -1);
}

bytea *
window_rows_read(StringInfo bytes, int count, TupleDesc here)
{
	TupleDesc columns = read_columns(bytes, here);
	Input *inputs = find_inputs(columns);
	Packer *packer = pack_create(columns);
	Datum *values = palloc0(columns->natts * sizeof(Datum));
	bool *nulls = palloc(columns->natts * sizeof(bool));
	StringInfoData rows;

	/* A chunk fits in a page, unless it is one row. */
	if (count < 1 || count > BLCKSZ)
		changelog_refuse();
	initStringInfo(&rows);
	for (int row = 0; row < count; row++)
	{
		for (int i = 0; i < columns->natts; i++)
		{
			nulls[i] = *changelog_read_bytes(bytes, 1) == MARK_NULL;
			if (!nulls[i])
				values[i] = read_value(bytes, TupleDescAttr(columns, i), &inputs[i]);
		}
		pack_row(packer, &rows, values, nulls);
	}
	if (bytes->cursor < bytes->len)
		changelog_refuse();
	return pack_take(packer, &rows, PG_INT32_MAX, &count);
}
