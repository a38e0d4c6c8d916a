/*
 * widen.c
 *		Whether a column is too narrow for a value or for a schema, and which type would do.
 *
 * A column only ever changes to a type that holds all of its old values:
 *
 *		smallint, integer, bigint			the next of these that is enough, or numeric
 *		numeric(p, s), timestamp(p), ...	the same type without its limit
 *		varchar(n)							text
 *		time								interval, for a MySQL TIME such as 25:00
 *		real; date							double precision; timestamp, if a schema says so
 *
 * The same goes for the elements of an array.
 *
 * A length or a precision goes only when a value exceeds it.  PostgreSQL would round such a value
 * without an error, so we convert it without the limit, and look at the result.  A domain never
 * changes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "datatype/timestamp.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "format/outline.h"
#include "format/placeholder.h"
#include "table/widen.h"

/* The highest value of an integer type, or 0 for any other type. */
static int64
highest_of(Oid type)
{
	if (type == INT2OID)
		return PG_INT16_MAX;
	if (type == INT4OID)
		return PG_INT32_MAX;
	return type == INT8OID ? PG_INT64_MAX : 0;
}

/* Whether the type has a length or a precision that we can remove. */
static bool
is_limited(Oid type, int32 typmod)
{
	if (type == TIMESTAMPOID || type == TIMESTAMPTZOID || type == TIMEOID)
		return typmod >= 0 && typmod < MAX_TIMESTAMP_PRECISION;
	return (type == NUMERICOID || type == VARCHAROID) && typmod >= 0;
}

ColumnLimit *
table_widen_limit(const FormatOptions *options, const Fields *fields, int column)
{
	const Converter *whole = fields->columns[column].converter;
	bool is_array = whole && whole->element && whole->declared_type == whole->type;
	const Converter *converter = is_array ? whole->element : whole;
	Oid type = converter ? converter->declared_type : InvalidOid;
	int64 highest = highest_of(type);
	ColumnLimit *limit;

	if (!converter || (highest == 0 && type != TIMEOID && !is_limited(type, converter->typmod)))
		return NULL;
	limit = palloc(sizeof(ColumnLimit));
	*limit = (ColumnLimit){
		column,	 is_array,
		type,	 converter->typmod,
		highest, convert_create(options, highest > 0 ? NUMERICOID : type, -1, converter->column)};
	return limit;
}

/* Whether the number has no more digits than that, before and after its point. */
static bool
fits_digits(Datum number, int whole_digits, int scale)
{
	Datum rounded = DirectFunctionCall2(numeric_round, number, Int32GetDatum(scale));
	Numeric bound = int64_div_fast_to_numeric(1, -whole_digits);

	return numeric_is_nan(DatumGetNumeric(number)) ||
		   (DatumGetBool(DirectFunctionCall2(numeric_eq, number, rounded)) &&
			DatumGetBool(DirectFunctionCall2(numeric_lt, DirectFunctionCall1(numeric_abs, number),
											 NumericGetDatum(bound))));
}

static bool
is_within(Datum number, int64 highest)
{
	return DatumGetBool(DirectFunctionCall2(numeric_le, number,
											NumericGetDatum(int64_to_numeric(highest)))) &&
		   DatumGetBool(DirectFunctionCall2(numeric_ge, number,
											NumericGetDatum(int64_to_numeric(-highest - 1))));
}

static Oid
widen_integer(const ColumnLimit *limit, Datum number)
{
	if (!is_within(number, PG_INT64_MAX) || !fits_digits(number, 19, 0))
		return NUMERICOID;
	if (is_within(number, limit->highest))
		return InvalidOid;
	return is_within(number, PG_INT32_MAX) ? INT4OID : INT8OID;
}

static bool
fits_typmod(const ColumnLimit *limit, Datum datum)
{
	int32 packed = limit->typmod - (int32) VARHDRSZ;
	int64 unit = 1;

	if (limit->type == VARCHAROID)
		return pg_mbstrlen_with_len(VARDATA_ANY(DatumGetPointer(datum)),
									(int) VARSIZE_ANY_EXHDR(DatumGetPointer(datum))) <= packed;
	if (limit->type == NUMERICOID)
	{
		/* The scale has 11 bits, and a sign. */
		int scale = ((packed & 0x7FF) ^ 0x400) - 0x400;

		return fits_digits(datum, (packed >> 16) - scale, scale);
	}
	for (int i = limit->typmod; i < MAX_TIMESTAMP_PRECISION; i++)
		unit *= 10;
	return TIMESTAMP_NOT_FINITE(DatumGetInt64(datum)) || DatumGetInt64(datum) % unit == 0;
}

/* Text that is no number must stay a bad record for an integer column, with the usual message. */
static bool
is_number(const Value *value)
{
	int64_t integer;

	if (value->kind == VALUE_CELL)
		return value->size > 0 && isdigit((unsigned char) value->bytes[value->size - 1]);
	return value_to_integer(value, &integer) || value->kind == VALUE_NUMBER ||
		   value->kind == VALUE_FLOAT || value->kind == VALUE_DOUBLE ||
		   value->logical == LOGICAL_DECIMAL || value->logical == LOGICAL_SCALED;
}

static Oid
widen_scalar(const ColumnLimit *limit, Source *source, const Value *value)
{
	bool isnull;
	Datum datum;

	if (limit->type == TIMEOID && outline_exceeds_day(value))
		return INTERVALOID;
	if (limit->highest > 0 ? !is_number(value) : !is_limited(limit->type, limit->typmod))
		return InvalidOid;
	datum = convert_value(limit->unlimited, source, value, &isnull);
	if (isnull)
		return InvalidOid;
	if (limit->highest > 0)
		return widen_integer(limit, datum);
	if (fits_typmod(limit, datum))
		return InvalidOid;
	return limit->type == VARCHAROID ? TEXTOID : limit->type;
}

/* The type that the widest element needs, in any number of dimensions. */
static Oid
widen_elements(const ColumnLimit *limit, Source *source, const Value *array)
{
	const Value *end = array + array->span;
	Oid widest = InvalidOid;

	for (const Value *at = array; at < end; at += at->kind == VALUE_ARRAY ? 1 : at->span)
	{
		CHECK_FOR_INTERRUPTS();
		if (at->kind != VALUE_ARRAY && !table_widen_surely_fits(limit, at))
			widest = outline_common_type(widest, widen_scalar(limit, source, at));
	}
	return widest;
}

Oid
table_widen_for(const ColumnLimit *limit, Source *source, const Value *value)
{
	Oid element;

	if (placeholder_matches(source->options, value))
		return InvalidOid;
	if (!limit->is_array)
		return widen_scalar(limit, source, value);
	element = value->kind == VALUE_ARRAY ? widen_elements(limit, source, value) : InvalidOid;
	return OidIsValid(element) ? get_array_type(element) : InvalidOid;
}

Oid
table_widen_to(Oid type, Oid declared)
{
	Oid element = get_element_type(type);
	Oid common;

	if (OidIsValid(element))
	{
		element = table_widen_to(element, get_element_type(declared));
		return OidIsValid(element) ? get_array_type(element) : InvalidOid;
	}
	if ((type == FLOAT4OID && declared == FLOAT8OID) ||
		(type == DATEOID && declared == TIMESTAMPOID))
		return declared;
	common = highest_of(type) > 0 || type == TIMEOID ? outline_common_type(type, declared) : type;
	return common != type && common != JSONBOID ? common : InvalidOid;
}
