/*
 * convert.c
 *		A parsed value to a Datum of a given type, the same way for every format.
 *
 * convert_create() runs once for each column, and chooses a function by the column's base type.
 * convert_value() then calls that function for each record.  Common types read their usual forms
 * directly.  Any other type or form is rendered as text and given to the type's input function, so
 * that every type can be loaded, including those of other extensions.
 *
 * A conversion raises ordinary errors.  `source->current` tracks the value being read, so that
 * convert_rethrow() can put its path before the message: field "items[2].price": cannot read ...
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

#include "format/convert/convert.h"
#include "format/convert/datetime.h"
#include "format/convert/fields.h"
#include "format/convert/geometry.h"
#include "format/convert/interval.h"
#include "format/convert/nested.h"
#include "format/convert/number.h"
#include "format/convert/render.h"
#include "format/json/json.h"

#define QUOTED_BYTES 100
#define MESSAGE_BYTES 500

static void *
resize_in_context(void *context, void *old, size_t size)
{
	return old ? repalloc(old, size) : MemoryContextAlloc(context, size);
}

Allocator
convert_allocator(void)
{
	return (Allocator){resize_in_context, CurrentMemoryContext};
}

char *
convert_printable(const char *bytes, size_t size)
{
	const char *end = bytes + size;
	StringInfoData result;

	initStringInfo(&result);
	while (bytes < end && result.len < QUOTED_BYTES)
	{
		int step = value_character_size(bytes, end);

		if (step == 0 || (unsigned char) *bytes < ' ' ||
			(step > 1 && GetDatabaseEncoding() != PG_UTF8))
		{
			appendStringInfo(&result, "\\x%02x", (unsigned char) *bytes++);
			continue;
		}
		appendBinaryStringInfo(&result, bytes, step);
		bytes += step;
	}
	if (bytes < end)
		appendStringInfoString(&result, "...");
	return result.data;
}

void
convert_refuse(Converter *converter, const Value *value, const char *hint)
{
	const char *what = value->kind == VALUE_ARRAY ? "an array" : "an object";

	if (!value_is_container(value))
	{
		Span text = render_scalar(value);

		what = psprintf("\"%s\"", convert_printable(text.bytes, text.size));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			errmsg("cannot read %s as %s", what, format_type_be(converter->declared_type)),
			hint ? errhint("%s", hint) : 0);
}

void
convert_refuse_limit(const Document *document)
{
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("the record is too complex to decode: %s", document->error),
			errhint("A processor can take the record as bytea."));
}

/* For a field that its column's type refused with no hint: the likely way round, or NULL. */
static char *
suggest_option(const Source *source, const Value *field)
{
	if (!field->name || source->field != RECORD_VALUE || source->document.error)
		return NULL;
	if (field->kind == VALUE_OBJECT)
		return "If the value is a field inside the object, name it with \"paths\" in "
			   "format_options.";
	if (field->kind == VALUE_STRING && field->size == 0 && source->options->format == FORMAT_JSON)
		return "If an empty string stands for NULL, set \"null\": \"\" in format_options.";
	return NULL;
}

void
convert_rethrow(Source *source, MemoryContext context)
{
	const Value *field = source->current;
	int category = ERRCODE_TO_CATEGORY(geterrcode());
	char path[QUOTED_BYTES + 8];
	ErrorData *error;
	int size;

	value_path(&source->document, field, path, sizeof(path));
	source->current = NULL;
	if (category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
		category != ERRCODE_PROGRAM_LIMIT_EXCEEDED && geterrcode() != ERRCODE_SYNTAX_ERROR)
		PG_RE_THROW();

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();

	if (!error->hint && path[0] != '\0' && category == ERRCODE_DATA_EXCEPTION)
		error->hint = suggest_option(source, field);

	/* Input functions quote their input, however long it is. */
	size = pg_mbcliplen(error->message, (int) strlen(error->message), MESSAGE_BYTES);
	error->message = psprintf("%.*s%s", size, error->message, error->message[size] ? "..." : "");
	if (path[0] != '\0')
		error->message = psprintf("%sfield \"%s\": %s", source->field == RECORD_KEY ? "key " : "",
								  convert_printable(path, strlen(path)), error->message);
	else if (source->field == RECORD_KEY)
		error->message = psprintf("key: %s", error->message);
	ReThrowError(error);
}

