/*
 * cluster.c
 *		The SQL calls that concern a Kafka cluster and no stream: its options and its topics.
 *
 * topics() talks to Kafka from the caller's session.  Its client belongs to a memory context, so an
 * error or a cancel closes it too.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "common/server.h"
#include "kafka/client.h"
#include "kafka/metadata.h"
#include "kafka/options.h"

KS_FUNCTION(ks_validate_options);
KS_FUNCTION(ks_librdkafka_version);
KS_FUNCTION(ks_topics);

/* The validator of the foreign-data wrapper kafkastream. */
Datum
ks_validate_options(PG_FUNCTION_ARGS)
{
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	Oid catalog = PG_GETARG_OID(1);

	if (catalog == ForeignServerRelationId)
		options_validate(options, OPTION_ON_SERVER);
	else if (catalog == UserMappingRelationId)
		options_validate(options, OPTION_ON_MAPPING);
	else if (options != NIL)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME), errhidestmt(true),
				errmsg("kafkastream takes options only on a server or a user mapping"),
				errhint("It has no foreign tables. To look at a topic, use kafkastream.peek()."));
	PG_RETURN_VOID();
}

Datum
ks_librdkafka_version(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(client_library_version());
}

/* kafkastream.topics(): a row for each partition, with null offsets where Kafka gave none. */
Datum
ks_topics(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream client", ALLOCSET_DEFAULT_SIZES));
	char *server = arguments_text(fcinfo, 0, "server");
	MetadataClient *metadata_client = metadata_open(server, server_options(server, GetUserId()));
	const Metadata *metadata =
		metadata_run(metadata_client, &(MetadataRequest){.time = METADATA_NO_TIME});

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < metadata->topic_count; i++)
	{
		const TopicMetadata *topic = &metadata->topics[i];

		for (int number = 0; number < topic->partition_count; number++)
		{
			const PartitionMetadata *partition = &topic->partitions[number];
			Datum values[] = {CStringGetTextDatum(topic->name), Int32GetDatum(number),
							  Int64GetDatum(partition->first), Int64GetDatum(partition->end)};
			bool nulls[] = {false, false, !partition->known, !partition->known};

			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
		}
	}
	MemoryContextDelete(MemoryContextSwitchTo(before));
	return 0;
}
