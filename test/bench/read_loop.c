/*
 * read_loop.c
 *		Reads one partition with librdkafka and does nothing with its records.
 *
 * Usage: read_loop BROKERS TOPIC RECORDS WARM_UP_RECORDS
 * Prints the bytes of value read, and the seconds that the records after the warm-up took.
 *
 * It checks CRCs and reads committed records, as a stream must.  Otherwise it is set up for speed:
 * it takes records in batches, and never waits out the back-off after a full prefetch queue.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <librdkafka/rdkafka.h>

#define BATCH 1000
#define FIRST_WITH_QUEUE_BACKOFF 0x02020000

static void
fail(const char *message)
{
	fprintf(stderr, "read_loop: %s\n", message);
	exit(1);
}

static void
set(rd_kafka_conf_t *conf, const char *name, const char *value)
{
	char error[256];

	if (rd_kafka_conf_set(conf, name, value, error, sizeof(error)) != RD_KAFKA_CONF_OK)
		fail(error);
}

static rd_kafka_t *
open_consumer(const char *brokers)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	rd_kafka_t *consumer;
	char error[256];

	set(conf, "bootstrap.servers", brokers);
	set(conf, "check.crcs", "true");
	set(conf, "isolation.level", "read_committed");
	set(conf, "enable.auto.commit", "false");
	set(conf, "enable.auto.offset.store", "false");
	set(conf, "socket.nagle.disable", "true");
	if (rd_kafka_version() >= FIRST_WITH_QUEUE_BACKOFF)
		set(conf, "fetch.queue.backoff.ms", "1");
	else
	{
		set(conf, "queued.min.messages", "10000000");
		set(conf, "queued.max.messages.kbytes", "2097151");
	}

	consumer = rd_kafka_new(RD_KAFKA_CONSUMER, conf, error, sizeof(error));
	if (consumer == NULL)
		fail(error);
	return consumer;
}

static double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

int
main(int argc, char **argv)
{
	rd_kafka_message_t *messages[BATCH];
	rd_kafka_topic_t *topic;
	long records, warm_up;
	long seen = 0;
	size_t bytes = 0;
	double started = 0;

	if (argc != 5)
		fail("expected BROKERS TOPIC RECORDS WARM_UP_RECORDS");
	records = atol(argv[3]);
	warm_up = atol(argv[4]);

	topic = rd_kafka_topic_new(open_consumer(argv[1]), argv[2], NULL);
	if (topic == NULL || rd_kafka_consume_start(topic, 0, 0) != 0)
		fail(rd_kafka_err2str(rd_kafka_last_error()));

	while (seen < records)
	{
		long wanted = records - seen < BATCH ? records - seen : BATCH;
		ssize_t count = rd_kafka_consume_batch(topic, 0, 60000, messages, wanted);

		if (count <= 0)
			fail("no records arrived");
		for (ssize_t i = 0; i < count; i++)
		{
			if (messages[i]->err)
				fail(rd_kafka_message_errstr(messages[i]));
			if (messages[i]->offset != seen)
				fail("an offset is out of sequence");
			if (seen++ == warm_up)
				started = now();
			bytes += messages[i]->len;
			rd_kafka_message_destroy(messages[i]);
		}
	}
	printf("%zu %f\n", bytes, now() - started);
	return 0;
}
