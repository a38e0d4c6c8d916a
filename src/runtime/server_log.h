/*
 * server_log.h
 *		Keeps control characters out of what our background processes log.
 */
#ifndef KAFKASTREAM_RUNTIME_SERVER_LOG_H
#define KAFKASTREAM_RUNTIME_SERVER_LOG_H

extern void server_log_install_hook(void);

#endif
