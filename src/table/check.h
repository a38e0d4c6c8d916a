/*
 * check.h
 *		What is checked of a stream's target only when the stream is defined.
 */
#ifndef KAFKASTREAM_TABLE_CHECK_H
#define KAFKASTREAM_TABLE_CHECK_H

#include "table/target.h"

/* For a stream with one table.  The caller has locked it. */
extern void table_check_target(const TargetSetup *setup, Target *target);

/* For any target. */
extern void table_check_evolve(const TargetSetup *setup);

/* For a routed target. */
extern void table_check_routed(const TargetSetup *setup);

#endif