Span
convert_strip_nul(Source *source, Span text)
{
	char *stripped;
	int kept = 0;

	if (!memchr(text.bytes, '\0', text.size))
		return text;
	if (!source->options->strip_nul)
		ereport(ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
				errmsg("text cannot hold the NUL character \\u0000"),
				errhint("Set \"nul\": \"strip\" in format_options to remove it."));
	stripped = palloc(text.size);
	for (int i = 0; i < text.size; i++)
	{
		if (text.bytes[i] != '\0')
			stripped[kept++] = text.bytes[i];
	}
	return (Span){stripped, kept};
}

Span
convert_careful_text(Source *source, const char *bytes, int size)
{
	Span text = convert_strip_nul(source, (Span){bytes, size});
	const char *converted = pg_any_to_server(text.bytes, text.size, PG_UTF8);

	return converted == text.bytes ? text : (Span){converted, (int) strlen(converted)};
}

Span
convert_trim(const char *bytes, int size)
{
	for (;;)
	{
		int front = size > 0 && json_is_space(bytes[0]);
		int back = size > 0 && json_is_space(bytes[size - 1]);

		if (size >= 2 && memcmp(bytes, "\xC2\xA0", 2) == 0)
			front = 2;
		if (size >= 2 && memcmp(bytes + size - 2, "\xC2\xA0", 2) == 0)
			back = 2;
		if (!front && !back)
			return (Span){bytes, size};
		bytes += front;
		size -= front ? front : back;
	}
}

bool
convert_base64(const Value *value, Value *decoded)
{
	char *bytes = palloc(value->size);
	int64 size = value_decode_base64(value->bytes, value->size, bytes);

	if (size < 0)
		return false;
	*decoded = *value;
	decoded->kind = VALUE_BYTES;
	decoded->bytes = bytes;
	decoded->size = (uint32) size;
	return true;
}

Datum
convert_string(Converter *converter, const char *string)
{
	if (!OidIsValid(converter->input.fn_oid))
	{
		Oid function;

		getTypeInputInfo(converter->type, &function, &converter->input_parameter);
		fmgr_info_cxt(function, &converter->input, converter->context);
	}
	return InputFunctionCall(&converter->input, (char *) string, converter->input_parameter,
							 converter->typmod);
}

Span
convert_as_text(Source *source, const Value *value)
{
	Span text;

	if (value_is_container(value) && value->logical != LOGICAL_SCALED)
		return render_json(source, value);
	text = value_is_text(value) ? (Span){value->bytes, value->size} : render_scalar(value);
	return convert_text(source, text.bytes, text.size);
}

Datum
convert_by_input(Converter *converter, Source *source, const Value *value)
{
	Value trimmed = *value;
	Span text;

	if (value->kind == VALUE_CELL && converter->category != TYPCATEGORY_STRING &&
		converter->category != TYPCATEGORY_ENUM)
	{
		text = convert_trim(value->bytes, value->size);
		trimmed.bytes = text.bytes;
		trimmed.size = text.size;
		value = &trimmed;
	}
	text = convert_as_text(source, value);
	return convert_string(converter, pnstrdup(text.bytes, text.size));
}

/* A string that may exceed varchar(n) goes to the input function, which counts its characters. */
static Datum
into_text(Converter *converter, Source *source, const Value *value)
{
	Span text = convert_as_text(source, value);

	if (converter->typmod >= 0 && text.size > converter->typmod - VARHDRSZ)
		return convert_by_input(converter, source, value);
	return PointerGetDatum(cstring_to_text_with_len(text.bytes, text.size));
}

static Datum
into_boolean(Converter *converter, Source *source, const Value *value)
{
	if (value->kind == VALUE_BOOLEAN)
		return BoolGetDatum(value->integer != 0);
	return convert_by_input(converter, source, value);
}

/* Text of only zeros and ones is taken as the bits themselves, although it may be base64 too. */
static bool
is_bits_without_schema(const Source *source, const Value *value)
{
	if (!options_is_from_connect(source->options) || value->kind != VALUE_STRING ||
		value->logical != LOGICAL_NONE)
		return false;
	for (uint32 i = 0; i < value->size; i++)
	{
		if (value->bytes[i] != '0' && value->bytes[i] != '1')
			return true;
	}
	return value->size == 0;
}

/* Debezium sends bit(1) as a boolean, and longer bit strings as bytes without leading zeros. */
static Datum
into_bits(Converter *converter, Source *source, const Value *value)
{
	Value padded = *value;

	if (value->kind == VALUE_BOOLEAN)
		return convert_string(converter, value->integer ? "1" : "0");
	if (is_bits_without_schema(source, value) && convert_base64(value, &padded))
	{
		padded.logical = LOGICAL_BITS;
		padded.scale = -1;
	}
	if (padded.logical != LOGICAL_BITS)
		return convert_by_input(converter, source, value);

	/* A varying string's schema gives only its greatest length. */
	if (converter->type == VARBITOID)
		padded.scale = -1;
	else if (padded.scale < 0)
		padded.scale = (int16) Min(converter->typmod, PG_INT16_MAX);
	return convert_by_input(converter, source, &padded);
}

