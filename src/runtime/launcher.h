/*
 * launcher.h
 *		Starts all of our background processes except workers, which consumers start.
 */
#ifndef KAFKASTREAM_RUNTIME_LAUNCHER_H
#define KAFKASTREAM_RUNTIME_LAUNCHER_H

/* Has the postmaster run the launcher.  Call it while the library is being preloaded. */
extern void launcher_register(void);

#endif
