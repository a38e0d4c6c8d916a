/*
 * book.h
 *		The orders that a batch concerns: read once, changed in memory, and written once.
 */
#ifndef KAFKASTREAM_ORDERS_BOOK_H
#define KAFKASTREAM_ORDERS_BOOK_H

#include "event.h"

/* This many of an order's fills are kept in its own row. */
#define FIRST_FILLS 8

/* The time of a cancel or a completion that has not happened. */
#define NEVER DT_NOEND

typedef struct Total
{
	Numeric quantity;
	Numeric value; /* the sum of quantity times price */
} Total;

typedef struct Order
{
	struct Order *root; /* itself, for a root */
	text *root_id;
	text *child_id; /* empty for a root */

	/* Whoever changes one of these sets `changed`. */
	const Facts *terms; /* from the winning order event; NULL until one comes */
	Total filled;		/* for a root, includes the fills of its children */
	TimestampTz cancelled_at;
	TimestampTz completed_at;
	bool changed;

	TimestampTz first_processed_at; /* of a root */

	/* The rest is for book.c. */
	Facts *first_fills[FIRST_FILLS];
	int first_fill_count;
	bool has_later_fills; /* the table later_fill has rows for it */
	List *new_later_fills;
	bool is_stored;
	ItemPointerData address; /* ctid and xmin of the stored row */
	Datum version;
} Order;

typedef struct Book Book;

/* Loads or creates each event's order, and sets event->order.  SPI must be connected. */
extern Book *book_open(Event *events, int count, TimestampTz now);

/* Writes the new and changed orders, and their new fills. */
extern void book_save(Book *book);

/*
 * Adds the event's fill to its order, and returns NULL.  If the order already has a fill with that
 * id, returns that fill instead.  The order's totals are left to the caller.
 */
extern const Facts *book_add_fill(Book *book, Event *event);

/* Changes the currency of a fill that book_add_fill() returned. */
extern void book_set_currency(Book *book, Order *order, const Facts *fill, text *currency);

/* Sums the order's own fills, not its children's, with after < time <= until. */
extern Total book_sum_fills(Book *book, const Order *order, TimestampTz after, TimestampTz until);

static inline Total
total_of(const Facts *fill)
{
	return (Total) {fill->quantity, DatumGetNumeric(DirectFunctionCall2(
										numeric_mul, NumericGetDatum(fill->quantity),
										NumericGetDatum(fill->price)))};
}

/* `operation` is numeric_add or numeric_sub. */
static inline void
total_change(Total *total, PGFunction operation, Total by)
{
	total->quantity = DatumGetNumeric(DirectFunctionCall2(
		operation, NumericGetDatum(total->quantity), NumericGetDatum(by.quantity)));
	total->value = DatumGetNumeric(
		DirectFunctionCall2(operation, NumericGetDatum(total->value), NumericGetDatum(by.value)));
}

#endif
