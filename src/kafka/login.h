/*
 * login.h
 *		Keeps the clients that log in with OAUTHBEARER supplied with tokens.
 */
#ifndef KAFKASTREAM_KAFKA_LOGIN_H
#define KAFKASTREAM_KAFKA_LOGIN_H

#include "nodes/pg_list.h"
#include "port/atomics.h"

typedef struct Login Login;

/*
 * Obtains the first token, which can take seconds.  Returns NULL if the options ask for another
 * mechanism.  A failure is no error: login_trouble() reports it, and login_renew_all() tries again.
 * The login goes with the current memory context, unless login_attach() follows.
 */
extern Login *login_prepare(List *options);

/*
 * Supplies the handle with tokens until login_close().  Any thread may set *was_refused, to say
 * that a broker has refused the token.
 */
struct rd_kafka_s;
extern void login_attach(Login *login, struct rd_kafka_s *handle, pg_atomic_uint32 *was_refused);

/* Never waits and raises no error. */
extern void login_close(Login *login);

/* Renews the tokens that are due.  Every loop that keeps a client open must call this regularly. */
extern void login_renew_all(void);

/* If the client has no usable token, gives the reason and a hint, both palloc'd, and returns true.
 */
extern bool login_trouble(const Login *login, char **message, char **hint);

/* Whether the client has never had a token, and so cannot have connected. */
extern bool login_has_failed(const Login *login);

/* Blanks the latest tokens out of the text. */
extern void login_scrub(const Login *login, char *text);

#endif
