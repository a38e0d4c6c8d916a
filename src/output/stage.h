/*
 * stage.h
 *		The `forward_to` stage: copies each record to another topic.
 */
#ifndef KAFKASTREAM_OUTPUT_STAGE_H
#define KAFKASTREAM_OUTPUT_STAGE_H

#include "stream/stage.h"

extern const Stage output_stage;

#endif
