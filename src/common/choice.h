/*
 * choice.h
 *		Settings that take one of a few words.
 */
#ifndef KAFKASTREAM_COMMON_CHOICE_H
#define KAFKASTREAM_COMMON_CHOICE_H

#define CHOICES(...) ((const char *const[]) {__VA_ARGS__, NULL})

/*
 * Returns the index of `value` among `choices`, which end in NULL.  If it is not there, raises an
 * error that names the setting and lists the choices.
 */
extern int choice_find(const char *setting, const char *value, const char *const *choices);

#endif
