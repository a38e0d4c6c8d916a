/*
 * number.c
 *		Values to the numeric types.
 *
 * A number arrives as JSON digits, as text with a locale's separators, as a binary integer or
 * float, or as a binary decimal.  number_text() brings all of these to the text that PostgreSQL
 * reads. Plain digits then skip the input function, which costs more than parsing the record does.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/numeric.h"

#include "format/convert/exponent.h"
#include "format/convert/number.h"
#include "format/convert/render.h"

/* numeric's short form on disk, which pg_upgrade keeps from ever changing. */
#define SHORT_FORM 0x8000
#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE_SHIFT 7
#define SHORT_MAX_SCALE 63
#define SHORT_WEIGHT_MASK 0x007F

#define PACKED_TEXT_BYTES 60

/* Converting from binary takes quadratic time.  This is some 2,400 digits. */
#define DECIMAL_MAX_BYTES 1024

static int
count_digits(const char *at, const char *end)
{
	const char *first = at;

	while (at < end && *at >= '0' && *at <= '9')
		at++;
	return (int) (at - first);
}

typedef struct Digits
{
	bool negative;
	const char *whole; /* without leading zeros */
	int whole_size;
	const char *fraction;
	int fraction_size;
} Digits;

/* Splits text such as -12.50.  Returns false for any other form, such as one with an exponent. */
static inline bool
split_digits(Span text, Digits *digits)
{
	const char *end = text.bytes + text.size;

	digits->negative = text.size > 0 && text.bytes[0] == '-';
	digits->whole = text.bytes + digits->negative;
	digits->whole_size = count_digits(digits->whole, end);
	if (digits->whole_size == 0)
		return false;
	digits->fraction = digits->whole + digits->whole_size;
	if (digits->fraction < end && *digits->fraction == '.')
		digits->fraction++;
	digits->fraction_size = count_digits(digits->fraction, end);
	for (; digits->whole_size > 0 && *digits->whole == '0'; digits->whole_size--)
		digits->whole++;
	return digits->fraction + digits->fraction_size == end;
}

bool
number_pack(Span text, int32 typmod, void *result)
{
	uint16 *header = (uint16 *) VARDATA(result);
	uint16 *groups = header + 1;
	char padded[PACKED_TEXT_BYTES + 8];
	Digits digits;
	int scale;
	int lead;
	int size;
	int weight;
	int count = 0;

	if (text.size > PACKED_TEXT_BYTES || !split_digits(text, &digits))
		return false;
	scale = digits.fraction_size;
	if (typmod >= (int32) VARHDRSZ)
	{
		int precision = (typmod - VARHDRSZ) >> 16;

		/* A negative scale reads here as a large one. */
		scale = (typmod - VARHDRSZ) & 0xFFFF;
		if (scale > SHORT_MAX_SCALE || digits.fraction_size > scale ||
			digits.whole_size > precision - scale)
			return false;
	}

	/* The digits go in groups of four, counted from the point. */
	lead = -digits.whole_size & 3;
	size = lead + digits.whole_size + digits.fraction_size;
	weight = (lead + digits.whole_size) / 4 - 1;
	memset(padded, '0', sizeof(padded));
	memcpy(padded + lead, digits.whole, digits.whole_size);
	memcpy(padded + lead + digits.whole_size, digits.fraction, digits.fraction_size);
	for (const char *at = padded; at < padded + size; at += 4)
	{
		groups[count] = (uint16) (at[0] * 1000 + at[1] * 100 + at[2] * 10 + at[3] - '0' * 1111);
		if (count > 0 || groups[0] != 0)
			count++;
		else
			weight--;
	}
	while (count > 0 && groups[count - 1] == 0)
		count--;

	*header = (uint16) (SHORT_FORM | scale << SHORT_SCALE_SHIFT);
	if (count > 0)
		*header |= (digits.negative ? SHORT_NEGATIVE : 0) | (weight & SHORT_WEIGHT_MASK);
	SET_VARSIZE(result, VARHDRSZ + (1 + count) * sizeof(uint16));
	return true;
}

