/*
 * choice.c
 *		Settings that take one of a few words.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "common/choice.h"

int
choice_find(const char *setting, const char *value, const char *const *choices)
{
	StringInfoData all;

	for (int i = 0; choices[i]; i++)
	{
		if (strcmp(choices[i], value) == 0)
			return i;
	}

	initStringInfo(&all);
	for (int i = 0; choices[i]; i++)
		appendStringInfo(&all, "%s'%s'", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for \"%s\": \"%s\"", setting, value),
			errhint("Choose %s.", all.data));
}
