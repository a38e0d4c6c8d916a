/*
 * server.c
 *		A cluster's options, from its foreign server and a role's user mapping.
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

static ForeignServer *
find(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	if (!server)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("server \"%s\" does not exist", name),
				errhint("Create it with CREATE SERVER %s FOREIGN DATA WRAPPER kafkastream OPTIONS "
						"(\"bootstrap.servers\" 'host:9092').",
						quote_identifier(name)));
	if (strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, "kafkastream") != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("server \"%s\" is not a Kafka cluster", name),
				errhint("Name a server of the foreign-data wrapper kafkastream."));
	return server;
}

Oid
server_mapping(const char *name, Oid role)
{
	const ForeignServer *server = find(name);

	if (compat_server_aclcheck(server->serverid, role, ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign server %s", name),
				errhint("Run GRANT USAGE ON FOREIGN SERVER %s TO %s.", quote_identifier(name),
						quote_identifier(GetUserNameFromId(role, false))));
	if (has_mapping(role, server->serverid))
		return role;

	/* SASL cannot work until there is a mapping, and it may well be the role's own that is made. */
	return !has_mapping(InvalidOid, server->serverid) && uses_sasl(server) ? role : InvalidOid;
}

List *
server_mapping_options(const char *name, Oid mapping)
{
	ForeignServer *server = find(name);

	if (!has_mapping(mapping, server->serverid) && !has_mapping(InvalidOid, server->serverid))
		return server->options;
	return list_concat(server->options, GetUserMapping(mapping, server->serverid)->options);
}

List *
server_options(const char *name, Oid role)
{
	return server_mapping_options(name, server_mapping(name, role));
}
