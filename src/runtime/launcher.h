/*
 * launcher.h
 *		The one process that starts all the others but workers.
 */
#ifndef KAFKASTREAM_RUNTIME_LAUNCHER_H
#define KAFKASTREAM_RUNTIME_LAUNCHER_H

extern void launcher_register(void);

#endif
