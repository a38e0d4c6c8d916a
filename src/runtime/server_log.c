/*
 * server_log.c
 *		Keeps control characters out of what our background processes log.
 *
 * Messages quote streams' names, records and brokers' answers.  A carriage return in one of those
 * could forge a line of the log, and an escape sequence could drive the terminal that shows it.  We
 * write such a byte as \x0d.  Line feeds and tabs stay: messages have several lines of their own,
 * and PostgreSQL indents each continuation, so that it cannot pass for a new entry.
 *
 * This is done as a message is written, so it also covers the errors that end a process and what a
 * processor raises.  The hook of background_save_exit_error() is installed later and so runs
 * earlier, which leaves the original text to the last_error columns.  Users' sessions are left
 * alone, because their clients are sent the same message as the log.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "runtime/background.h"
#include "runtime/server_log.h"

static emit_log_hook_type next_log_hook;

/* The length of the character that starts `bytes`, or 0 if it is invalid or a control character. */
static int
printable_length(const unsigned char *bytes, int left)
{
	int encoding = GetDatabaseEncoding() == PG_SQL_ASCII ? PG_UTF8 : GetDatabaseEncoding();
	bool is_iso_8859 = (encoding >= PG_LATIN1 && encoding <= PG_LATIN10) ||
					   (encoding >= PG_ISO_8859_5 && encoding <= PG_ISO_8859_8);
	int length;

	if (!IS_HIGHBIT_SET(bytes[0]))
		return (bytes[0] >= ' ' && bytes[0] != 0x7f) || bytes[0] == '\n' || bytes[0] == '\t';

	length = pg_encoding_verifymbchar(encoding, (const char *) bytes, left);
	if (length < 0)
		return 0;

	/* U+0080 to U+009F are control characters too. */
	if (encoding == PG_UTF8 ? bytes[0] == 0xc2 && bytes[1] < 0xa0 : is_iso_8859 && bytes[0] < 0xa0)
		return 0;
	return length;
}

/*
 * Replaces `*field` with an escaped copy.  Allocates only if there is something to escape, as the
 * message may be "out of memory".
 */
static void
escape(char **field)
{
	StringInfoData escaped = {0};
	const char *copied = *field;
	const char *end;

	if (!*field)
		return;

	end = *field + strlen(*field);
	for (const char *next = *field; next < end;)
	{
		int length = printable_length((const unsigned char *) next, (int) (end - next));

		next += length;
		if (length > 0)
			continue;
		if (!escaped.data)
			initStringInfo(&escaped);
		appendBinaryStringInfo(&escaped, copied, (int) (next - copied));
		appendStringInfo(&escaped, "\\x%02x", (unsigned char) *next);
		copied = ++next;
	}
	if (!escaped.data)
		return;

	/* The hook runs in the message's own memory context, and PostgreSQL frees each field. */
	appendStringInfoString(&escaped, copied);
	pfree(*field);
	*field = escaped.data;
}

static void
escape_message(ErrorData *error)
{
	if (background_is_ours())
	{
		escape(&error->message);
		escape(&error->detail);
		escape(&error->detail_log);
		escape(&error->hint);
		escape(&error->context);
		escape(&error->internalquery);
	}
	if (next_log_hook)
		next_log_hook(error);
}

void
server_log_install_hook(void)
{
	next_log_hook = emit_log_hook;
	emit_log_hook = escape_message;
}