Datum
number_parse(Source *source, Span text, int32 typmod)
{
	void *packed = palloc(NUMBER_PACKED_BYTES);
	Datum result;

	if (number_pack(text, typmod, packed))
		return PointerGetDatum(packed);
	result = DirectFunctionCall3(numeric_in, CStringGetDatum(pnstrdup(text.bytes, text.size)),
								 ObjectIdGetDatum(InvalidOid), Int32GetDatum(typmod));
	exponent_count(source, text);
	return result;
}

/* Writes the magnitude of a two's complement number, and returns how many digits it has. */
static int
write_magnitude(const uint8 *bytes, int size, bool negative, char *digits)
{
	uint32 limbs[DECIMAL_MAX_BYTES / 3 + 1]; /* base 10^9, least first */
	int count = 1;
	int written;

	limbs[0] = 0;
	for (int i = 0; i < size; i++)
	{
		uint64 carry = negative ? (uint8) ~bytes[i] + (i == size - 1) : bytes[i];

		for (int limb = 0; limb < count; limb++)
		{
			carry += (uint64) limbs[limb] * 256;
			limbs[limb] = (uint32) (carry % 1000000000);
			carry /= 1000000000;
		}
		if (carry)
			limbs[count++] = (uint32) carry;
	}
	written = pg_ultoa_n(limbs[--count], digits);
	for (; count > 0; written += 9)
		pg_ultostr_zeropad(digits + written, limbs[--count], 9);
	return written;
}

/* Debezium sends a numeric that has no fixed scale as {"scale": 2, "value": BYTES}. */
static Value
unwrap_scaled(const Value *object)
{
	const Value *bytes = value_member(object, "value");
	Value decimal = {0};

	if (bytes && bytes->kind == VALUE_STRING)
		convert_base64(bytes, &decimal);
	else if (bytes)
		decimal = *bytes;
	if (decimal.kind != VALUE_BYTES ||
		!value_to_scale(value_member(object, "scale"), &decimal.scale))
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("an object is a number only if it has a \"scale\" and a base64 \"value\""));
	return decimal;
}

Span
number_render_decimal(const Value *value)
{
	Value decimal = value->kind == VALUE_OBJECT ? unwrap_scaled(value) : *value;
	int scale = decimal.scale;
	char digits[DECIMAL_MAX_BYTES * 3];
	bool negative;
	int count;
	int whole;
	char *text;
	char *at;

	if (decimal.size == 0 || decimal.size > DECIMAL_MAX_BYTES)
		ereport(
			ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
			errmsg("a binary decimal has %u bytes, not 1 to %d", decimal.size, DECIMAL_MAX_BYTES));
	negative = IS_HIGHBIT_SET(decimal.bytes[0]);
	count = write_magnitude((const uint8 *) decimal.bytes, (int) decimal.size, negative, digits);

	/* Written out, the zeros of an extreme scale would turn a few bytes into thousands. */
	if (abs(scale) > count + PACKED_TEXT_BYTES)
	{
		text = psprintf("%s%.*se%d", negative ? "-" : "", count, digits, -scale);
		return (Span){text, (int) strlen(text)};
	}

	at = text = palloc(count + abs(scale) + 3);
	if (negative)
		*at++ = '-';
	whole = digits[0] == '0' ? 1 - Max(scale, 0) : count - scale;
	for (int i = Min(whole - 1, 0); i < Max(whole, count); i++)
	{
		if (i == whole)
			*at++ = '.';
		*at++ = i >= 0 && i < count ? digits[i] : '0';
	}
	return (Span){text, (int) (at - text)};
}

/*
 * The size of the thousands separator at `at`, or 0.  A separator of " " also matches the two
 * no-break spaces that spreadsheets write.
 */
static int
separator_size(const char *separator, const char *at, const char *end)
{
	const char *forms[] = {separator, "\xC2\xA0", "\xE2\x80\xAF"};

	for (int i = 0; separator && i < (strcmp(separator, " ") == 0 ? 3 : 1); i++)
	{
		int size = (int) strlen(forms[i]);

		if (end - at > size && memcmp(at, forms[i], size) == 0)
			return size;
	}
	return 0;
}

