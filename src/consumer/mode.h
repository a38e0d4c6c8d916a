/*
 * mode.h
 *		What a consumer does differently when its stream is in a group.
 *
 * A standalone stream reads all partitions of its topics, and its positions are in the database.  A
 * stream in a group reads the partitions that the group has given this server, and its positions
 * are in Kafka.  main.c chooses the mode, and no other file asks which it is.
 */
#ifndef KAFKASTREAM_CONSUMER_MODE_H
#define KAFKASTREAM_CONSUMER_MODE_H

#include "consumer/loss.h"
#include "kafka/metadata.h"

/* `load`, `started`, `stopping`, `position_saved` and `advise` may be NULL. */
typedef struct ConsumerMode
{
	/* Whether the same key in two partitions is two keys.  No batch then mixes partitions. */
	bool separates_partitions;

	/* Whether the stream has a member process, which needs a slot and reports its own status. */
	bool has_member;

	/* The size of consumer->mode_state, which starts as zeros. */
	size_t state_size;

	/* In the transaction that takes the stream over, after partitions_load(). */
	void (*load)(Consumer *consumer);

	/* Once that transaction has committed, and when a stopped stream's consumer is about to exit.
	 */
	void (*started)(Consumer *consumer);
	void (*stopping)(Consumer *consumer);

	/* In every round, after the answers of workers are collected and before batches are sent. */
	void (*run)(Consumer *consumer);

	/* The consumer group to name to Kafka, in the database's encoding.  Needs a transaction. */
	const char *(*kafka_group)(const Consumer *consumer);

	/* Sets positions from new metadata, as placement_apply() does. */
	bool (*place)(Consumer *consumer, const Metadata *metadata, bool complete);

	/* In a fold's transaction, for each position that it stores. */
	void (*position_saved)(const Consumer *consumer, Partition *partition);

	/* The hint for a loss that no seek can accept, or NULL if a seek can. */
	const char *(*advise)(Loss loss);
} ConsumerMode;

extern const ConsumerMode standalone_mode;
extern const ConsumerMode group_mode;

#endif
