/*
 * stage.h
 *		The `target` stage: a batch's records into a table, or into the tables of a schema.
 */
#ifndef KAFKASTREAM_TABLE_STAGE_H
#define KAFKASTREAM_TABLE_STAGE_H

#include "stream/stage.h"

extern const Stage table_stage;

#endif
