/*
 * metadata_job.h
 *		The requests that make up one survey.  Only survey.c uses this.
 */
#ifndef KAFKASTREAM_KAFKA_METADATA_JOB_H
#define KAFKASTREAM_KAFKA_METADATA_JOB_H

#include <librdkafka/rdkafka.h>

#include "port/atomics.h"

#include "kafka/metadata.h"

/* The longest that one request may take. */
#define METADATA_REQUEST_TIMEOUT_MS 10000

typedef enum JobStage
{
	JOB_CONNECTING,
	JOB_UNCONNECTED, /* still trying, and several tries have found no broker to ask */
	JOB_REACHED,
	JOB_FINISHED,
	JOB_ABANDONED
} JobStage;

/* It belongs to its thread until it is JOB_FINISHED.  If it is abandoned first, the thread frees
 * it. */
typedef struct Job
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
} Job;

/* Takes a Job.  It blocks, so it is for client_run_in_thread(). */
extern void metadata_job_run(void *argument);

extern void metadata_job_free(Job *job);

/* By name, for qsort(). */
extern int metadata_job_compare_topics(const void *a, const void *b);
extern TopicMetadata *metadata_job_find_topic(const Metadata *metadata, const char *name);

#endif
