/*
 * login.c
 *		Keeps the clients that log in with OAUTHBEARER supplied with tokens.
 *
 * librdkafka asks for tokens through a callback, which would run on one of its threads, or only
 * while somebody polls the client.  Neither suits us, so we ignore its requests.  The main thread
 * instead hands every open client the token from common/token.c whenever that has changed.  That is
 * at half of a token's life, and librdkafka would ask only at four fifths.
 */
#include "postgres.h"

#include <librdkafka/rdkafka.h>

#include "lib/ilist.h"
#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "common/clock.h"
#include "common/oauth.h"
#include "common/option_list.h"
#include "common/record.h"
#include "kafka/aws_token.h"
#include "kafka/client.h"
#include "kafka/login.h"
#include "kafka/options.h"

#define CHECK_INTERVAL MILLISECONDS(100)

/* A message may hold only the start of a token, so we look for this many characters. */
#define RECOGNIZED_LENGTH 12

/* A broker's refusal can quote a token that we have replaced since, so we look for this many. */
#define RECOGNIZED_TOKENS 8

struct Login
{
	dlist_node node;
	MemoryContext context; /* holds all of this */
	TokenMaker make;
	List *options;
	const char **extensions; /* names and values in turn */
	int extension_strings;
	Token first_token; /* good only until login_attach() */

	rd_kafka_t *handle;
	pg_atomic_uint32 *was_refused;
	char *token;					   /* the last that the handle was given, or NULL */
	char failure[CLIENT_MESSAGE_SIZE]; /* empty while that token is good */
	char hint[CLIENT_MESSAGE_SIZE];

	char starts[RECOGNIZED_TOKENS][RECOGNIZED_LENGTH + 1]; /* of the latest tokens, as a ring */
	uint64 tokens_given;
};

static dlist_head logins = DLIST_STATIC_INIT(logins);

static Token
lack_method(List *options)
{
	return token_failure("Set it on the server, to 'oidc' or 'aws_msk_iam'.",
						 "OAUTHBEARER needs option \"sasl.oauthbearer.method\"");
}

/*
 * Splits a list such as "logicalCluster=lkc-1,identityPoolId=pool-2".  As in librdkafka, "\,"
 * stands for a comma, and neither white space around a pair nor an item without "=" counts.
 */
static void
parse_extensions(Login *login, const char *list)
{
	login->extensions = palloc((strlen(list) + 2) * sizeof(char *));
	while (*(list += strspn(list, ", \t\r\n")))
	{
		StringInfoData pair;
		char *equals;

		initStringInfo(&pair);
		for (; *list && *list != ','; list++)
		{
			list += list[0] == '\\' && list[1];
			appendStringInfoChar(&pair, *list);
		}
		while (pair.len > 0 && strchr(" \t\r\n", pair.data[pair.len - 1]))
			pair.data[--pair.len] = '\0';
		if (!(equals = strchr(pair.data, '=')))
			continue;
		*equals = '\0';
		login->extensions[login->extension_strings++] = pair.data;
		login->extensions[login->extension_strings++] = equals + 1;
	}
}

Login *
login_prepare(List *options)
{
	const char *protocol = option_list_value(options, "security.protocol");
	const char *mechanism = options_mechanism(options);
	const char *method = option_list_value(options, "sasl.oauthbearer.method");
	const char *extensions = option_list_value(options, "sasl.oauthbearer.extensions");
	MemoryContext caller;
	Login *login;
	ListCell *cell;

	if (!protocol || !strcasestr(protocol, "sasl") || !mechanism ||
		strcmp(mechanism, "OAUTHBEARER") != 0)
		return NULL;

	caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "kafkastream client's login", ALLOCSET_SMALL_SIZES));
	login = palloc0(sizeof(Login));
	login->context = CurrentMemoryContext;
	login->make = lack_method;
	if (method && pg_strcasecmp(method, "oidc") == 0)
		login->make = oauth_token_for_brokers;
	else if (method && pg_strcasecmp(method, "aws_msk_iam") == 0)
		login->make = aws_token_make;

	/* Clients that differ only in their other options share a token. */
	foreach (cell, options)
	{
		if (options_flags(lfirst_node(DefElem, cell)->defname) & OPTION_LOGIN)
			login->options = lappend(login->options, copyObjectImpl(lfirst(cell)));
	}
	if (extensions)
		parse_extensions(login, extensions);
	MemoryContextSwitchTo(caller);

	login->first_token = token_get(login->make, login->options, true);
	return login;
}

/* Gives the handle the token, unless it has that one already. */
static void
supply(Login *login, Token token)
{
	char reason[CLIENT_MESSAGE_SIZE / 2];
	char *copy;

	strlcpy(login->failure, token.value ? "" : token.failure, sizeof(login->failure));
	strlcpy(login->hint, token.value ? "" : token.hint, sizeof(login->hint));
	if (!token.value || (login->token && strcmp(login->token, token.value) == 0))
		return;

	/* librdkafka only logs the principal's name.  Brokers take the principal from the token. */
	if (rd_kafka_oauthbearer_set_token(
			login->handle, token.value, record_time_to_kafka(token.expires_at), "kafkastream",
			login->extensions, login->extension_strings, reason, sizeof(reason)))
	{
		snprintf(login->failure, sizeof(login->failure), "could not use the token: %s", reason);
		strlcpy(login->hint,
				"Check \"sasl.oauthbearer.extensions\", which is a list such as 'a=1,b=2'.",
				sizeof(login->hint));
		return;
	}
	copy = MemoryContextStrdup(login->context, token.value);
	if (login->token)
		pfree(login->token);
	login->token = copy;
	strlcpy(login->starts[login->tokens_given++ % RECOGNIZED_TOKENS], copy, RECOGNIZED_LENGTH + 1);
}

void
login_attach(Login *login, rd_kafka_t *handle, pg_atomic_uint32 *was_refused)
{
	login->handle = handle;
	login->was_refused = was_refused;
	supply(login, login->first_token);
	MemoryContextSetParent(login->context, TopMemoryContext);
	dlist_push_tail(&logins, &login->node);
}

static void
notice_refusal(Login *login)
{
	if (pg_atomic_exchange_u32(login->was_refused, false))
		token_doubt(login->make, login->options);
}

void
login_close(Login *login)
{
	notice_refusal(login);
	dlist_delete(&login->node);
	MemoryContextDelete(login->context);
}

void
login_renew_all(void)
{
	static Instant check_at = 0;
	dlist_iter each;

	if (dlist_is_empty(&logins) || clock_coarse() < check_at)
		return;
	check_at = clock_coarse() + CHECK_INTERVAL;
	dlist_foreach (each, &logins)
	{
		Login *login = dlist_container(Login, node, each.cur);

		notice_refusal(login);

		/* The client's last error may quote a token.  Blank it while we still recognize it. */
		client_scrub_trouble(rd_kafka_opaque(login->handle));
		supply(login, token_get(login->make, login->options, false));
	}
}

bool
login_trouble(const Login *login, char **message, char **hint)
{
	if (!login->failure[0])
		return false;
	*message = pstrdup(login->failure);
	*hint = pstrdup(login->hint);
	return true;
}

bool
login_has_failed(const Login *login)
{
	return !login->token;
}

void
login_scrub(const Login *login, char *text)
{
	for (uint64 i = 0; i < Min(login->tokens_given, RECOGNIZED_TOKENS); i++)
	{
		for (char *at = text; (at = strstr(at, login->starts[i]));)
		{
			size_t length = strcspn(at, " ");

			memset(at, '*', length);
			at += length;
		}
	}
}
