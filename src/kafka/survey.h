/*
 * survey.h
 *		Asks a cluster what it holds: its id, its topics, their ids, partitions and offsets.
 */
#ifndef KAFKASTREAM_SURVEY_H
#define KAFKASTREAM_SURVEY_H

#include "nodes/pg_list.h"

#include "common/failure.h"

#define SURVEY_ID_SIZE 64
#define SURVEY_NO_TIME (-1)

typedef struct SurveyedPartition
{
	bool known;			 /* false while it has no leader that answers */
	int32 leader;		 /* the broker's id, or -1 */
	const char *problem; /* NULL, or what came from the leader instead of offsets */
	int64 first;
	int64 end;	   /* the high watermark */
	int64 at_time; /* of the first record at or after the time asked for, or `end` */
} SurveyedPartition;

typedef enum Compaction
{
	COMPACTION_UNKNOWN, /* not asked for, or not answered */
	COMPACTION_OFF,
	COMPACTION_POSSIBLE
} Compaction;

typedef struct SurveyedTopic
{
	char name[TOPIC_NAME_SIZE];
	char id[SURVEY_ID_SIZE]; /* empty if this librdkafka or the cluster cannot tell */
	const char *problem;	 /* NULL, or why there are no partitions */
	bool missing;			 /* the problem is that it does not exist */
	int partition_count;
	int replicas; /* the most that a partition has */
	Compaction compaction;
	SurveyedPartition *partitions;
} SurveyedTopic;

typedef struct Survey
{
	char cluster_id[SURVEY_ID_SIZE];
	int topic_count;
	SurveyedTopic *topics; /* sorted by name */
} Survey;

typedef struct SurveyRequest
{
	List *topics; /* names; NIL for all */
	bool names_only;
	bool with_compaction; /* costs a request for each topic */
	int64 time;			  /* milliseconds since 1970, or SURVEY_NO_TIME */
} SurveyRequest;

typedef enum SurveyState
{
	SURVEY_PENDING,
	SURVEY_OVERDUE, /* still pending, and `failure` says what seems to be wrong */
	SURVEY_FAILED,
	SURVEY_DONE
} SurveyState;

typedef struct Surveyor Surveyor;

/* It is closed when the current memory context is reset.  `server` is for messages. */
extern Surveyor *survey_open(const char *server, List *options);

/* One survey at a time: this frees the one before.  client_wakeup_socket() signals the end. */
extern void survey_start(Surveyor *surveyor, const SurveyRequest *request);
extern SurveyState survey_poll(Surveyor *surveyor, const Survey **survey, Failure *failure);

/* Both steps, for callers that can wait.  Raises an error if the cluster cannot be reached. */
extern const Survey *survey_run(Surveyor *surveyor, const SurveyRequest *request);

/* The same for one topic, and raises an error unless all of its partitions answer. */
extern const SurveyedTopic *survey_topic(Surveyor *surveyor, const char *name, int64 time,
										 bool missing_ok);

extern const SurveyedTopic *survey_find(const Survey *survey, const char *topic);

/* Describes the topic's `problem`, or its first partition that is not known. */
extern void survey_explain(const Surveyor *surveyor, const SurveyedTopic *topic, Failure *failure);

#endif
