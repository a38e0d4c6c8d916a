/*
 * array_writer.c
 *		Builds an array of composites or other varlenas, and copies each element only once.
 *
 * PostgreSQL's own builders keep every element, and copy them all at the end.  We append each
 * element straight to the array's data, and write the header last.  Only an array with a null has a
 * bitmap in its header, so only then must the data be moved to make room.
 */
#include "postgres.h"

#include "access/tupmacs.h"
#include "lib/stringinfo.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "worker/array_writer.h"

/* We guess the array's size from its first element, but allocate at most this much on a guess. */
#define LARGEST_GUESS ((size_t) 8 * 1024 * 1024)

#define PLAIN_HEADER ((int) ARR_OVERHEAD_NONULLS(1))

struct ArrayWriter
{
	StringInfoData buffer; /* room for a header without a null bitmap, and then the elements */
	bits8 *bitmap;		   /* a set bit for each element that is not null */
	Oid element;
	char alignment;
	int count;
	int added;
	bool has_nulls;
};

ArrayWriter *
array_writer_begin(Oid element, int count)
{
	ArrayWriter *writer = palloc(sizeof(ArrayWriter));
	int16 length;
	bool by_value;

	*writer = (ArrayWriter){.bitmap = palloc0((count + 7) / 8), .element = element, .count = count};
	get_typlenbyvalalign(element, &length, &by_value, &writer->alignment);
	if (length != -1)
		elog(ERROR, "type %u is not a varlena", element);
	initStringInfo(&writer->buffer);
	writer->buffer.len = PLAIN_HEADER;
	return writer;
}

void
array_writer_add(ArrayWriter *writer, Datum value, bool isnull)
{
	StringInfo buffer = &writer->buffer;
	int place = writer->added++;
	const struct varlena *flat;
	size_t padded;

	writer->has_nulls |= isnull;
	if (isnull)
		return;
	flat = PG_DETOAST_DATUM(value);
	padded = att_align_nominal(VARSIZE(flat), writer->alignment);
	if (place == 0)
		enlargeStringInfo(buffer, (int) Min(padded * writer->count, LARGEST_GUESS));
	enlargeStringInfo(buffer, (int) padded);
	memcpy(buffer->data + buffer->len, flat, VARSIZE(flat));
	memset(buffer->data + buffer->len + VARSIZE(flat), 0, padded - VARSIZE(flat));
	buffer->len += (int) padded;
	writer->bitmap[place / 8] |= 1 << place % 8;
}

Datum
array_writer_end(ArrayWriter *writer)
{
	StringInfo buffer = &writer->buffer;
	int header = writer->has_nulls ? (int) ARR_OVERHEAD_WITHNULLS(1, writer->count) : PLAIN_HEADER;
	ArrayType *array;

	enlargeStringInfo(buffer, header - PLAIN_HEADER);
	if (writer->has_nulls)
		memmove(buffer->data + header, buffer->data + PLAIN_HEADER, buffer->len - PLAIN_HEADER);
	array = memset(buffer->data, 0, header);
	SET_VARSIZE(array, buffer->len + header - PLAIN_HEADER);
	array->ndim = 1;
	array->elemtype = writer->element;
	if (writer->has_nulls)
	{
		array->dataoffset = header;
		memcpy(ARR_LBOUND(array) + 1, writer->bitmap, (writer->count + 7) / 8);
	}
	ARR_DIMS(array)[0] = writer->count;
	ARR_LBOUND(array)[0] = 1;
	return PointerGetDatum(array);
}
