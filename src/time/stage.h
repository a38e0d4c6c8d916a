/*
 * stage.h
 *		The stage for event time: requires a time of each record, and drops those that are late.
 */
#ifndef KAFKASTREAM_TIME_STAGE_H
#define KAFKASTREAM_TIME_STAGE_H

#include "stream/stage.h"

extern const Stage time_stage;

#endif
