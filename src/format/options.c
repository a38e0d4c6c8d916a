/*
 * options.c
 *		A stream's format settings, checked and in the form that the decoders use.
 *
 * A stream stores its format_options as the user wrote them.  options_parse() reads them whenever
 * a decoder is made, and also when the stream is defined, so that a mistake is refused at once.
 * To add an option, list it in known_options, read it in options_parse(), and describe it in
 * docs/loading.md.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "common/choice.h"
#include "common/option_list.h"
#include "format/convert/convert.h"
#include "format/json/json.h"
#include "format/options.h"

#define ANY_FORMAT (~0)
#define ONLY(format) (1 << (format))
#define TEXTUAL (ONLY(FORMAT_JSON) | ONLY(FORMAT_CSV) | ONLY(FORMAT_TEXT))
#define NESTING (ONLY(FORMAT_JSON) | ONLY(FORMAT_AVRO) | ONLY(FORMAT_PROTOBUF))
#define WITH_FIELDS (NESTING | ONLY(FORMAT_CSV))

/* Every key of format_options, with a bit for each format, or key format, that takes it. */
static const struct
{
	const char *name;
	int formats;
	int key_formats;
} known_options[] = {
	{"binary", ANY_FORMAT},
	{"columns", ~NESTING},
	{"date_order", ANY_FORMAT},
	{"decimal_scale", ANY_FORMAT},
	{"decimal_separator", ANY_FORMAT},
	{"decimal_strings", ANY_FORMAT},
	{"delimiter", ONLY(FORMAT_CSV)},
	{"descriptor_set", ONLY(FORMAT_PROTOBUF), ONLY(FORMAT_PROTOBUF)},
	{"encoding", TEXTUAL},
	{"epoch_unit", ANY_FORMAT},
	{"flatten", NESTING},
	{"header", ONLY(FORMAT_CSV)},
	{"key_message", 0, ONLY(FORMAT_PROTOBUF)},
	{"key_schema", 0, ONLY(FORMAT_AVRO)},
	{"message", ONLY(FORMAT_PROTOBUF)},
	{"nul", ANY_FORMAT},
	{"null", ONLY(FORMAT_CSV) | ONLY(FORMAT_JSON)},
	{"parse_json", WITH_FIELDS},
	{"paths", WITH_FIELDS},
	{"quote", ONLY(FORMAT_CSV)},
	{"rows", NESTING},
	{"schema", ONLY(FORMAT_AVRO)},
	{"single_partition", ANY_FORMAT},
	{"thousands_separator", ANY_FORMAT},
	{"timezone", ANY_FORMAT},
	{"tombstones", ANY_FORMAT},
	{"trim", ONLY(FORMAT_CSV)},
	{"unavailable_value", ANY_FORMAT},
	{"unknown_fields", ANY_FORMAT},
};

/* In the order of their enums. */
static const char *const format_names[] = {"json", "csv",	  "avro",	"protobuf", "text",
										   "long", "integer", "double", NULL};
static const char *const envelope_names[] = {"none",	"connect", "debezium", "flattened",
											 "maxwell", "canal",   NULL};

const char *
options_format_name(Format format)
{
	return format_names[format];
}

const char *
options_envelope_name(const FormatOptions *options)
{
	return envelope_names[options->envelope];
}

bool
options_is_change_envelope(const char *name)
{
	return choice_find("envelope", name, envelope_names) >= ENVELOPE_DEBEZIUM;
}

static _Noreturn void
refuse(const Value *option, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for \"%s\" in format_options",
				   convert_printable(option->name, option->name_size)),
			errhint("%s", hint));
}

/* Returns a hint such as: Use "a", "b" or "c". */
static char *
list_choices(const char *const *choices)
{
	StringInfoData hint;

	initStringInfo(&hint);
	for (int i = 0; choices[i]; i++)
		appendStringInfo(&hint, "%s\"%s\"", i == 0 ? "Use " : (choices[i + 1] ? ", " : " or "),
						 choices[i]);
	appendStringInfoChar(&hint, '.');
	return hint.data;
}

static const char *
string_option(const Value *option, const char *absent)
{
	if (!option)
		return absent;
	if (option->kind != VALUE_STRING)
		refuse(option, "Use a JSON string.");
	return pnstrdup(option->bytes, option->size);
}

