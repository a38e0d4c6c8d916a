/*
 * metadata_job.h
 *		The calls to Kafka that answer one MetadataRequest.  Only metadata.c uses this.
 */
#ifndef KAFKASTREAM_KAFKA_METADATA_JOB_H
#define KAFKASTREAM_KAFKA_METADATA_JOB_H

#include <librdkafka/rdkafka.h>

#include "port/atomics.h"

#include "kafka/metadata.h"

/* The longest that one request may take. */
#define METADATA_REQUEST_TIMEOUT_MS 10000

typedef enum MetadataJobStage
{
	JOB_CONNECTING,
	JOB_UNCONNECTED, /* still trying, and several tries have found no broker to ask */
	JOB_REACHED,	 /* a broker has answered, and offsets are being read */
	JOB_FINISHED,
	JOB_ABANDONED /* the main thread has stopped waiting */
} MetadataJobStage;

/*
 * A malloc'd job belongs to its thread until the stage is JOB_FINISHED, and to the main thread
 * afterwards.  If the main thread abandons the job first, the job's thread frees it.
 */
typedef struct MetadataJob
{
	pg_atomic_uint32 stage;
	rd_kafka_t *handle;
	bool all_topics;
	bool names_only;
	bool with_compaction;
	int64 time;
	rd_kafka_resp_err_t error;
	const rd_kafka_metadata_t *answer; /* the last answer, for the brokers' addresses */
	Metadata metadata;
} MetadataJob;

/* Runs a MetadataJob.  It blocks, so call it through client_run_in_thread(). */
extern void metadata_job_run(void *argument);

extern void metadata_job_free(MetadataJob *job);

/* By name, for qsort(). */
extern int metadata_job_compare_topics(const void *a, const void *b);
extern TopicMetadata *metadata_job_find_topic(const Metadata *metadata, const char *name);

#endif