/* Text with the stream's separators, in the form that PostgreSQL reads. */
static Span
without_separators(Converter *converter, Source *source, const Value *value)
{
	const FormatOptions *options = source->options;
	Span text = convert_trim(value->bytes, (int) value->size);
	const char *end = text.bytes + text.size;
	bool in_fraction = false;
	int group = 0;
	char *result;
	int size = 0;

	if (options->decimal_separator == '.' && !options->thousands_separator &&
		!memchr(text.bytes, ',', text.size))
		return text;

	result = palloc(text.size);
	for (const char *at = text.bytes; at < end; at++)
	{
		int skip = separator_size(options->thousands_separator, at, end);

		if (skip && !in_fraction && group >= 1 && group <= 3 && count_digits(at + skip, end) == 3)
		{
			at += skip - 1;
			group = 0;
			continue;
		}
		if (*at == options->decimal_separator)
			in_fraction = true;
		else if (skip || *at == '.' || *at == ',')
			convert_refuse(
				converter, value,
				"Set \"decimal_separator\" and \"thousands_separator\" in format_options "
				"to those that the numbers are written with.");
		group += *at >= '0' && *at <= '9';
		result[size++] = *at == options->decimal_separator ? '.' : *at;
	}
	return (Span){result, size};
}

/*
 * Refuses spellings such as 0x1F and 1_000, which input functions take in only some versions of
 * PostgreSQL.
 */
static Span
check_spelling(Converter *converter, Source *source, const Value *value, Span text)
{
	static const char *const words[] = {"NaN", "Inf", "Infinity"};
	char *string;
	const char *digits;

	/* The minus sign of typeset text. */
	if (text.size > 3 && memcmp(text.bytes, "\xE2\x88\x92", 3) == 0)
	{
		string = memcpy(palloc(text.size - 2), text.bytes + 2, text.size - 2);
		string[0] = '-';
		text = (Span){string, text.size - 2};
	}
	text = convert_text(source, text.bytes, text.size);
	string = pnstrdup(text.bytes, text.size);

	/* Debezium, when it sends decimals as text. */
	if (strcmp(string, "POSITIVE_INFINITY") == 0)
		return (Span){"Infinity", 8};
	if (strcmp(string, "NEGATIVE_INFINITY") == 0)
		return (Span){"-Infinity", 9};

	digits = string + (string[0] == '-' || string[0] == '+');
	if (digits[0] != '\0' && digits[strspn(digits, "0123456789+-.eE")] == '\0')
		return text;
	for (size_t i = 0; i < lengthof(words); i++)
	{
		if (pg_strcasecmp(digits, words[i]) == 0)
			return text;
	}
	if (value->kind == VALUE_STRING && value->name && source->options->format == FORMAT_JSON)
		convert_refuse(converter, value,
					   "Send a number, or null for none. If this string stands for NULL, name it "
					   "in \"null\" in format_options.");
	convert_refuse(converter, value,
				   value->kind == VALUE_CELL && value->name
					   ? "Send plain digits, or name it in \"null\" or \"thousands_separator\" in "
						 "format_options if it is one of those."
					   : "Send a number, or null for none.");
}

/* Without its schema, a Connect decimal is a base64 string, and "1234" is one too. */
static bool
may_be_connect_decimal(Source *source, const Value *value)
{
	const FormatOptions *options = source->options;
	Value decoded;

	return options_is_from_connect(options) && options->format == FORMAT_JSON &&
		   !options->decimal_strings && value->kind == VALUE_STRING &&
		   value->logical == LOGICAL_NONE && value->size > 0 &&
		   !memchr(value->bytes, '-', value->size) && !value_equals(value, "Infinity") &&
		   convert_base64(value, &decoded);
}

/* A bit string as the unsigned number that it spells, which is how MySQL uses its BIT type. */
static Span
bits_to_digits(const Value *bits)
{
	char *big_endian = palloc0(bits->size + 1);
	Value decimal = {.kind = VALUE_BYTES, .bytes = big_endian, .size = bits->size + 1};

	/* The first byte stays zero, for the sign. */
	for (uint32 i = 0; i < bits->size; i++)
		big_endian[bits->size - i] = bits->bytes[i];
	return number_render_decimal(&decimal);
}

