/*
 * exact_number.c
 *		A value as the integer, float or decimal that a schema's field holds, without rounding.
 *
 * A float cannot hold 0.1, but everybody who reads it prints 0.1.  We therefore say that a number
 * fits a float if the float prints as that number.  0.1 fits, and 0.12345678901234567890 does not.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "common/int.h"

#include "format/convert/render.h"
#include "format/write/exact.h"

/* Our reader takes 1,024 bytes, and converting to binary takes quadratic time. */
#define MAX_DECIMAL_DIGITS 2400

/* An exponent stops growing here, far beyond what any field holds. */
#define MAX_EXPONENT 1000000000

/* PostgreSQL's printf gives no more significant digits than this. */
#define MAX_DOUBLE_DIGITS 350

static inline bool
is_float(const Value *value)
{
	return value->kind == VALUE_FLOAT || value->kind == VALUE_DOUBLE;
}

/* `text` is a valid number of JSON. */
static Decimal
parse_decimal(Span text)
{
	const char *at = text.bytes;
	const char *end = at + text.size;
	char *digits = palloc(text.size);
	Decimal decimal = {.negative = *at == '-'};
	bool in_fraction = false;
	int64 exponent = 0;
	int count = 0;

	for (at += decimal.negative; at < end && *at != 'e' && *at != 'E'; at++)
	{
		decimal.scale += in_fraction;
		if (*at == '.')
			in_fraction = true;
		else if (count > 0 || *at != '0')
			digits[count++] = *at;
	}
	for (const char *digit = at; digit < end; digit++)
	{
		if (isdigit((unsigned char) *digit))
			exponent = Min(exponent * 10 + (*digit - '0'), MAX_EXPONENT);
	}
	decimal.scale -= at < end && at[1] == '-' ? -exponent : exponent;
	for (decimal.exponent = -decimal.scale; count > 0 && digits[count - 1] == '0'; count--)
		decimal.exponent++;
	decimal.digits = (Span){digits, count};
	if (count == 0)
	{
		decimal.negative = false;
		decimal.exponent = 0;
	}
	return decimal;
}

bool
exact_read_decimal(const Value *value, Decimal *decimal)
{
	if (!render_is_number(value))
		return false;
	*decimal = parse_decimal(render_scalar(value));
	return true;
}

static int
sign_of(const Decimal *decimal)
{
	return decimal->negative ? -1 : decimal->digits.size > 0;
}

int
exact_compare(const Decimal *a, const Decimal *b)
{
	int64 order = (a->digits.size + a->exponent) - (b->digits.size + b->exponent);

	if (sign_of(a) != sign_of(b))
		return sign_of(a) - sign_of(b);
	if (order == 0)
		order = memcmp(a->digits.bytes, b->digits.bytes, Min(a->digits.size, b->digits.size));
	if (order == 0)
		order = a->digits.size - b->digits.size;
	return sign_of(a) * ((order > 0) - (order < 0));
}

static bool
read_number(Encoder *encoder, const Value *value, const char *wanted, Decimal *decimal)
{
	if (exact_read_decimal(value, decimal))
		return true;
	if (is_float(value))
		return encoder_refuse(encoder, value, "it is not finite, and the schema wants %s", wanted);
	return encoder_mismatch(encoder, value, wanted);
}

/* Returns false if the whole number has more than 64 bits. */
static bool
to_magnitude(const Decimal *decimal, uint64 *magnitude)
{
	*magnitude = 0;
	for (int64 i = 0; i < decimal->digits.size + decimal->exponent; i++)
	{
		int digit = i < decimal->digits.size ? decimal->digits.bytes[i] - '0' : 0;

		if (pg_mul_u64_overflow(*magnitude, 10, magnitude) ||
			pg_add_u64_overflow(*magnitude, digit, magnitude))
			return false;
	}
	return true;
}

bool
exact_integer(Encoder *encoder, const Value *value, int bits, bool is_signed, int64 *result)
{
	uint64 most = PG_UINT64_MAX >> (64 - bits + is_signed);
	Decimal decimal = {0};
	uint64 magnitude;
	bool fits = true;

	if (value->kind == VALUE_INTEGER && value->logical == LOGICAL_NONE)
	{
		decimal.negative = value->integer < 0;
		magnitude = decimal.negative ? -(uint64) value->integer : (uint64) value->integer;
	}
	else
	{
		if (!read_number(encoder, value, "an integer", &decimal))
			return false;
		if (decimal.exponent < 0)
			return encoder_refuse(encoder, value,
								  "it has a fraction, and the schema wants an integer");

		/* The shortest digits of a large float are not all of its digits. */
		if (is_float(value))
			decimal = parse_decimal(span_of_string(psprintf("%.0f", value->real)));
		fits = to_magnitude(&decimal, &magnitude);
	}
	if (!fits || (decimal.negative ? !is_signed || magnitude - 1 > most : magnitude > most))
		return encoder_refuse(encoder, value, "it is out of range for %s integer of %d bits",
							  is_signed ? "an" : "an unsigned", bits);
	*result = (int64) (decimal.negative ? -magnitude : magnitude);
	return true;
}

