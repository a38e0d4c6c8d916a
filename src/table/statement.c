/*
 * statement.c
 *		The text of the statement that writes a run of changes, for sql.c.
 *
 * The target is "t", and the run's rows are "r".  For a table (id, qty, note) whose key is id, a
 * run of upserts that leave out note becomes, in short:
 *
 *		WITH u AS (UPDATE orders t SET qty = r.c1 FROM rows r WHERE t.id = r.c0 RETURNING r.n)
 *		INSERT INTO orders AS t (id, qty) SELECT r.c0, r.c1 FROM rows r WHERE r.n NOT IN (u)
 *		ON CONFLICT (id) DO UPDATE SET qty = excluded.qty
 *
 * The text holds only names from the catalog, never anything from a record.  Operators are written
 * with their schemas, so that the search path cannot change them.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/rls.h"

#include "table/defaults.h"
#include "table/statement.h"

#define ROWS STATEMENT_ROWS

static const char *
name_of(const StatementSpec *spec, int column)
{
	return quote_identifier(NameStr(TupleDescAttr(spec->target->desc, column)->attname));
}

/* Lists the chosen columns by name, as "id, qty"; or with `alias` "r", as "r.c0, r.c2". */
static char *
list_columns(const StatementSpec *spec, const bool *chosen, const char *alias)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < spec->target->desc->natts; i++)
	{
		if (chosen[i])
			appendStringInfo(&list, "%s%s", list.len ? ", " : "",
							 alias ? psprintf("%s.c%d", alias, i) : name_of(spec, i));
	}
	return list.data;
}

/* The column's value in the row that INSERT proposed, or else in the rows as "r". */
static char *
new_value(const StatementSpec *spec, int column, bool from_excluded)
{
	return from_excluded ? psprintf("excluded.%s", name_of(spec, column))
						 : psprintf("r.c%d", column);
}

/* Joins the table as "t" to the rows as "r", by the index's own operators. */
static char *
same_key(const StatementSpec *spec)
{
	StringInfoData condition;

	initStringInfo(&condition);
	for (int i = 0; i < spec->target->key_count; i++)
	{
		const KeyColumn *key = &spec->target->keys[i];
		Oid type = TupleDescAttr(spec->target->desc, key->column)->atttypid;

		appendStringInfoString(&condition, i > 0 ? " AND " : "");
		generate_operator_clause(&condition, psprintf("t.%s", name_of(spec, key->column)), type,
								 key->equality, psprintf("r.c%d", key->column), type);
	}
	return condition.data;
}

/*
 * As new_value(), but in a sparse statement, the old value if the record lacks the column.  There,
 * ON CONFLICT is reached only if another transaction has just inserted the key.
 */
static char *
value_to_set(const StatementSpec *spec, int column, bool from_excluded)
{
	char *given;

	if (!spec->shape.is_sparse || !spec->is_optional[column])
		return new_value(spec, column, from_excluded);
	given = psprintf("pg_catalog.get_byte(r.given, %d) OPERATOR(pg_catalog.=) 1", column);
	if (from_excluded)
		given = psprintf("(SELECT %s FROM " ROWS " r WHERE %s)", given, same_key(spec));
	return psprintf("CASE WHEN %s THEN %s ELSE t.%s END", given,
					new_value(spec, column, from_excluded), name_of(spec, column));
}

/* The list for SET, as "qty = excluded.qty" or as "qty = r.c2".  Empty if no column is set. */
static char *
list_assignments(const StatementSpec *spec, const bool *chosen, bool from_excluded)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < spec->target->desc->natts; i++)
	{
		if (table_target_updates(spec->target, chosen, i))
			appendStringInfo(&list, "%s%s = %s", list.len ? ", " : "", name_of(spec, i),
							 value_to_set(spec, i, from_excluded));
	}
	return list.data;
}

/*
 * A further condition, that the change's version is not lower than that of the row "t".  The change
 * is the row that INSERT proposed, or else "r".  Empty if the run has no versions.
 */
static char *
and_not_stale(const StatementSpec *spec, bool from_excluded)
{
	int column = spec->target->version;
	StringInfoData less;
	Oid type;

	if (column < 0 || !spec->shape.present[column])
		return "";
	type = TupleDescAttr(spec->target->desc, column)->atttypid;
	initStringInfo(&less);
	generate_operator_clause(&less, new_value(spec, column, from_excluded), type,
							 spec->target->version_less, psprintf("t.%s", name_of(spec, column)),
							 type);
	return psprintf(" AND (%s) IS NOT TRUE", less.data);
}

