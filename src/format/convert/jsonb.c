/*
 * jsonb.c
 *		A value as jsonb, written straight into its stored form.
 *
 * utils/jsonb.h describes that form, which pg_upgrade keeps from changing.  Going through a tree of
 * JsonbValues instead would allocate for every number and copy everything once more.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/convert/jsonb.h"
#include "format/convert/number.h"
#include "format/convert/render.h"

#define FEW_MEMBERS 16

typedef struct Member
{
	Span name;
	const Value *value;
} Member;

/* A container's entries, while its members are being written. */
typedef struct Entries
{
	int start; /* in the buffer */
	int data_start;
	int count;
} Entries;

static JEntry pack_value(StringInfo buffer, Source *source, const Value *value);

static inline char *
reserve(StringInfo buffer, int size)
{
	if (size >= buffer->maxlen - buffer->len)
	{
		render_check_size((int64) buffer->len + size);
		enlargeStringInfo(buffer, size);
	}
	return buffer->data + buffer->len;
}

static inline void
append(StringInfo buffer, const void *bytes, int size)
{
	memcpy(reserve(buffer, size), bytes, size);
	buffer->len += size;
}

static inline void
align(StringInfo buffer)
{
	memset(reserve(buffer, sizeof(int32)), 0, sizeof(int32));
	buffer->len = INTALIGN(buffer->len);
}

/* Writes a container's header, and leaves room for its entries, which add_entry() fills. */
static Entries
begin_container(StringInfo buffer, uint32 header, int entry_count)
{
	int size = entry_count * (int) sizeof(JEntry);

	align(buffer);
	append(buffer, &header, sizeof(header));
	reserve(buffer, size);
	buffer->len += size;
	return (Entries){buffer->len - size, buffer->len, 0};
}

/*
 * Records the member that was written from `start` on.  An entry holds the member's length, except
 * that every JB_OFFSET_STRIDE-th holds its end offset.
 */
static inline void
add_entry(StringInfo buffer, Entries *entries, JEntry type, int start)
{
	JEntry *entry = (JEntry *) (buffer->data + entries->start) + entries->count;

	if (entries->count++ % JB_OFFSET_STRIDE == 0)
		*entry = type | JENTRY_HAS_OFF | (buffer->len - entries->data_start);
	else
		*entry = type | (buffer->len - start);
}

static inline void
add_member(StringInfo buffer, Entries *entries, Source *source, const Value *value)
{
	int start = buffer->len;

	CHECK_FOR_INTERRUPTS();
	add_entry(buffer, entries, pack_value(buffer, source, value), start);
}

static inline int
compare_names(const Member *a, const Member *b)
{
	if (a->name.size != b->name.size)
		return a->name.size - b->name.size;
	return memcmp(a->name.bytes, b->name.bytes, a->name.size);
}

/* Members with equal names stay in document order, so that the last of them can be kept. */
static inline int
compare_members(const Member *a, const Member *b)
{
	int order = compare_names(a, b);

	return order ? order : (a->value > b->value) - (a->value < b->value);
}

#define ST_SORT sort_members
#define ST_ELEMENT_TYPE Member
#define ST_COMPARE(a, b) compare_members(a, b)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* jsonb stores all the names, sorted by length and then by bytes, and then all the values. */
static void
pack_object(StringInfo buffer, Source *source, const Value *object)
{
	Member few[FEW_MEMBERS];
	Member *members = object->size <= FEW_MEMBERS ? few : palloc(object->size * sizeof(Member));
	int count = 0;
	int kept = 0;
	Entries entries;

	value_foreach (member, object)
		members[count++] =
			(Member){convert_text(source, member->name, (int) member->name_size), member};
	sort_members(members, count);
	for (int i = 0; i < count; i++)
	{
		if (i + 1 == count || compare_names(&members[i], &members[i + 1]) != 0)
			members[kept++] = members[i];
	}

	entries = begin_container(buffer, kept | JB_FOBJECT, kept * 2);
	for (int i = 0; i < kept; i++)
	{
		append(buffer, members[i].name.bytes, members[i].name.size);
		add_entry(buffer, &entries, JENTRY_ISSTRING, buffer->len - members[i].name.size);
	}
	for (int i = 0; i < kept; i++)
		add_member(buffer, &entries, source, members[i].value);
	if (members != few)
		pfree(members);
}

static void
pack_number(StringInfo buffer, Source *source, Span text)
{
	void *number;

	align(buffer);
	number = reserve(buffer, NUMBER_PACKED_BYTES);
	if (number_pack(text, -1, number))
		buffer->len += VARSIZE(number);
	else
	{
		number = DatumGetPointer(number_parse(source, text, -1));
		append(buffer, number, VARSIZE(number));
	}
}

/* Appends a value, and returns the type bits of its entry. */
static JEntry
pack_value(StringInfo buffer, Source *source, const Value *value)
{
	const Value *outer = source->current;
	Span text;

	if (value->kind == VALUE_NULL)
		return JENTRY_ISNULL;
	if (value->kind == VALUE_BOOLEAN)
		return value->integer ? JENTRY_ISBOOL_TRUE : JENTRY_ISBOOL_FALSE;
	if (value_is_container(value) && value->logical != LOGICAL_SCALED)
	{
		check_stack_depth();
		if (value->kind == VALUE_OBJECT)
			pack_object(buffer, source, value);
		else
		{
			Entries entries = begin_container(buffer, value->size | JB_FARRAY, (int) value->size);

			value_foreach (member, value)
				add_member(buffer, &entries, source, member);
		}
		return JENTRY_ISCONTAINER;
	}

	convert_point_at(source, value);
	text = value->kind == VALUE_STRING ? (Span){value->bytes, (int) value->size}
									   : render_scalar(value);
	if (value->kind != VALUE_STRING && render_is_number(value))
	{
		pack_number(buffer, source, text);
		source->current = outer;
		return JENTRY_ISNUMERIC;
	}
	text = convert_text(source, text.bytes, text.size);
	append(buffer, text.bytes, text.size);
	source->current = outer;
	return JENTRY_ISSTRING;
}

Jsonb *
jsonb_from_value(Source *source, const Value *value)
{
	StringInfoData buffer = {.len = VARHDRSZ, .maxlen = 64 + 32 * (int) Min(value->span, 1024)};

	buffer.data = palloc(buffer.maxlen);
	if (value_is_container(value) && value->logical != LOGICAL_SCALED)
		pack_value(&buffer, source, value);
	else
	{
		Entries entries = begin_container(&buffer, 1 | JB_FARRAY | JB_FSCALAR, 1);

		add_member(&buffer, &entries, source, value);
	}
	render_check_size(buffer.len);
	SET_VARSIZE(buffer.data, buffer.len);
	return (Jsonb *) buffer.data;
}
