/*
 * match.c
 *		The batch processor, and the rules of matching.
 *
 * A hierarchy is a root order and its children.  An order event gives an order's terms, a fill adds
 * to the totals of its order and of the root, and a cancel takes back the order's fills that are
 * timed after it.  When a root's filled quantity first reaches its ordered quantity, the hierarchy
 * is complete, and a record announces that.
 *
 * We check for completion after each event, not at the end of the batch.  So a root that is filled,
 * and then loses a fill to a cancel, completes wherever the batch happens to end.  Apart from
 * completion, the rules give the same outcome in any order of arrival.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "book.h"
#include "completion.h"
#include "database.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(orders_process);

/*
 * Whether order event `a` replaces `b` as the order's terms.  The later time wins.  The other
 * fields only break ties, so that the order of arrival never decides.  A null sorts last.
 */
static bool
supersedes(const Facts *a, const Facts *b)
{
	int order = a->time != b->time ? (a->time > b->time ? 1 : -1) : 0;

	if (order == 0)
		order = compare_texts(a->exec_id, b->exec_id);
	if (order == 0)
		order = compare_numbers(a->quantity, b->quantity);
	if (order == 0)
		order = a->currency && b->currency ? compare_texts(a->currency, b->currency)
										   : !a->currency - !b->currency;
	if (order != 0)
		return order > 0;
	if (a->trade_date.isnull || b->trade_date.isnull)
		return !b->trade_date.isnull;
	return DatumGetDateADT(a->trade_date.value) > DatumGetDateADT(b->trade_date.value);
}

static void
apply_order(const Event *event)
{
	Order *order = event->order;

	if (order->terms && !supersedes(&event->facts, order->terms))
		return;
	order->terms = &event->facts;
	order->changed = true;
}

/* Adds to or subtracts from the order's filled totals, and its root's. */
static void
change_totals(Order *order, PGFunction operation, Total by)
{
	total_change(&order->filled, operation, by);
	order->changed = true;
	if (order->root != order)
		change_totals(order->root, operation, by);
}

static char *
describe_fill(const Facts *fill)
{
	return psprintf(
		"%s at %s on %s",
		DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(fill->quantity))),
		DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(fill->price))),
		DatumGetCString(DirectFunctionCall1(timestamptz_out, TimestampTzGetDatum(fill->time))));
}

/*
 * Counts a new fill, unless it is timed after the order's cancel.  A repeated fill is not counted
 * again, and is a bad record if its time, quantity or price differs.
 */
static void
apply_fill(Book *book, Event *event)
{
	const Facts *fill = &event->facts;
	const Facts *known = book_add_fill(book, event);

	if (!known)
	{
		if (fill->time <= event->order->cancelled_at)
			change_totals(event->order, numeric_add, total_of(fill));
		return;
	}

	if (fill->time != known->time || compare_numbers(fill->quantity, known->quantity) != 0 ||
		compare_numbers(fill->price, known->price) != 0)
		ereport(
			ERROR, errcode(ERRCODE_KAFKASTREAM_BAD_RECORD),
			errmsg(
				"bad execution report: fill \"%s\" of order \"%s\" conflicts with an earlier one",
				text_to_cstring(fill->exec_id), text_to_cstring(event->order_id)),
			errdetail("It was %s, and is now %s.", describe_fill(known), describe_fill(fill)));

	/* Repeats may differ in currency.  Keep the greatest, so that arrival does not decide. */
	if (fill->currency && (!known->currency || compare_texts(fill->currency, known->currency) > 0))
		book_set_currency(book, event->order, known, fill->currency);
}

/*
 * Takes back the fills timed after the cancel.  Only an order's earliest cancel counts, so
 * cancelled_at only moves earlier, and each fill is taken back at most once.
 */
static void
apply_cancel(Book *book, const Event *event)
{
	Order *order = event->order;

	if (event->facts.time >= order->cancelled_at)
		return;
	change_totals(order, numeric_sub,
				  book_sum_fills(book, order, event->facts.time, order->cancelled_at));
	order->cancelled_at = event->facts.time;
}

static bool
is_filled(const Order *order, Numeric zero)
{
	return order->terms && compare_numbers(order->filled.quantity, order->terms->quantity) >= 0 &&
		   compare_numbers(order->terms->quantity, zero) > 0;
}

/* The stream's processor: applies an array of execution reports. */
Datum
orders_process(PG_FUNCTION_ARGS)
{
	TimestampTz now = GetCurrentTimestamp();
	Numeric zero = int64_to_numeric(0);
	List *completed = NIL;
	Event *events;
	Book *book;
	int count;

	SPI_connect();

	/*
	 * SPI_finish() deletes this context.  The sanitizers see only inside contexts that we create.
	 */
	MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream orders", ALLOCSET_DEFAULT_SIZES));
	events = event_read_all(PG_GETARG_ARRAYTYPE_P(0), &count);
	book = book_open(events, count, now);

	for (Event *event = events; event < events + count; event++)
	{
		Order *root = event->order->root;

		CHECK_FOR_INTERRUPTS();
		if (event->kind == EVENT_ORDER)
			apply_order(event);
		else if (event->kind == EVENT_FILL)
			apply_fill(book, event);
		else
			apply_cancel(book, event);

		if (root->completed_at == NEVER && is_filled(root, zero))
		{
			root->completed_at = now;
			root->changed = true;
			completed = lappend(completed, root);
		}
	}

	book_save(book);
	if (completed != NIL)
		completion_publish(completed);
	SPI_finish();
	PG_RETURN_VOID();
}