/* Returns the position of the option's value in `choices`, or `absent` if it is not set. */
static int
choice_option(const Value *option, int absent, const char *const *choices)
{
	if (!option)
		return absent;
	for (int i = 0; choices[i] && option->kind == VALUE_STRING; i++)
	{
		if (pg_strcasecmp(string_option(option, NULL), choices[i]) == 0)
			return i;
	}
	refuse(option, list_choices(choices));
}

static bool
boolean_option(const Value *option)
{
	if (option && option->kind != VALUE_BOOLEAN)
		refuse(option, "Use true or false.");
	return option && option->integer;
}

static char
character_option(const Value *option, char absent)
{
	if (!option)
		return absent;
	if (option->kind != VALUE_STRING || option->size != 1 || strchr("\r\n", option->bytes[0]))
		refuse(option, "Use one ASCII character, such as \";\" or \"\\t\".");
	return option->bytes[0];
}

static int
read_epoch_unit(const Value *option)
{
	int choice = choice_option(option, 0, CHOICES("s", "ms", "us", "ns", "days"));

	return choice == 4 ? UNIT_DAYS : choice * 3;
}

static int
read_decimal_scale(const Value *option)
{
	int16 scale;

	if (!value_to_scale(option, &scale))
		refuse(option, "Use the number of digits after the decimal point.");
	return scale;
}

static int
read_boolean(const Value *option)
{
	return boolean_option(option);
}

static int
read_binary(const Value *option)
{
	return choice_option(option, 0, CHOICES("base64", "hex", "text"));
}

/*
 * Checks an option that is one value for all columns, or an object with a value for each column.
 * `read` raises the error for a wrong value.
 */
static const Value *
column_option(const Value *option, int (*read)(const Value *))
{
	if (option && option->kind == VALUE_OBJECT)
	{
		value_foreach (member, option)
		{
			Value named = *member;

			named.name = option->name;
			named.name_size = option->name_size;
			read(&named);
		}
	}
	else if (option)
		read(option);
	return option;
}

static int
for_column(const Value *option, const char *column, int (*read)(const Value *))
{
	if (option && option->kind == VALUE_OBJECT)
		option = column ? value_member(option, column) : NULL;
	return option ? read(option) : OPTION_UNSET;
}

ColumnOptions
options_for_column(const FormatOptions *options, const char *column)
{
	return (ColumnOptions){
		.epoch_unit = for_column(options->epoch_unit, column, read_epoch_unit),
		.decimal_scale = for_column(options->decimal_scale, column, read_decimal_scale),
		.binary = for_column(options->binary, column, read_binary),
		.parse_json = for_column(options->parse_json, column, read_boolean),
	};
}

static bool
is_path(const Value *path)
{
	int64_t position;

	value_foreach (step, path)
	{
		if (step->kind != VALUE_STRING && (!value_to_integer(step, &position) || position < 0))
			return false;
	}
	return path->kind == VALUE_ARRAY;
}

static const Value *
paths_option(const Value *option)
{
	const char *hint = "Give each column an array of field names and array positions, as in "
					   "{\"paths\": {\"at\": [\"context\", \"ts\"]}}.";

	if (!option)
		return NULL;
	if (option->kind != VALUE_OBJECT)
		refuse(option, hint);
	value_foreach (path, option)
	{
		if (!is_path(path))
			refuse(option, hint);
		if (path->size > 1 && value_equals(path + 1, "$headers") && path[2].kind != VALUE_STRING)
			refuse(option, "Put a header's name after \"$headers\".");
	}
	return option;
}

static const Value *
rows_option(const FormatOptions *options, const Value *option)
{
	if (option && !is_path(option))
		refuse(option, "Use the path to an array, as in {\"rows\": [\"order\", \"items\"]}.");
	if (option && options_has_change_events(options))
		refuse(option,
			   "A change event says where its rows are. Remove the option or the envelope.");
	return option;
}

static const Value *
columns_option(const Value *option)
{
	const char *hint = "Use an array with a name for each cell, or null for a cell to leave out.";

	if (!option)
		return NULL;
	if (option->kind != VALUE_ARRAY || option->size == 0)
		refuse(option, hint);
	value_foreach (name, option)
	{
		if (name->kind != VALUE_STRING && name->kind != VALUE_NULL)
			refuse(option, hint);
	}
	return option;
}

