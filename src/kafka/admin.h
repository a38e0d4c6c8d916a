/*
 * admin.h
 *		Creating a topic and reading its settings.
 */
#ifndef KAFKASTREAM_ADMIN_H
#define KAFKASTREAM_ADMIN_H

#include "kafka/client.h"

#define ADMIN_TEXT_SIZE 64

typedef struct TopicPlan
{
	const char *name;
	int partitions;
	const ClientSetting *settings;
	int replicas; /* 0 for the brokers' default */
} TopicPlan;

/* It points at no memory of its maker's, so a thread that has been abandoned can keep it. */
typedef struct AdminRequest
{
	struct rd_kafka_NewTopic_s *new_topic;
	struct rd_kafka_ConfigResource_s *resource;
	char setting[ADMIN_TEXT_SIZE];
	char value[ADMIN_TEXT_SIZE]; /* the answer; empty if the topic has no such setting */
} AdminRequest;

/* It is no error if the topic exists. */
extern AdminRequest admin_topic_request(const TopicPlan *plan);
extern AdminRequest admin_setting_request(const char *topic, const char *name);

/* Blocks for about that long at most, so it is for a thread.  An error has the broker's reason. */
extern struct rd_kafka_error_s *admin_run(struct rd_kafka_s *handle, AdminRequest *request,
										  int milliseconds);

extern void admin_free(AdminRequest *request);

#endif