/* A further condition, that the option "deleted_at" has not marked the row "t" as deleted. */
static char *
and_not_deleted(const StatementSpec *spec)
{
	if (spec->target->deleted_at < 0)
		return "";
	return psprintf(" AND t.%s IS NULL", name_of(spec, spec->target->deleted_at));
}

/* Without a key, a conflict in any unique index counts.  `conditions` starts with AND, or is empty.
 */
static char *
on_conflict(const StatementSpec *spec, const char *assignments, const char *conditions)
{
	const char *key =
		spec->target->key ? psprintf("(%s) ", list_columns(spec, spec->target->is_key, NULL)) : "";

	if (assignments[0] == '\0')
		return psprintf(" ON CONFLICT %sDO NOTHING", key);
	return psprintf(" ON CONFLICT %sDO UPDATE SET %s%s%s", key, assignments,
					conditions[0] ? " WHERE true" : "", conditions);
}

/*
 * Whether ON CONFLICT alone would not do.  It checks constraints on the row that it would insert,
 * so a record that leaves out a NOT NULL column would fail even though its row exists.
 */
static bool
must_update_first(const StatementSpec *spec)
{
	TupleDesc desc = spec->target->desc;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!spec->shape.present[i] && !attribute->attisdropped && !attribute->attgenerated &&
			(!table_defaults_has(attribute) || (desc->constr && desc->constr->num_check > 0)))
			return true;
	}
	return spec->shape.is_sparse;
}

/* Defines "u", the numbers of the rows that were found and updated. */
static char *
with_update(const StatementSpec *spec)
{
	char *assignments = list_assignments(spec, spec->shape.present, false);

	if (assignments[0] == '\0')
		return psprintf("WITH u AS (SELECT r.n FROM %s%s t, " ROWS " r WHERE %s) ", spec->only,
						spec->table, same_key(spec));
	return psprintf("WITH u AS (UPDATE %s%s t SET %s FROM " ROWS " r WHERE %s%s%s RETURNING r.n) ",
					spec->only, spec->table, assignments, same_key(spec),
					and_not_stale(spec, false),
					spec->shape.kind == CHANGE_UPDATE ? and_not_deleted(spec) : "");
}

#define NOT_UPDATED " WHERE NOT (r.n OPERATOR(pg_catalog.=) ANY (SELECT n FROM u))"

/*
 * A further condition for inserting a row that was not updated.  A trigger or a lower version may
 * have skipped the update, and that row must not be taken for a new one.  Because of FOR KEY SHARE,
 * a row does not count as existing if another transaction has deleted it, or if a policy forbids
 * updating it.
 */
static char *
not_skipped(const StatementSpec *spec)
{
	Relation relation = spec->target->relation;

	if (relation->rd_rel->relkind == RELKIND_RELATION && spec->target->version < 0 &&
		!(relation->trigdesc && relation->trigdesc->trig_update_before_row))
		return "";
	return psprintf(" AND NOT EXISTS (SELECT FROM %s%s t WHERE %s FOR KEY SHARE)", spec->only,
					spec->table, same_key(spec));
}

/* The statement for CHANGE_WRITE. */
static char *
write_text(const StatementSpec *spec)
{
	char *names = list_columns(spec, spec->shape.present, NULL);
	char *insert = psprintf(
		"INSERT INTO %s AS t %s OVERRIDING SYSTEM VALUE SELECT %s FROM " ROWS " r", spec->table,
		names[0] ? psprintf("(%s)", names) : "", list_columns(spec, spec->shape.present, "r"));
	char *conflict;

	if (spec->target->options->mode == TARGET_INSERT)
		return insert;
	if (spec->target->options->mode == TARGET_INSERT_IGNORE)
		return psprintf("%s%s", insert, on_conflict(spec, "", ""));
	conflict = on_conflict(spec, list_assignments(spec, spec->shape.present, true),
						   and_not_stale(spec, true));
	if (must_update_first(spec))
		return psprintf("%s%s" NOT_UPDATED "%s%s", with_update(spec), insert, not_skipped(spec),
						conflict);
	return psprintf("%s%s", insert, conflict);
}

