/*
 * event.h
 *		Checks execution reports, and turns them into events.
 */
#ifndef KAFKASTREAM_ORDERS_EVENT_H
#define KAFKASTREAM_ORDERS_EVENT_H

#include "kafkastream.h"
#include "utils/date.h"
#include "utils/fmgrprotos.h"
#include "utils/numeric.h"

typedef enum EventKind
{
	EVENT_ORDER = 'O',
	EVENT_FILL = 'F',
	EVENT_CANCEL = 'C'
} EventKind;

/* What an order event or a fill says. */
typedef struct Facts
{
	TimestampTz time;
	text *exec_id;
	Numeric quantity;
	Numeric price;	/* of a fill */
	text *currency; /* may be NULL */
	NullableDatum trade_date;
} Facts;

typedef struct Event
{
	EventKind kind;
	text *root_id;
	text *order_id;
	Facts facts;
	struct Order *order; /* set by book_open() */
} Event;

/*
 * Returns an event for each report, in order, or raises an error for a bad report.  The events
 * point into the array.
 */
extern Event *event_read_all(ArrayType *reports, int *count);

/* Ids and currencies compare as bytes. */
static inline int
compare_texts(const text *a, const text *b)
{
	int a_size = (int) VARSIZE_ANY_EXHDR(a);
	int b_size = (int) VARSIZE_ANY_EXHDR(b);
	int order = memcmp(VARDATA_ANY(a), VARDATA_ANY(b), Min(a_size, b_size));

	return order != 0 ? order : a_size - b_size;
}

static inline int
compare_numbers(Numeric a, Numeric b)
{
	return DatumGetInt32(DirectFunctionCall2(numeric_cmp, NumericGetDatum(a), NumericGetDatum(b)));
}

#endif