/* Reads 16 bytes and the canonical text directly, and leaves other spellings to uuid_in(). */
static Datum
into_uuid(Converter *converter, Source *source, const Value *value)
{
	/* Where each byte starts in the text; and 16 plus its value for each hex digit, else 0. */
	static const uint8 starts[UUID_LEN] = {0,  2,  4,  6,  9,  11, 14, 16,
										   19, 21, 24, 26, 28, 30, 32, 34};
	static const uint8 digits[256] = {
		['0'] = 16, 17, 18, 19, 20, 21,			22, 23, 24, 25, ['A'] = 26,
		27,			28, 29, 30, 31, ['a'] = 26, 27, 28, 29, 30, 31,
	};
	pg_uuid_t *uuid = palloc(sizeof(pg_uuid_t));
	const uint8 *text = (const uint8 *) value->bytes;
	uint8 valid = 16;

	if (value->kind == VALUE_BYTES && value->size == UUID_LEN && value->logical != LOGICAL_DECIMAL)
		return PointerGetDatum(memcpy(uuid, value->bytes, UUID_LEN));
	if (!value_is_text(value) || value->size != 36 || text[8] != '-' || text[13] != '-' ||
		text[18] != '-' || text[23] != '-')
		return convert_by_input(converter, source, value);

	for (int i = 0; i < UUID_LEN; i++)
	{
		uint8 high = digits[text[starts[i]]];
		uint8 low = digits[text[starts[i] + 1]];

		valid &= high & low;
		uuid->data[i] = (uint8) (high << 4 | (low & 15));
	}
	return valid ? PointerGetDatum(uuid) : convert_by_input(converter, source, value);
}

/* Rust and Node write bytes as an array of numbers from 0, and Java as one from -128. */
static Datum
array_to_bytea(Converter *converter, Source *source, const Value *array)
{
	bytea *result = palloc(VARHDRSZ + array->size);
	char *next = VARDATA(result);
	int64_t byte;

	value_foreach (element, array)
	{
		if (value_is_text(element) || !value_to_integer(element, &byte) || byte < PG_INT8_MIN ||
			byte > PG_UINT8_MAX)
			convert_refuse(converter, array, NULL);
		*next++ = (char) byte;
	}
	SET_VARSIZE(result, VARHDRSZ + array->size);
	return PointerGetDatum(result);
}

/* The string with the padding that base64 for URLs leaves out. */
static const Value *
pad_base64(const Value *string)
{
	Value *padded = palloc(sizeof(Value));
	uint32 size = TYPEALIGN(4, string->size);

	*padded = *string;
	padded->bytes = memcpy(memset(palloc(size), '=', size), string->bytes, string->size);
	padded->size = size;
	return padded;
}

/*
 * A string could be base64, hex or the bytes themselves, so an option or a schema must say which.
 */
static Datum
into_bytea(Converter *converter, Source *source, const Value *value)
{
	int binary = converter->column.binary;
	Value decoded;

	if (value->kind == VALUE_BYTES ||
		(value_is_text(value) && (binary == BINARY_TEXT || !value->size)))
		return PointerGetDatum(cstring_to_text_with_len(value->bytes, value->size));
	if (value->kind == VALUE_ARRAY)
		return array_to_bytea(converter, source, value);
	if (!value_is_text(value))
		convert_refuse(converter, value, NULL);

	if (value->size >= 2 && memcmp(value->bytes, "\\x", 2) == 0)
		return convert_by_input(converter, source, value);
	if (binary == BINARY_HEX)
	{
		Span text = convert_as_text(source, value);
		char *digits = pnstrdup(text.bytes, text.size);

		if (pg_strncasecmp(digits, "0x", 2) == 0)
			digits += 2;
		return convert_string(converter, psprintf("\\x%s", digits));
	}

	if (binary == BINARY_BASE64 && value->size % 4 != 0 &&
		convert_base64(pad_base64(value), &decoded))
		return PointerGetDatum(cstring_to_text_with_len(decoded.bytes, decoded.size));

	/* Connect's JSON converter and Maxwell write bytes in base64. */
	if (source->options->envelope != ENVELOPE_NONE && value->logical == LOGICAL_NONE)
		binary = BINARY_BASE64;
	if (binary != BINARY_BASE64 || !convert_base64(value, &decoded))
		convert_refuse(converter, value,
					   "Set \"binary\" in format_options to how the bytes are written: \"base64\", "
					   "\"hex\" or \"text\".");
	return PointerGetDatum(cstring_to_text_with_len(decoded.bytes, decoded.size));
}

