/*
 * stage.h
 *		The stage of a stream that create_window() has made.
 */
#ifndef KAFKASTREAM_WINDOW_STAGE_H
#define KAFKASTREAM_WINDOW_STAGE_H

#include "stream/stage.h"

extern const Stage window_stage;

#endif
