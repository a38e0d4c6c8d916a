/*
 * changes.c
 *		The sink to which the current transaction reports its changes.
 */
#include "postgres.h"

#include "stream/changes.h"

const ChangeSink *changes_sink = NULL;
