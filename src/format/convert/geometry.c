/*
 * geometry.c
 *		Values to PostGIS's geometry and geography.
 *
 * Debezium sends a shape as {"wkb": BYTES, "srid": 4326}: well-known binary (WKB), and beside it
 * the id of the coordinate system.  We do not link to PostGIS, so we hand its input function the
 * hex of extended WKB, which has the id inside:
 *
 *		WKB				byte order, type,								coordinates
 *		extended WKB	byte order, type with EWKB_HAS_SRID, SRID,		coordinates
 *
 * Any other value, such as well-known text or GeoJSON, goes to the input function as it is.
 */
#include "postgres.h"

#include "format/convert/geometry.h"

#define WKB_HEADER_BYTES 5
#define WKB_BIG_ENDIAN 0

/* In the most significant byte of the type. */
#define EWKB_HAS_SRID 0x20

static void
append_hex(StringInfo text, const char *bytes, int size)
{
	enlargeStringInfo(text, 2 * size);
	text->len += (int) hex_encode(bytes, size, text->data + text->len);
	text->data[text->len] = '\0';
}

/* `srid` is 0 for none.  An SRID that the bytes already have is kept. */
static char *
to_extended_hex(const Value *wkb, int32 srid)
{
	bool big_endian = wkb->bytes[0] == WKB_BIG_ENDIAN;
	char header[WKB_HEADER_BYTES + sizeof(srid)];
	char *flags = &header[big_endian ? 1 : 4];
	int header_size = WKB_HEADER_BYTES;
	StringInfoData text;

	memcpy(header, wkb->bytes, WKB_HEADER_BYTES);
	if (srid != 0 && !(*flags & EWKB_HAS_SRID))
	{
		*flags |= EWKB_HAS_SRID;
		for (int i = 0; i < 4; i++)
			header[header_size++] = (char) (srid >> 8 * (big_endian ? 3 - i : i));
	}
	initStringInfo(&text);
	append_hex(&text, header, header_size);
	append_hex(&text, wkb->bytes + WKB_HEADER_BYTES, (int) wkb->size - WKB_HEADER_BYTES);
	return text.data;
}

static char *
geometry_text(Converter *converter, Source *source, const Value *value)
{
	const Value *sent = value->kind == VALUE_BYTES ? value : value_member(value, "wkb");
	const Value *sent_srid = value_member(value, "srid");
	int64_t srid = 0;
	Value wkb;

	if (!sent)
	{
		Span text = convert_as_text(source, value);

		text = convert_trim(text.bytes, text.size);
		return pnstrdup(text.bytes, text.size);
	}

	wkb = *sent;
	if (sent->kind == VALUE_STRING)
		(void) convert_base64(sent, &wkb);
	if (wkb.kind != VALUE_BYTES || wkb.size < WKB_HEADER_BYTES)
		convert_refuse(converter, sent, "Send well-known binary, as bytes or in base64.");
	if (sent_srid && sent_srid->kind != VALUE_NULL &&
		(!value_to_integer(sent_srid, &srid) || srid > PG_INT32_MAX))
		convert_refuse(converter, value, "Its \"srid\" must be an integer or null.");
	return to_extended_hex(&wkb, (int32) Max(srid, 0));
}

/* PostGIS reports malformed input as an internal error, which would not name the field. */
Datum
geometry_from_value(Converter *converter, Source *source, const Value *value)
{
	const char *text = geometry_text(converter, source, value);
	MemoryContext caller = CurrentMemoryContext;
	volatile Datum result = 0;

	PG_TRY();
	{
		result = convert_string(converter, text);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (geterrcode() != ERRCODE_INTERNAL_ERROR)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		error->sqlerrcode = ERRCODE_INVALID_TEXT_REPRESENTATION;
		ReThrowError(error);
	}
	PG_END_TRY();
	return result;
}