static Header
header_option(const Value *option)
{
	if (value_equals(option, "skip"))
		return HEADER_SKIP;
	if (option && option->kind != VALUE_BOOLEAN)
		refuse(option, "Use true if every record starts with a header line, or \"skip\" if only "
					   "some hold one.");
	return boolean_option(option) ? HEADER_FIRST_LINE : HEADER_NONE;
}

/* Reads the options that say how a producer spells text, times and numbers. */
static void
read_locale(FormatOptions *options, const Value *given)
{
	static const int orders[] = {DATEORDER_YMD, DATEORDER_DMY, DATEORDER_MDY, OPTION_UNSET};
	const Value *encoding = value_member(given, "encoding");
	const Value *timezone = value_member(given, "timezone");
	const Value *thousands = value_member(given, "thousands_separator");

	options->encoding = pg_char_to_encoding(string_option(encoding, "UTF8"));
	if (options->encoding < 0 || options->encoding == PG_SQL_ASCII)
		refuse(encoding, "Use an encoding that PostgreSQL knows, such as \"WIN1252\".");

	/* PostgreSQL reads "+02" and "UTC+2" as POSIX zones, which lie west of Greenwich. */
	if (timezone)
	{
		const char *name = string_option(timezone, NULL);

		options->timezone = pg_tzset(name);
		if (!options->timezone || (strpbrk(name, "0123456789") && !strchr(name, '/')))
			refuse(timezone, "Use the name of a time zone, such as \"UTC\" or \"Europe/Paris\".");
	}

	options->date_order =
		orders[choice_option(value_member(given, "date_order"), 3, CHOICES("YMD", "DMY", "MDY"))];
	options->decimal_separator =
		".,"[choice_option(value_member(given, "decimal_separator"), 0, CHOICES(".", ","))];
	options->thousands_separator = string_option(thousands, NULL);
	if (thousands && (thousands->size == 0 || strpbrk(options->thousands_separator, "0123456789") ||
					  options->thousands_separator[0] == options->decimal_separator))
		refuse(thousands, "Use a character other than a digit and \"decimal_separator\".");
}

static void
read_csv(FormatOptions *options, const Value *given)
{
	const Value *delimiter = value_member(given, "delimiter");
	const Value *quote = value_member(given, "quote");

	options->csv.delimiter = character_option(delimiter, ',');
	options->csv.quote = character_option(quote, '"');
	if (options->csv.delimiter == options->csv.quote)
		refuse(quote ? quote : delimiter, "The delimiter and the quote must differ.");
	options->csv.trim = boolean_option(value_member(given, "trim"));
	options->csv.null = string_option(value_member(given, "null"), NULL);
	options->header = header_option(value_member(given, "header"));
	options->columns = columns_option(value_member(given, "columns"));
	if (options->columns && options->header == HEADER_FIRST_LINE)
		refuse(options->columns, "With \"header\": true the header line names the cells; map them "
								 "to columns with \"paths\".");
	if (options->columns && options_is_scalar_format(options->format) &&
		options->columns->size != 1)
		refuse(options->columns, psprintf("Under format '%s' the whole value goes into one column.",
										  format_names[options->format]));
}

static void
read_schemas(FormatOptions *options, const Value *given)
{
	const Value *message = value_member(given, "message");
	const Value *key_message = value_member(given, "key_message");

	options->descriptor_set = value_member(given, "descriptor_set");
	options->value_schema = message ? message : value_member(given, "schema");
	options->key_schema = key_message ? key_message : value_member(given, "key_schema");
	if (options->descriptor_set && !message && !key_message)
		refuse(options->descriptor_set,
			   "Also give the full name of the value's message as \"message\", or of the key's as "
			   "\"key_message\".");
	if (!options->descriptor_set && (message || key_message))
		refuse(message ? message : key_message,
			   "Also set \"descriptor_set\". With a schema registry, each record names its own "
			   "message.");
}

/* Refuses an option that is unknown, or that means nothing in the stream's format. */
static void
check_name(const FormatOptions *options, const Value *option)
{
	const char *names[lengthof(known_options) + 1] = {0};

	for (size_t i = 0; i < lengthof(known_options); i++)
	{
		bool is_for_key;

		names[i] = known_options[i].name;
		if (!value_is_named(option, names[i]))
			continue;
		if ((known_options[i].formats & ONLY(options->format)) ||
			(known_options[i].key_formats & ONLY(options->key_format)))
			return;
		is_for_key = known_options[i].formats == 0;
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" in format_options does not apply to %s '%s'", names[i],
					   is_for_key ? "key_format" : "format",
					   format_names[is_for_key ? options->key_format : options->format]),
				errhint("Remove the option, or change the format."));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown option \"%s\" in format_options",
				   convert_printable(option->name, option->name_size)),
			errhint("%s", list_choices(names)));
}

