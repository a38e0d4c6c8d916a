/*
 * commits.h
 *		Reads the offsets that a consumer group has committed, without joining it.
 */
#ifndef KAFKASTREAM_COMMITS_H
#define KAFKASTREAM_COMMITS_H

#include "nodes/pg_list.h"

#include "common/failure.h"
#include "kafka/deadline.h"

#define COMMIT_NOTE_SIZE 96

typedef struct Commit
{
	int32 partition;
	int64 offset;				 /* -1 if there is none */
	char note[COMMIT_NOTE_SIZE]; /* the start of its metadata */
} Commit;

typedef enum CommitsState
{
	COMMITS_PENDING,
	COMMITS_UNSETTLED, /* a transaction is open for one of them, or no answer came; ask again */
	COMMITS_FAILED,
	COMMITS_DONE
} CommitsState;

typedef struct CommitReader CommitReader;

/* It is closed when the current memory context is reset. */
extern CommitReader *commits_open(const char *server, List *options, const char *group);

/* One question at a time, for a list of partitions.  client_wakeup_socket() signals the end. */
extern void commits_ask(CommitReader *reader, const char *topic, List *partitions);

/*
 * There is an answer for each partition, in no particular order.  For any state but COMMITS_DONE,
 * `failure` says what is wrong or what it waits for.  No question stays pending past its deadline.
 */
extern CommitsState commits_poll(CommitReader *reader, Commit **answers, Failure *failure);

/* Asks until the offsets are settled, and complains meanwhile.  Raises an error on a refusal. */
extern Commit *commits_await(CommitReader *reader, const char *topic, List *partitions,
							 WaitReporter report_wait);

/* The partition must be one of those that were asked for. */
extern const Commit *commits_find(const Commit *answers, int32 partition);

#endif
