/*
 * fuzz_json.c
 *		The input is JSON text.
 */
#include "checks.h"
#include "format/json/json.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Document document = {.allocator = checks_allocator};

	/* A document is used again, whatever the last record left in it. */
	checks_document(&document, json_parse(&document, (const char *) data, size / 2));
	checks_document(&document, json_parse(&document, (const char *) data, size));
	checks_free_all();
	return 0;
}
