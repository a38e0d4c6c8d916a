/*
 * fuzz_csv.c
 *		The input is a delimiter, a quote, and CSV text.
 */
#include "checks.h"
#include "format/csv/csv.h"

static bool
may_separate(uint8_t c)
{
	return c > 0 && c < 0x80 && c != '\r' && c != '\n';
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Document document = {.allocator = checks_allocator};

	if (size < 2 || !may_separate(data[0]) || !may_separate(data[1]) || data[0] == data[1])
		return 0;
	for (int trim = 0; trim < 2; trim++)
	{
		CsvDialect dialect = {(char) data[0], (char) data[1], trim, "NULL"};

		checks_document(&document,
						csv_parse(&document, &dialect, (const char *) data + 2, size - 2));
	}
	checks_free_all();
	return 0;
}