/* Any value as the text of a number, which need not be a valid one. */
static Span
number_text(Converter *converter, Source *source, const Value *value)
{
	Value decimal = *value;
	Span plain = {value->bytes, (int) value->size};
	Digits digits;

	if (value->kind == VALUE_NUMBER)
		return plain;
	if (value->kind == VALUE_OBJECT || value->logical == LOGICAL_DECIMAL)
		return number_render_decimal(value);
	if (value->logical == LOGICAL_BITS)
		return bits_to_digits(value);
	if (value->kind == VALUE_ARRAY ||
		(value->kind == VALUE_BYTES && value->logical != LOGICAL_NONE))
		convert_refuse(converter, value, NULL);

	if (converter->column.decimal_scale != OPTION_UNSET && value->logical == LOGICAL_NONE &&
		(value->kind == VALUE_BYTES ||
		 (value->kind == VALUE_STRING && converter->type == NUMERICOID) ||
		 may_be_connect_decimal(source, value)))
	{
		if (value->kind == VALUE_STRING && !convert_base64(value, &decimal))
			convert_refuse(converter, value,
						   "With \"decimal_scale\" in format_options, a string must be base64.");
		decimal.scale = (int16) converter->column.decimal_scale;
		return number_render_decimal(&decimal);
	}
	if ((value->kind == VALUE_BYTES && value->logical == LOGICAL_NONE) ||
		may_be_connect_decimal(source, value))
		convert_refuse(
			converter, value,
			"It may be a binary decimal, whose scale is unknown. Send the schema with it, "
			"or set \"decimal_scale\" in format_options; if decimals are sent as text, set "
			"\"decimal_strings\": true.");

	if (!value_is_text(value))
	{
		/* A column of numbers takes a date or a time as the count that was sent. */
		decimal.logical = value->kind == VALUE_INTEGER ? LOGICAL_NONE : value->logical;
		return render_scalar(&decimal);
	}
	if (source->options->decimal_separator == '.' && !source->options->thousands_separator &&
		split_digits(plain, &digits))
		return plain;
	return check_spelling(converter, source, value, without_separators(converter, source, value));
}

/* Takes 5.0 and 1e3, which many writers produce for whole numbers, but never rounds. */
static Span
whole_number_text(Converter *converter, Source *source, const Value *value)
{
	Span text = number_text(converter, source, value);
	char *string = pnstrdup(text.bytes, text.size);
	Datum number;
	Datum whole;

	if (!strpbrk(string, ".eE") || string[strspn(string, "0123456789+-.eE")] != '\0')
		return text;
	if (value->kind == VALUE_CELL && strpbrk(string, "eE"))
		convert_refuse(converter, value,
					   "A spreadsheet drops digits when it writes a long number this way.");

	number = number_parse(source, text, -1);
	whole = DirectFunctionCall2(numeric_trunc, number, Int32GetDatum(0));
	if (!DatumGetBool(DirectFunctionCall2(numeric_eq, number, whole)))
		convert_refuse(converter, value, "It is not a whole number. Use a numeric column.");
	string = DatumGetCString(DirectFunctionCall1(numeric_out, whole));
	return (Span){string, (int) strlen(string)};
}

Datum
number_to_integer(Converter *converter, Source *source, const Value *value)
{
	int64_t integer;
	Span text;

	if (value_to_integer(value, &integer) &&
		(value->kind != VALUE_STRING || !may_be_connect_decimal(source, value)))
	{
		if (converter->type == INT8OID)
			return Int64GetDatum(integer);
		if (converter->type == INT4OID && integer == (int32) integer)
			return Int32GetDatum((int32) integer);
		if (converter->type == INT2OID && integer == (int16) integer)
			return Int16GetDatum((int16) integer);
	}
	text = whole_number_text(converter, source, value);
	return convert_string(converter, pnstrdup(text.bytes, text.size));
}

