/*
 * start_offsets.h
 *		Stores the offsets that 'group:NAME' stood for, until the stream has moved there.
 */
#ifndef KAFKASTREAM_STREAM_START_OFFSETS_H
#define KAFKASTREAM_STREAM_START_OFFSETS_H

/* In place of a seek's request id: the offsets are for the stream's own start_from. */
#define START_OFFSETS_OF_STREAM 0

typedef struct StartOffsets StartOffsets;

extern void start_offsets_add(int32 stream, int64 request, const char *topic, int32 partition,
							  int64 offset);
extern void start_offsets_delete(int32 stream, int64 request);

/* The result is in the current memory context.  It is empty unless the start is a group. */
extern StartOffsets *start_offsets_load(int32 stream, int64 request);

/* The partition's offset, or `otherwise` if the group had none.  Needs no transaction. */
extern int64 start_offsets_find(const StartOffsets *offsets, const char *topic, int32 partition,
								int64 otherwise);

#endif
