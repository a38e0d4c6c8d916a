/*
 * settings.h
 *		The configuration parameters whose names begin with "kafkastream.".
 */
#ifndef KAFKASTREAM_COMMON_SETTINGS_H
#define KAFKASTREAM_COMMON_SETTINGS_H

extern bool settings_enabled;
extern int settings_max_workers;
extern int settings_buffer_kilobytes;
extern int settings_outbox_kilobytes;

extern void settings_define(void);

/* kafkastream.node_name, or the host and port if that is empty. */
extern const char *settings_node_name(void);

#endif
