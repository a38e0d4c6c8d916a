/*
 * stage.h
 *		The `dedup_by` stage: drops the records whose id the stream's store has seen.
 */
#ifndef KAFKASTREAM_DEDUP_STAGE_H
#define KAFKASTREAM_DEDUP_STAGE_H

#include "stream/stage.h"

extern const Stage dedup_stage;

#endif
