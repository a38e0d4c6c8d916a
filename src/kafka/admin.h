/*
 * admin.h
 *		Creating a topic and reading its settings.
 */
#ifndef KAFKASTREAM_ADMIN_H
#define KAFKASTREAM_ADMIN_H

#include "kafka/client.h"

#define ADMIN_TEXT_SIZE 64

/* A topic to be created. */
typedef struct TopicPlan
{
	const char *name;
	int partitions;
	const ClientSetting *settings;
	int replicas; /* 0 for the brokers' default */
} TopicPlan;

/*
 * A request to create a topic or to read one setting.  It holds no pointer to palloc'd memory, so a
 * thread can go on using it after the caller has stopped waiting.
 */
typedef struct AdminRequest
{
	struct rd_kafka_NewTopic_s *new_topic;
	struct rd_kafka_ConfigResource_s *resource;
	char setting[ADMIN_TEXT_SIZE];
	char value[ADMIN_TEXT_SIZE]; /* the answer; empty if the topic has no such setting */
} AdminRequest;

/* Builds a request to create a topic.  The request also succeeds if the topic exists. */
extern AdminRequest admin_topic_request(const TopicPlan *plan);
extern AdminRequest admin_setting_request(const char *topic, const char *name);

/*
 * Carries out the request.  Returns NULL, or an error with the broker's reason, which the caller
 * frees.  It blocks for up to about `milliseconds`, so call it through client_run_in_thread().
 */
extern struct rd_kafka_error_s *admin_run(struct rd_kafka_s *handle, AdminRequest *request,
										  int milliseconds);

extern void admin_free(AdminRequest *request);

#endif