/* Whether the float prints as the number: in its shortest form, or with as many digits. */
static bool
prints_as(double real, bool is_single, const Decimal *number)
{
	Value value = {.kind = is_single ? VALUE_FLOAT : VALUE_DOUBLE, .real = real};
	Decimal printed;

	if (number->digits.size <= (is_single ? FLT_DIG : DBL_DIG) && isfinite(real) &&
		fabs(real) >= (is_single ? FLT_MIN : DBL_MIN))
		return true;
	if (!exact_read_decimal(&value, &printed) || number->digits.size > MAX_DOUBLE_DIGITS)
		return false;
	if (exact_compare(&printed, number) == 0)
		return true;
	printed = parse_decimal(span_of_string(psprintf("%.*e", number->digits.size - 1, real)));
	return exact_compare(&printed, number) == 0;
}

static bool
spells_non_finite(const Value *value)
{
	return value->kind == VALUE_STRING &&
		   (value_equals(value, "NaN") || value_equals(value, "Infinity") ||
			value_equals(value, "-Infinity"));
}

static bool
to_real(Encoder *encoder, const Value *value, bool is_single, double *real)
{
	Decimal number = {0};
	Span text;
	char *string;

	if (is_float(value) && (!is_single || isnan(value->real) || (float) value->real == value->real))
	{
		*real = value->real;
		return true;
	}
	if (!spells_non_finite(value) && !read_number(encoder, value, "a float", &number))
		return false;

	text = render_scalar(value);
	string = pnstrdup(text.bytes, text.size);
	*real = is_single ? strtof(string, NULL) : strtod(string, NULL);
	if (value->kind == VALUE_STRING || encoder->in_default || prints_as(*real, is_single, &number))
		return true;
	encoder_refuse(encoder, value, "a float of %d bits cannot hold it", is_single ? 32 : 64);
	return encoder_hint(encoder, is_single ? "To round it, cast it to real."
										   : "To round it, cast it to double precision.");
}

bool
exact_append_float(Encoder *encoder, const Value *value, int size)
{
	uint64 result;
	double real = 0;

	if (!to_real(encoder, value, size == sizeof(float), &real))
		return false;
	if (size == sizeof(float))
	{
		float single = (float) real;
		uint32 bits;

		memcpy(&bits, &single, sizeof(bits));
		result = bits;
	}
	else
		memcpy(&result, &real, sizeof(real));
	encoder_little_endian(encoder, result, size);
	return true;
}

/* The digits and then zeros, `count` in all, in as few bytes as hold the sign. */
static Span
to_twos_complement(const Decimal *decimal, int count)
{
	int size = count / 2 + 2;
	uint8 *bytes = palloc0(size);
	int first = size - 1; /* the bytes before this one are zero */

	for (int i = 0; i < count; i++)
	{
		unsigned carry = i < decimal->digits.size ? decimal->digits.bytes[i] - '0' : 0;

		for (int at = size - 1; at >= first; at--, carry >>= 8)
			bytes[at] = (uint8) (carry += bytes[at] * 10u);
		if (carry)
			bytes[--first] = (uint8) carry;
	}
	first--;
	if (decimal->negative)
	{
		unsigned carry = 1;

		for (int at = size - 1; at >= first; at--, carry >>= 8)
			bytes[at] = (uint8) (carry += (uint8) ~bytes[at]);
	}
	if ((bytes[first + 1] >= 0x80) == decimal->negative)
		first++;
	return (Span){(char *) bytes + first, size - first};
}

static bool
unscale(Encoder *encoder, const Value *value, const Decimal *decimal, int precision, int64 scale,
		Span *result)
{
	int64 count = decimal->digits.size ? decimal->digits.size + decimal->exponent + scale : 0;

	if (precision <= 0 || precision > MAX_DECIMAL_DIGITS)
		precision = MAX_DECIMAL_DIGITS;
	if (count < decimal->digits.size)
	{
		encoder_refuse(encoder, value, "it has more than the schema's %d decimal places",
					   (int) scale);
		return encoder_hint(encoder, psprintf("To round it, use round(..., %d).", (int) scale));
	}
	if (count > precision)
		return encoder_refuse(encoder, value, "it is too large for a decimal(%d, %d)", precision,
							  (int) scale);
	*result = to_twos_complement(decimal, (int) count);
	return true;
}

bool
exact_unscaled(Encoder *encoder, const Value *value, int precision, int scale, Span *result)
{
	Decimal decimal;

	return read_number(encoder, value, "a decimal", &decimal) &&
		   unscale(encoder, value, &decimal, precision, scale, result);
}

bool
exact_scaled(Encoder *encoder, const Value *value, int *scale, Span *result)
{
	Decimal decimal;

	if (!read_number(encoder, value, "a decimal", &decimal))
		return false;
	*scale = (int) Min(Max(decimal.scale, 0), VALUE_MAX_SCALE);
	return unscale(encoder, value, &decimal, 0, *scale, result);
}
