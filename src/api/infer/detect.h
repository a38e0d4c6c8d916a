/*
 * detect.h
 *		Works out a topic's format, key format and envelope from a sample.
 */
#ifndef KAFKASTREAM_API_INFER_DETECT_H
#define KAFKASTREAM_API_INFER_DETECT_H

#include "api/infer/sample.h"

/* Fills in the sample's settings that the user has not given, and the options that CSV needs. */
extern void detect_settings(Sample *sample);

#endif
