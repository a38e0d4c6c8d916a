/*
 * changelog_topics.h
 *		Creates the changelog's topics, and keeps checking that they match the stream's topic.
 */
#ifndef KAFKASTREAM_GROUP_CHANGELOG_TOPICS_H
#define KAFKASTREAM_GROUP_CHANGELOG_TOPICS_H

#include "common/failure.h"

/*
 * The first creates and checks the topics before the member joins, and the second checks them from
 * its main loop.  Both return false, with the reason, if the stream must stop.  Other trouble
 * raises an error.
 */
extern bool changelog_topics_prepare(Failure *failure);
extern bool changelog_topics_watch(Failure *failure); /* never waits */

/*
 * Whether Kafka keeps dedup entries for at least dedup_ttl.  Also false if Kafka does not answer.
 */
extern bool changelog_topics_retain_enough(Failure *failure);

#endif
