/*
 * fingerprint.c
 *		The checksum of a record in a fingerprint.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "port/pg_crc32c.h"

#include "common/fingerprint.h"

uint32
fingerprint_checksum(const RecordBytes *record)
{
	/* The sizes tell a null from an empty value, and show where the key ends. */
	uint64 head[] = {pg_hton64(record->has_timestamp ? record->timestamp : PG_INT64_MIN),
					 pg_hton64(record->key ? record->key_size : PG_UINT64_MAX),
					 pg_hton64(record->value ? record->value_size : PG_UINT64_MAX)};
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, head, sizeof(head));
	if (record->key)
		COMP_CRC32C(crc, record->key, record->key_size);
	if (record->value)
		COMP_CRC32C(crc, record->value, record->value_size);
	FIN_CRC32C(crc);
	return crc;
}
