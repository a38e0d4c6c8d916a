/*
 * filter.h
 *		The `filter` stage: drops the records for which the stream's condition is not true.
 */
#ifndef KAFKASTREAM_STREAM_FILTER_H
#define KAFKASTREAM_STREAM_FILTER_H

#include "stream/stage.h"

extern const Stage filter_stage;

#endif
