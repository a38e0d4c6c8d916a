/*
 * checks.c
 *		What the fuzz targets share: memory, and the promises that every document keeps.
 */
#include <stdlib.h>

#include "checks.h"

static void **blocks;
static size_t block_count;
static size_t block_capacity;

/* Each block is its own, so that the sanitizer sees every overrun. */
static void *
resize(void *owner, void *old, size_t size)
{
	size_t index = old ? 0 : block_count;

	while (old && blocks[index] != old)
		index++;
	if (!old && block_count++ == block_capacity)
	{
		void **grown = realloc(blocks, (block_capacity = 2 * block_count) * sizeof(void *));

		assert(grown);
		blocks = grown;
	}
	blocks[index] = realloc(old, size);
	return blocks[index];
}

const Allocator checks_allocator = {resize, NULL};

void
checks_free_all(void)
{
	while (block_count > 0)
		free(blocks[--block_count]);
}

static void
check_text(const Document *document, const char *bytes, size_t size)
{
	for (const char *end = bytes + size; bytes < end; bytes += value_character_size(bytes, end))
	{
		assert(value_character_size(bytes, end) > 0);
		assert(*bytes != '\0' || document->has_nul);
	}
}

static void
check_bytes(const Value *value)
{
	char *decoded = malloc(value->size);
	int64_t integer;

	assert(value_decode_base64(value->bytes, value->size, decoded) <= value->size);
	memcpy(decoded, value->bytes, value->size);
	value_parse_integer(value->bytes, value->size, &integer);
	free(decoded);
}

static void
check_value(const Document *document, const Value *value, int depth)
{
	uint32_t members = 0;
	uint32_t span = 1;

	assert(value->kind <= VALUE_OBJECT && value->span >= 1);
	if (value->name)
		check_text(document, value->name, value->name_size);
	if (value_is_text(value) || value->kind == VALUE_NUMBER)
		check_text(document, value->bytes, value->size);
	if (value->kind >= VALUE_NUMBER && value->kind <= VALUE_BYTES)
		check_bytes(value);
	assert(value->logical != LOGICAL_UUID || (value->kind == VALUE_BYTES && value->size == 16));
	assert(value->logical != LOGICAL_INTERVAL || (value->kind == VALUE_BYTES && value->size == 12));
	assert(value->logical < LOGICAL_DATE || value->kind == VALUE_INTEGER);

	value_foreach (member, value)
	{
		assert(depth < VALUE_MAX_DEPTH && (member->name != NULL) == (value->kind == VALUE_OBJECT));
		check_value(document, member, depth + 1);
		members++;
		span += member->span;
	}
	assert(span == value->span && members == (value_is_container(value) ? value->size : 0));
}

void
checks_document(const Document *document, bool parsed)
{
	char path[40];

	assert(parsed == (document->error == NULL));
	if (document->count > 0)
		value_path(document, &document->values[document->count - 1], path, sizeof(path));
	if (!parsed)
		return;
	assert(document->values->span == document->count);
	check_value(document, document->values, 0);
}
