/*
 * ddl.h
 *		Gets our processes out of the way of commands that need a database or the extension alone.
 */
#ifndef KAFKASTREAM_RUNTIME_DDL_H
#define KAFKASTREAM_RUNTIME_DDL_H

extern void ddl_install_hook(void);

#endif