/*
 * The statement for CHANGE_UPDATE, which returns a row for each change that found nothing to
 * update.  A trigger or a lower version may skip an update on purpose.  But a row that a policy
 * forbids us to update, or that is marked as deleted, must not pass for updated.
 */
static char *
update_text(const StatementSpec *spec)
{
	bool has_policies = check_enable_rls(spec->target->oid, InvalidOid, true) == RLS_ENABLED;

	return psprintf("%sSELECT FROM " ROWS " r" NOT_UPDATED " AND NOT EXISTS (SELECT FROM %s%s t"
					" WHERE %s AND (%s%s OR NOT (true%s)))",
					with_update(spec), spec->only, spec->table, same_key(spec),
					has_policies ? "false" : "true", and_not_deleted(spec),
					and_not_stale(spec, false));
}

/* The statement for CHANGE_DELETE.  Under "deleted_at", a second delete keeps the first time. */
static char *
delete_text(const StatementSpec *spec)
{
	int column = spec->target->deleted_at;
	int version = spec->target->version;

	if (column < 0)
		return psprintf("DELETE FROM %s%s t USING " ROWS " r WHERE %s%s", spec->only, spec->table,
						same_key(spec), and_not_stale(spec, false));
	if (version < 0 || !spec->shape.present[version])
		return psprintf("UPDATE %s%s t SET %s = r.c%d FROM " ROWS " r WHERE %s%s", spec->only,
						spec->table, name_of(spec, column), column, same_key(spec),
						and_not_deleted(spec));
	return psprintf("UPDATE %s%s t SET %s = COALESCE(t.%s, r.c%d), %s = r.c%d FROM " ROWS
					" r WHERE %s%s",
					spec->only, spec->table, name_of(spec, column), name_of(spec, column), column,
					name_of(spec, version), version, same_key(spec), and_not_stale(spec, false));
}

/* TRUNCATE would lock readers out, and show an empty table to those that began earlier. */
static char *
truncate_text(const StatementSpec *spec)
{
	int column = spec->target->deleted_at;

	if (column < 0)
		return psprintf("DELETE FROM %s%s", spec->only, spec->table);
	return psprintf("UPDATE %s%s t SET %s = r.c%d FROM " ROWS " r WHERE true%s", spec->only,
					spec->table, name_of(spec, column), column, and_not_deleted(spec));
}

/*
 * The statement for CHANGE_MOVE, whose row 0 has the old key and row 1 the new.  It deletes and
 * inserts, because UPDATE cannot change an identity that is always generated.  A row that has the
 * new key already is kept, unless it is marked as deleted.
 */
static char *
move_text(const StatementSpec *spec)
{
	const Target *target = spec->target;
	bool *stored = palloc(target->desc->natts * sizeof(bool));
	StringInfoData values;
	char *conflict;

	initStringInfo(&values);
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);

		stored[i] = !attribute->attisdropped && !attribute->attgenerated;
		if (stored[i])
			appendStringInfo(&values, "%s%s", values.len ? ", " : "",
							 target->is_key[i] ? psprintf("r.c%d", i)
											   : psprintf("d.%s", name_of(spec, i)));
	}
	conflict =
		target->deleted_at < 0
			? on_conflict(spec, "", "")
			: on_conflict(spec, list_assignments(spec, stored, true),
						  psprintf(" AND t.%s IS NOT NULL", name_of(spec, target->deleted_at)));
	return psprintf("WITH d AS (DELETE FROM %s%s t USING " ROWS " r"
					" WHERE r.n OPERATOR(pg_catalog.=) 0 AND %s%s%s RETURNING t.*)"
					" INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM d, " ROWS " r"
					" WHERE r.n OPERATOR(pg_catalog.=) 1%s",
					spec->only, spec->table, same_key(spec), and_not_stale(spec, false),
					and_not_deleted(spec), spec->table, list_columns(spec, stored, NULL),
					values.data, conflict);
}

char *
table_statement_text(const StatementSpec *spec)
{
	switch (spec->shape.kind)
	{
		case CHANGE_WRITE:
			return write_text(spec);
		case CHANGE_UPDATE:
			return update_text(spec);
		case CHANGE_DELETE:
			return delete_text(spec);
		case CHANGE_MOVE:
			return move_text(spec);
		case CHANGE_TRUNCATE:
			return truncate_text(spec);
		case CHANGE_NONE:
			break;
	}
	elog(ERROR, "an empty change has no statement");
}
