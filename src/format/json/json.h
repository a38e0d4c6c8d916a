/*
 * json.h
 *		JSON text to a document, in one pass that also checks the encoding.
 */
#ifndef KAFKASTREAM_FORMAT_JSON_JSON_H
#define KAFKASTREAM_FORMAT_JSON_JSON_H

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "format/value.h"

/* Reads exactly one value.  After a failure, the document's last value is the one at fault. */
extern bool json_parse(Document *document, const char *bytes, size_t size);

/* Whether the text of a parsed value had a bare NaN or Infinity, which PostgreSQL's json refuses.
 */
extern bool json_has_non_finite(const Value *value);

static inline bool
json_is_space(char c)
{
	return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

#define JSON_EACH_BYTE(c) (UINT64_C(0x0101010101010101) * (c))

/*
 * Steps over the plain characters of a string, in the text from `first` until `end`.  Stops at a
 * quote, a backslash, a control character, a byte outside ASCII, or the end.
 */
static inline __attribute__((always_inline)) const char *
json_skip_plain(const char *first, const char *at, const char *end)
{
#ifdef __SSE2__
	for (; end - first >= 16; at += 16)
	{
		/* Near the end, the 16 bytes start before `at`. */
		const char *from = end - at >= 16 ? at : end - 16;
		__m128i bytes = _mm_loadu_si128((const __m128i *) from);
		__m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
									 _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
		unsigned stops =
			_mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));

		if (__builtin_expect(from != at, false))
			return at + __builtin_ctz((stops | 1 << 16) >> (at - from));
		if (stops)
			return at + __builtin_ctz(stops);
	}
#elif __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
	for (; end - at >= 8; at += 8)
	{
		uint64_t word;
		uint64_t stops;

		/* A borrow can only mark bytes after the first true stop. */
		memcpy(&word, at, 8);
		stops = (word | (word - JSON_EACH_BYTE(' ')) |
				 ((word ^ JSON_EACH_BYTE('"')) - JSON_EACH_BYTE(1)) |
				 ((word ^ JSON_EACH_BYTE('\\')) - JSON_EACH_BYTE(1))) &
				JSON_EACH_BYTE(0x80);
		if (stops)
			return at + __builtin_ctzll(stops) / 8;
	}
#endif
	while (at < end && (signed char) *at >= ' ' && *at != '"' && *at != '\\')
		at++;
	return at;
}

#endif
