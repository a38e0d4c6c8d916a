import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a query in Flink SQL, on a cluster inside this JVM, and sends its rows to Kafka as JSON. */
final class FlinkSql {
    private FlinkSql() {}

    public static void main(String[] arguments) throws Exception {
        Driver.serve(FlinkSql::start);
    }

    private static AutoCloseable start(Settings settings) {
        var tables =
                TableEnvironment.create(
                        EnvironmentSettings.newInstance()
                                .inStreamingMode()
                                .withConfiguration(FlinkRunner.configuration(settings))
                                .build());
        for (String statement : settings.text("definitions").split(";")) {
            tables.executeSql(statement);
        }
        var result = tables.sqlQuery(settings.text("query")).executeInsert(sink(settings));
        return FlinkRunner.watch(result.getJobClient().orElseThrow());
    }

    private static TableDescriptor sink(Settings settings) {
        TableDescriptor.Builder sink =
                TableDescriptor.forConnector("kafka")
                        .option("topic", settings.text("output"))
                        .option("format", "json")
                        .option("json.timestamp-format.standard", "ISO-8601")
                        .option("sink.delivery-guarantee", "exactly-once")
                        .option("sink.transactional-id-prefix", settings.text("output"))
                        // Reuses transactional ids instead of making one for each checkpoint.
                        .option("sink.transaction-naming-strategy", "POOLING");
        settings.section("producer")
                .forEach((name, value) -> sink.option("properties." + name, (String) value));
        return sink.build();
    }
}