/* Chooses the conversion for a type that has no fixed OID, or no function of its own here. */
static void
choose_by_catalog(Converter *converter, const FormatOptions *options, Form_pg_type type)
{
	if (type->typtype == TYPTYPE_COMPOSITE)
	{
		converter->convert = nested_to_composite;
		converter->fields = fields_create(options, lookup_rowtype_tupdesc_copy(type->oid, -1),
										  FIELDS_NESTED, converter->column);
	}
	else if (IsTrueArrayType(type) && type->typstorage != TYPSTORAGE_PLAIN)
	{
		converter->convert = nested_to_array;
		converter->element =
			convert_create(options, type->typelem, converter->typmod, converter->column);
	}
	else if (type->typcategory == TYPCATEGORY_RANGE)
		converter->convert = nested_from_literal;
	else if (type->typtype == TYPTYPE_BASE && strcmp(NameStr(type->typname), "hstore") == 0)
		converter->convert = nested_to_hstore;
	else if (type->typtype == TYPTYPE_BASE && (strcmp(NameStr(type->typname), "geometry") == 0 ||
											   strcmp(NameStr(type->typname), "geography") == 0))
		converter->convert = geometry_from_value;
	else
		converter->convert = convert_by_input;
}

Converter *
convert_create(const FormatOptions *options, Oid type, int32 typmod, ColumnOptions column)
{
	static const struct
	{
		Oid type;
		Datum (*convert)(Converter *, Source *, const Value *);
	} direct[] = {
		{TEXTOID, into_text},
		{VARCHAROID, into_text},
		{INT2OID, number_to_integer},
		{INT4OID, number_to_integer},
		{INT8OID, number_to_integer},
		{FLOAT4OID, number_to_float},
		{FLOAT8OID, number_to_float},
		{NUMERICOID, number_to_numeric},
		{MONEYOID, number_to_money},
		{DATEOID, datetime_to_date},
		{TIMESTAMPOID, datetime_to_timestamp},
		{TIMESTAMPTZOID, datetime_to_timestamp},
		{TIMEOID, datetime_to_time},
		{TIMETZOID, datetime_to_time},
		{INTERVALOID, interval_from_value},
		{BOOLOID, into_boolean},
		{BITOID, into_bits},
		{VARBITOID, into_bits},
		{UUIDOID, into_uuid},
		{BYTEAOID, into_bytea},
		{JSONBOID, nested_to_jsonb},
		{JSONOID, nested_to_json},
		{POINTOID, nested_to_point},
	};
	Converter *converter = palloc0(sizeof(Converter));
	HeapTuple tuple;
	Form_pg_type form;

	Assert(IsTransactionState());
	check_stack_depth();
	converter->declared_type = type;
	converter->typmod = typmod;
	converter->type = getBaseTypeAndTypmod(type, &converter->typmod);
	converter->column = column;
	converter->context = CurrentMemoryContext;

	tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(converter->type));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", converter->type);
	form = (Form_pg_type) GETSTRUCT(tuple);
	converter->category = form->typcategory;
	converter->length = form->typlen;
	converter->by_value = form->typbyval;
	converter->alignment = form->typalign;
	for (size_t i = 0; i < lengthof(direct) && !converter->convert; i++)
	{
		if (direct[i].type == converter->type)
			converter->convert = direct[i].convert;
	}
	if (!converter->convert)
		choose_by_catalog(converter, options, form);
	ReleaseSysCache(tuple);
	return converter;
}

/* A spreadsheet that quotes every cell writes a missing number or date as "". */
static bool
is_blank_cell(const Converter *converter, const Value *value)
{
	return value->kind == VALUE_CELL && value->name && converter->category != TYPCATEGORY_STRING &&
		   converter->type != BYTEAOID && convert_trim(value->bytes, value->size).size == 0;
}

Datum
convert_value(Converter *converter, Source *source, const Value *value, bool *isnull)
{
	const Value *outer = source->current;
	Datum result = 0;

	convert_point_at(source, value);
	*isnull = !value || value->kind == VALUE_NULL || is_blank_cell(converter, value);
	if (!*isnull)
		result = converter->convert(converter, source, value);
	convert_check_domain(converter, result, *isnull);
	source->current = outer;
	return result;
}