/*
 * Parses the options as a record is parsed, so that their names compare with a record's names byte
 * for byte, whatever the database's encoding.
 */
static const Value *
read_document(Jsonb *jsonb)
{
	char *text = JsonbToCString(NULL, &jsonb->root, VARSIZE(jsonb));
	Document document = {.allocator = convert_allocator()};

	text = pg_server_to_any(text, (int) strlen(text), PG_UTF8);
	if (!json_parse(&document, text, strlen(text)) || document.values->kind != VALUE_OBJECT)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("format_options must be a JSON object"),
				errhint("Write it like '{\"epoch_unit\": \"ms\"}'."));
	return document.values;
}

static void
read_formats(FormatOptions *options, const FormatSettings *settings)
{
	options->format = choice_find("format", settings->format, format_names);
	options->envelope = choice_find("envelope", settings->envelope, envelope_names);
	options->key_format_stated = settings->key_format != NULL;
	if (settings->key_format)
		options->key_format = choice_find("key_format", settings->key_format, format_names);
	else
		options->key_format = options_has_change_events(options) ? options->format : FORMAT_TEXT;

	if (options->envelope != ENVELOPE_NONE && options->format != FORMAT_JSON &&
		(!options_needs_schema(options->format) || !options_is_from_connect(options)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("envelope '%s' cannot be used with format '%s'", settings->envelope,
					   settings->format),
				options_is_from_connect(options)
					? errhint("Use format 'json', 'avro' or 'protobuf'.")
					: errhint("Use format 'json'."));
}

FormatOptions *
options_parse(const FormatSettings *settings)
{
	FormatOptions *options = palloc0(sizeof(FormatOptions));
	const Value *given = read_document(settings->options);

	options->server_options = settings->server_options;
	options->documents = settings->documents;
	options->has_event_time = settings->has_event_time;
	read_formats(options, settings);
	value_foreach (option, given)
		check_name(options, option);

	options->paths = paths_option(value_member(given, "paths"));
	options->epoch_unit = column_option(value_member(given, "epoch_unit"), read_epoch_unit);
	options->decimal_scale =
		column_option(value_member(given, "decimal_scale"), read_decimal_scale);
	options->binary = column_option(value_member(given, "binary"), read_binary);
	options->strip_nul = choice_option(value_member(given, "nul"), 0, CHOICES("error", "strip"));
	options->parse_json = column_option(value_member(given, "parse_json"), read_boolean);
	options->rows = rows_option(options, value_member(given, "rows"));
	options->flatten = boolean_option(value_member(given, "flatten"));
	options->unknown_fields = choice_option(value_member(given, "unknown_fields"), 0,
											CHOICES("ignore", "error", "strict"));
	if (options->format == FORMAT_JSON)
		options->json_null = string_option(value_member(given, "null"), NULL);
	options->ignore_tombstones =
		choice_option(value_member(given, "tombstones"), 0, CHOICES("error", "ignore"));
	options->single_partition = boolean_option(value_member(given, "single_partition"));

	/* Only Connect's converter writes a decimal in base64. */
	options->decimal_strings =
		boolean_option(value_member(given, "decimal_strings")) || !options_is_from_connect(options);
	options->unavailable_value_stated = value_member(given, "unavailable_value") != NULL;
	options->unavailable_value =
		string_option(value_member(given, "unavailable_value"), "__debezium_unavailable_value");
	if (options->unavailable_value[0] == '\0')
		refuse(value_member(given, "unavailable_value"), "Use the connector's placeholder.");
	read_locale(options, given);
	read_csv(options, given);
	read_schemas(options, given);
	return options;
}

const char *
options_of_server(const FormatOptions *options, const char *name)
{
	return option_list_value(options->server_options, name);
}

FormatSettings *
options_unshared(const FormatSettings *settings)
{
	FormatSettings *copy = palloc(sizeof(FormatSettings));

	*copy = *settings;
	copy->documents = NULL;
	return copy;
}
