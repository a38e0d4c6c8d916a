/*
 * path_check.h
 *		Checks that every name in the option "paths" still has a column.
 */
#ifndef KAFKASTREAM_TABLE_PATH_CHECK_H
#define KAFKASTREAM_TABLE_PATH_CHECK_H

#include "format/convert/fields.h"
#include "table/target.h"

/* For a stream's one table, which must be open and has these fields. */
extern void table_path_check_single(const Target *target, const FormatOptions *options,
									const Fields *fields);

/* For the tables of a routed target. */
extern void table_path_check_routed(const TargetSetup *setup);

#endif
