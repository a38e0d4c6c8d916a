/*
 * option_list.c
 *		An option in a list of DefElems, such as a foreign server's or a statement's.
 */
#include "postgres.h"

#include "commands/defrem.h"

#include "common/option_list.h"

const char *
option_list_value(List *options, const char *name)
{
	for (int i = list_length(options) - 1; i >= 0; i--)
	{
		DefElem *option = list_nth_node(DefElem, options, i);

		if (strcmp(option->defname, name) == 0 && option->arg)
			return defGetString(option);
	}
	return NULL;
}

int
option_list_int(List *options, const char *name, int otherwise)
{
	const char *value = option_list_value(options, name);

	return value ? (int) strtol(value, NULL, 0) : otherwise;
}