/* Up to 15 digits and their power of ten are both exact, so that one division rounds correctly. */
static bool
parse_short_double(Span text, double *result)
{
	Digits digits;
	int64 mantissa = 0;
	int64 divisor = 1;

	if (FLT_EVAL_METHOD != 0 || !split_digits(text, &digits) ||
		digits.whole_size + digits.fraction_size > DBL_DIG)
		return false;
	for (int i = 0; i < digits.whole_size; i++)
		mantissa = mantissa * 10 + (digits.whole[i] - '0');
	for (int i = 0; i < digits.fraction_size; i++, divisor *= 10)
		mantissa = mantissa * 10 + (digits.fraction[i] - '0');
	*result = (double) mantissa / (double) (digits.negative ? -divisor : divisor);
	return true;
}

Datum
number_to_float(Converter *converter, Source *source, const Value *value)
{
	double real;
	Span text;

	if (value->kind == VALUE_DOUBLE && converter->type == FLOAT8OID)
		return Float8GetDatum(value->real);
	if (value->kind == VALUE_FLOAT && converter->type == FLOAT4OID)
		return Float4GetDatum((float) value->real);

	text = number_text(converter, source, value);
	if (converter->type == FLOAT8OID && parse_short_double(text, &real))
		return Float8GetDatum(real);
	return convert_string(converter, pnstrdup(text.bytes, text.size));
}

/*
 * Packs a binary decimal of up to six bytes without going through its digits.  Returns NULL for a
 * longer one, or for one that the column would round or refuse.
 */
static void *
pack_small_decimal(const Value *value, int32 typmod)
{
	static const int64 powers[] = {1,
								   10,
								   100,
								   1000,
								   10000,
								   100000,
								   1000000,
								   10000000,
								   100000000,
								   1000000000,
								   10000000000,
								   100000000000,
								   1000000000000,
								   10000000000000,
								   100000000000000,
								   1000000000000000};
	int scale = value->scale;
	int fraction_groups = (scale + 3) / 4;
	uint16 groups[5]; /* the least first */
	int count = 0;
	int lowest = 0;
	int64 number;
	uint64 rest;
	uint16 *out;
	void *result;

	if (value->size == 0 || value->size > 6 || scale < 0 || scale > SHORT_MAX_SCALE)
		return NULL;
	number = IS_HIGHBIT_SET(value->bytes[0]) ? -1 : 0;
	for (uint32 i = 0; i < value->size; i++)
		number = number * 256 + (uint8) value->bytes[i];
	rest = number < 0 ? -number : number;
	if (typmod >= (int32) VARHDRSZ)
	{
		int precision = (typmod - VARHDRSZ) >> 16;

		if (((typmod - VARHDRSZ) & 0xFFFF) != scale ||
			(precision < (int) lengthof(powers) && (int64) rest >= powers[precision]))
			return NULL;
	}

	for (rest *= powers[-scale & 3]; rest > 0; rest /= 10000)
		groups[count++] = (uint16) (rest % 10000);
	while (lowest < count && groups[lowest] == 0)
		lowest++;
	result = palloc(VARHDRSZ + sizeof(uint16) + sizeof(groups));
	out = (uint16 *) VARDATA(result);
	*out = (uint16) (SHORT_FORM | scale << SHORT_SCALE_SHIFT);
	if (count > 0)
		*out |=
			(number < 0 ? SHORT_NEGATIVE : 0) | ((count - 1 - fraction_groups) & SHORT_WEIGHT_MASK);
	SET_VARSIZE(result, VARHDRSZ + (1 + count - lowest) * sizeof(uint16));
	while (count > lowest)
		*++out = groups[--count];
	return result;
}

Datum
number_to_numeric(Converter *converter, Source *source, const Value *value)
{
	void *packed =
		value->logical == LOGICAL_DECIMAL ? pack_small_decimal(value, converter->typmod) : NULL;

	if (packed)
		return PointerGetDatum(packed);
	return number_parse(source, number_text(converter, source, value), converter->typmod);
}

/* money's own input function reads the point as lc_monetary says, and skips commas. */
Datum
number_to_money(Converter *converter, Source *source, const Value *value)
{
	Datum number = number_to_numeric(converter, source, value);

	/* The cast would call these a missing feature, rather than bad data. */
	if (numeric_is_nan(DatumGetNumeric(number)) || numeric_is_inf(DatumGetNumeric(number)))
		convert_refuse(converter, value, "Use a numeric column.");
	return DirectFunctionCall1(numeric_cash, number);
}
