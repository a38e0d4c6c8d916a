/*
 * admin.c
 *		Creating a topic and reading its settings.  Nothing here calls into PostgreSQL.
 *
 * librdkafka sends admin requests to the controller.  Under KRaft the brokers name a random broker
 * as the controller, and that broker may be out of our reach.  We therefore give the controller
 * only a short time, and then try the brokers one after another.
 */
#include "postgres.h"

#include <librdkafka/rdkafka.h>

#include "kafka/admin.h"
#include "kafka/deadline.h"

/* The least time that each broker gets to answer. */
#define TRY_MS 2000
#define PAUSE_MS 100
#define CONTROLLER (-1)

AdminRequest
admin_topic_request(const TopicPlan *plan)
{
	rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(
		plan->name, plan->partitions, plan->replicas > 0 ? plan->replicas : -1, NULL, 0);

	for (const ClientSetting *setting = plan->settings; topic && setting && setting->name;
		 setting++)
		(void) rd_kafka_NewTopic_set_config(topic, setting->name, setting->value);
	return (AdminRequest){.new_topic = topic};
}

AdminRequest
admin_setting_request(const char *topic, const char *name)
{
	AdminRequest request = {.resource =
								rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic)};

	strlcpy(request.setting, name, sizeof(request.setting));
	return request;
}

void
admin_free(AdminRequest *request)
{
	if (request->new_topic)
		rd_kafka_NewTopic_destroy(request->new_topic);
	if (request->resource)
		rd_kafka_ConfigResource_destroy(request->resource);
}

/* NULL if `code` is no error. */
static rd_kafka_error_t *
make_error(rd_kafka_resp_err_t code, const char *reason)
{
	const char *kind = rd_kafka_err2str(code);

	if (!code)
		return NULL;
	if (!reason || !reason[0] || strcmp(reason, kind) == 0)
		return rd_kafka_error_new(code, NULL);
	return rd_kafka_error_new(code, "%s: %s", kind, reason);
}

static rd_kafka_error_t *
read_creation(rd_kafka_event_t *answer)
{
	size_t count;
	const rd_kafka_topic_result_t **results =
		rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &count);

	if (count == 0)
		return make_error(RD_KAFKA_RESP_ERR__BAD_MSG, NULL);
	if (rd_kafka_topic_result_error(results[0]) == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS)
		return NULL;
	return make_error(rd_kafka_topic_result_error(results[0]),
					  rd_kafka_topic_result_error_string(results[0]));
}

static rd_kafka_error_t *
read_setting(rd_kafka_event_t *answer, AdminRequest *request)
{
	size_t count;
	const rd_kafka_ConfigResource_t **resources = rd_kafka_DescribeConfigs_result_resources(
		rd_kafka_event_DescribeConfigs_result(answer), &count);
	const rd_kafka_ConfigEntry_t **entries;

	if (count == 0)
		return make_error(RD_KAFKA_RESP_ERR__BAD_MSG, NULL);
	entries = rd_kafka_ConfigResource_configs(resources[0], &count);
	for (size_t i = 0; i < count; i++)
	{
		if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), request->setting) == 0 &&
			rd_kafka_ConfigEntry_value(entries[i]))
			strlcpy(request->value, rd_kafka_ConfigEntry_value(entries[i]), sizeof(request->value));
	}
	return make_error(rd_kafka_ConfigResource_error(resources[0]),
					  rd_kafka_ConfigResource_error_string(resources[0]));
}

/* Sends the request to one broker, or to the CONTROLLER, and waits.  Returns NULL on success. */
static rd_kafka_error_t *
ask_broker(rd_kafka_t *handle, AdminRequest *request, int32 broker, int milliseconds)
{
	rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(handle, RD_KAFKA_ADMIN_OP_ANY);
	rd_kafka_queue_t *queue = rd_kafka_queue_new(handle);
	rd_kafka_event_t *answer;
	rd_kafka_error_t *error;

	(void) rd_kafka_AdminOptions_set_request_timeout(options, milliseconds, NULL, 0);
	(void) rd_kafka_AdminOptions_set_operation_timeout(options, milliseconds, NULL, 0);
	if (broker != CONTROLLER)
		(void) rd_kafka_AdminOptions_set_broker(options, broker, NULL, 0);
	if (request->new_topic)
		rd_kafka_CreateTopics(handle, &request->new_topic, 1, options, queue);
	else
		rd_kafka_DescribeConfigs(handle, &request->resource, 1, options, queue);

	answer = rd_kafka_queue_poll(queue, 2 * milliseconds);
	if (!answer)
		error = make_error(RD_KAFKA_RESP_ERR__TIMED_OUT, NULL);
	else if (rd_kafka_event_error(answer))
		error = make_error(rd_kafka_event_error(answer), rd_kafka_event_error_string(answer));
	else
		error = request->new_topic ? read_creation(answer) : read_setting(answer, request);

	rd_kafka_event_destroy(answer);
	rd_kafka_queue_destroy(queue);
	rd_kafka_AdminOptions_destroy(options);
	return error;
}

static bool
another_broker_may_do_better(const rd_kafka_error_t *error)
{
	switch (error ? rd_kafka_error_code(error) : RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		case RD_KAFKA_RESP_ERR__TIMED_OUT:
		case RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE:
		case RD_KAFKA_RESP_ERR__TRANSPORT:
		case RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT:
		case RD_KAFKA_RESP_ERR_NOT_CONTROLLER:
		case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART: /* the broker may not know a new topic yet */
			return true;
		default:
			return false;
	}
}

/* Cycles through the brokers as `try` grows.  Returns CONTROLLER if they cannot be listed. */
static int32
broker_for_try(rd_kafka_t *handle, int try, int milliseconds)
{
	const struct rd_kafka_metadata *metadata;
	int32 broker = CONTROLLER;

	if (rd_kafka_metadata(handle, false, NULL, &metadata, milliseconds))
		return broker;
	if (metadata->broker_cnt > 0)
		broker = metadata->brokers[try % metadata->broker_cnt].id;
	rd_kafka_metadata_destroy(metadata);
	return broker;
}

rd_kafka_error_t *
admin_run(rd_kafka_t *handle, AdminRequest *request, int milliseconds)
{
	int try_ms = Max(TRY_MS, milliseconds / 5);
	Deadline last_try = deadline_start(milliseconds - try_ms);
	rd_kafka_error_t *error;

	if (!request->new_topic && !request->resource)
		return make_error(RD_KAFKA_RESP_ERR__INVALID_ARG, NULL);

	error = ask_broker(handle, request, CONTROLLER, try_ms);
	for (int try = 0; another_broker_may_do_better(error) && !deadline_has_passed(&last_try); try++)
	{
		rd_kafka_error_destroy(error);
		pg_usleep(PAUSE_MS * 1000L);
		error = ask_broker(handle, request, broker_for_try(handle, try, try_ms), try_ms);
	}
	return error;
}
