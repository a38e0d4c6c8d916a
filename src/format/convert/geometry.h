/*
 * geometry.h
 *		Values to PostGIS's geometry and geography.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_GEOMETRY_H
#define KAFKASTREAM_FORMAT_CONVERT_GEOMETRY_H

#include "format/convert/convert.h"

extern Datum geometry_from_value(Converter *converter, Source *source, const Value *value);

#endif
