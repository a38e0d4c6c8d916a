/*
 * survey.h
 *		Reads a sample as a stream would, and counts what decides the table's design.
 */
#ifndef KAFKASTREAM_API_INFER_SURVEY_H
#define KAFKASTREAM_API_INFER_SURVEY_H

#include "api/infer/columns.h"

/* One of the source tables that share a topic of Maxwell's or Canal's. */
typedef struct SourceTable
{
	char *database;
	char *name;
	int events;
} SourceTable;

typedef struct Survey
{
	const FormatOptions *options;
	Columns *columns;
	Seen whole; /* all values, as if for one column */

	/* Counts of records. */
	int tombstones;
	int unreadable;
	int lists;		 /* the value is an array */
	int empty_lists; /* and that array is empty */
	int with_lines;	 /* several JSON values follow one another */
	int with_several_rows;
	int not_rows;	 /* the value is, or lists, something other than an object */
	Failure failure; /* of the first that is unreadable */

	int truncates;
	bool has_schema;
	bool is_mongodb;

	/* The Outline of each field of the key.  NIL unless every row has a key of the same fields. */
	List *key;

	List *tables;			  /* SourceTable */
	const SourceTable *table; /* if there are several, the only one that was surveyed */
} Survey;

/* The sample must have a format. */
extern Survey *survey_sample(const Sample *sample);

#endif
