/*
 * choice.h
 *		Settings that take one of a few words.
 */
#ifndef KAFKASTREAM_COMMON_CHOICE_H
#define KAFKASTREAM_COMMON_CHOICE_H

#define CHOICES(...) ((const char *const[]) {__VA_ARGS__, NULL})

/* Its index among `choices`, which end in NULL.  For another value, an error lists them. */
extern int choice_find(const char *setting, const char *value, const char *const *choices);

#endif
