/*
 * metadata.h
 *		Asks a cluster what it holds: its id, its topics, their ids, partitions and offsets.
 */
#ifndef KAFKASTREAM_KAFKA_METADATA_H
#define KAFKASTREAM_KAFKA_METADATA_H

#include "nodes/pg_list.h"

#include "common/failure.h"

#define METADATA_ID_SIZE 64
#define METADATA_NO_TIME (-1)

typedef struct PartitionMetadata
{
	bool known;			 /* false if no leader gave the offsets */
	int32 leader;		 /* the broker's id, or -1 */
	const char *problem; /* NULL, or what came from the leader instead of offsets */
	int64 first;
	int64 end;	   /* the high watermark */
	int64 at_time; /* first offset at or after the requested time, or `end` */
} PartitionMetadata;

typedef enum Compaction
{
	COMPACTION_UNKNOWN, /* not asked for, or not answered */
	COMPACTION_OFF,
	COMPACTION_POSSIBLE
} Compaction;

typedef struct TopicMetadata
{
	char name[TOPIC_NAME_SIZE];
	char id[METADATA_ID_SIZE]; /* empty if this librdkafka or the cluster cannot tell */
	const char *problem;	   /* NULL, or why there are no partitions */
	bool missing;			   /* the problem is that it does not exist */
	int partition_count;
	int replicas; /* the most that a partition has */
	Compaction compaction;
	PartitionMetadata *partitions;
} TopicMetadata;

typedef struct Metadata
{
	char cluster_id[METADATA_ID_SIZE];
	int topic_count;
	TopicMetadata *topics; /* sorted by name */
} Metadata;

typedef struct MetadataRequest
{
	List *topics; /* names; NIL for all */
	bool names_only;
	bool with_compaction; /* costs a request for each topic */
	int64 time;			  /* milliseconds since 1970, or METADATA_NO_TIME */
} MetadataRequest;

typedef enum MetadataState
{
	METADATA_PENDING,
	METADATA_OVERDUE, /* still pending, and `failure` says what seems to be wrong */
	METADATA_FAILED,
	METADATA_DONE
} MetadataState;

typedef struct MetadataClient MetadataClient;

/*
 * The client is closed when the current memory context is reset.  `server` is only for messages.
 * `options` is not copied, and must last as long as the client.
 */
extern MetadataClient *metadata_open(const char *server, List *options);

/*
 * Starts a request, and frees the previous request with its result.  client_wakeup_socket() becomes
 * readable when the request ends.
 */
extern void metadata_start(MetadataClient *metadata_client, const MetadataRequest *request);

/*
 * Checks on the request without waiting.  METADATA_DONE sets `metadata`, and METADATA_OVERDUE and
 * METADATA_FAILED set `failure`.  Even a finished request can lack some topics or partitions.
 */
extern MetadataState metadata_poll(MetadataClient *metadata_client, const Metadata **metadata,
								   Failure *failure);

/*
 * Starts a request and waits for it, repeating it for a few seconds while any partition lacks
 * offsets.  Raises an error if the cluster cannot be reached.
 */
extern const Metadata *metadata_run(MetadataClient *metadata_client,
									const MetadataRequest *request);

/* The same for one topic, and raises an error unless all of its partitions answer. */
extern const TopicMetadata *metadata_run_for_topic(MetadataClient *metadata_client,
												   const char *name, int64 time, bool missing_ok);

/* Returns NULL if the topic is not in the result. */
extern const TopicMetadata *metadata_find(const Metadata *metadata, const char *topic);

/* Describes the topic's `problem`, or its first partition that is not known. */
extern void metadata_explain(const MetadataClient *metadata_client, const TopicMetadata *topic,
							 Failure *failure);

#endif
