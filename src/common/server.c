/*
 * server.c
 *		A cluster's or an HTTP service's options, from its foreign server and a role's user mapping.
 *
 * A Kafka cluster is a foreign server, and credentials for it are in user mappings.  A role gets
 * the server's options, followed by those of its own mapping or else of the PUBLIC one.  Roles that
 * use the same mapping can share a publisher, which is why server_mapping() is a call of its own.
 */
#include "postgres.h"

#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "common/option_list.h"
#include "common/server.h"

static bool
has_mapping(Oid role, Oid server)
{
	return SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(role),
								 ObjectIdGetDatum(server));
}

static bool
uses_sasl(const ForeignServer *server)
{
	const char *protocol = option_list_value(server->options, "security.protocol");

	return protocol && strcasestr(protocol, "sasl");
}

typedef struct Wrapper
{
	const char *name;
	const char *noun;
	const char *sample_options;
} Wrapper;

static const Wrapper kafka = {"kafkastream", "a Kafka cluster",
							  "\"bootstrap.servers\" 'host:9092'"};
static const Wrapper http = {"kafkastream_http", "an HTTP service",
							 "url 'https://api.example.com/'"};

/* Raises an error unless the server exists and belongs to that foreign-data wrapper. */
static ForeignServer *
find_server(const char *name, const Wrapper *wrapper)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	if (!server)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("server \"%s\" does not exist", name),
				errhint("Create it with CREATE SERVER %s FOREIGN DATA WRAPPER %s OPTIONS (%s).",
						quote_identifier(name), wrapper->name, wrapper->sample_options));
	if (strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, wrapper->name) != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("server \"%s\" is not %s", name, wrapper->noun),
				errhint("Name a server of the foreign-data wrapper %s.", wrapper->name));
	return server;
}

static void
check_usage(const ForeignServer *server, Oid role)
{
	if (compat_server_aclcheck(server->serverid, role, ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign server %s", server->servername),
				errhint("Run GRANT USAGE ON FOREIGN SERVER %s TO %s.",
						quote_identifier(server->servername),
						quote_identifier(GetUserNameFromId(role, false))));
}

static List *
all_options(ForeignServer *server, Oid mapping)
{
	if (!has_mapping(mapping, server->serverid) && !has_mapping(InvalidOid, server->serverid))
		return server->options;
	return list_concat(server->options, GetUserMapping(mapping, server->serverid)->options);
}

Oid
server_mapping(const char *name, Oid role)
{
	const ForeignServer *server = find_server(name, &kafka);

	check_usage(server, role);
	if (has_mapping(role, server->serverid))
		return role;

	/* SASL cannot work without a mapping.  Until there is one, expect it to be the role's own. */
	return !has_mapping(InvalidOid, server->serverid) && uses_sasl(server) ? role : InvalidOid;
}

List *
server_mapping_options(const char *name, Oid mapping)
{
	return all_options(find_server(name, &kafka), mapping);
}

List *
server_options(const char *name, Oid role)
{
	return server_mapping_options(name, server_mapping(name, role));
}

List *
server_http_options(const char *name, Oid role)
{
	ForeignServer *server = find_server(name, &http);

	check_usage(server, role);
	return all_options(server, role);
}
