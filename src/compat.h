/*
 * compat.h
 *		Every difference between the PostgreSQL versions that we build against.
 */
#ifndef KAFKASTREAM_COMPAT_H
#define KAFKASTREAM_COMPAT_H

#include "fmgr.h"

#if PG_VERSION_NUM < 150000
#error "kafkastream needs PostgreSQL 15 or later"
#endif

/* The library hides its symbols, and before 16 PGDLLEXPORT does not undo that. */
#define KS_EXPORT __attribute__((visibility("default")))

#define KS_FUNCTION(name) \
	extern KS_EXPORT Datum name(PG_FUNCTION_ARGS); \
	extern KS_EXPORT const Pg_finfo_record *CppConcat(pg_finfo_, name)(void); \
	PG_FUNCTION_INFO_V1(name)

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define compat_function_aclcheck(oid, role, mode) \
	object_aclcheck(ProcedureRelationId, oid, role, mode)
#define compat_server_aclcheck(oid, role, mode) \
	object_aclcheck(ForeignServerRelationId, oid, role, mode)
#define compat_owns_database(oid, role) object_ownercheck(DatabaseRelationId, oid, role)
#define compat_can_set_role(member, role) member_can_set_role(member, role)
#define compat_parse_name(string) stringToQualifiedNameList(string, NULL)
#else
#define compat_function_aclcheck(oid, role, mode) pg_proc_aclcheck(oid, role, mode)
#define compat_server_aclcheck(oid, role, mode) pg_foreign_server_aclcheck(oid, role, mode)
#define compat_owns_database(oid, role) pg_database_ownercheck(oid, role)
#define compat_can_set_role(member, role) is_member_of_role(member, role)
#define compat_parse_name(string) stringToQualifiedNameList(string)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_index_beginscan(table, index, snapshot, keys) \
	index_beginscan(table, index, snapshot, NULL, keys, 0)
#else
#define compat_index_beginscan(table, index, snapshot, keys) \
	index_beginscan(table, index, snapshot, keys, 0)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_create_wait_set(events) CreateWaitEventSet(NULL, events)
#define COMPAT_OWNER_NEEDS_LOGIN false
#define COMPAT_CONNECT_FLAGS BGWORKER_BYPASS_ROLELOGINCHECK
#else
#define compat_create_wait_set(events) CreateWaitEventSet(TopMemoryContext, events)
#define COMPAT_OWNER_NEEDS_LOGIN true
#define COMPAT_CONNECT_FLAGS 0
#endif

#endif
