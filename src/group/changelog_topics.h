/*
 * changelog_topics.h
 *		Makes the changelog's topics, and keeps checking that they fit the stream's.
 */
#ifndef KAFKASTREAM_GROUP_CHANGELOG_TOPICS_H
#define KAFKASTREAM_GROUP_CHANGELOG_TOPICS_H

#include "common/failure.h"

/* These return false, with the reason, if the stream must stop.  Other trouble raises an error. */
extern bool changelog_topics_prepare(Failure *failure);
extern bool changelog_topics_watch(Failure *failure); /* never waits */

/* Whether Kafka keeps dedup entries for as long as the stream does.  False if it does not say. */
extern bool changelog_topics_retain_enough(Failure *failure);

#endif
