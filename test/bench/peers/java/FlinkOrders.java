import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Order-fill matching in Flink, on a cluster inside this JVM. It emits keys and values. */
final class FlinkOrders extends KeyedProcessFunction<String, Report, Tuple2<String, byte[]>> {
    private static final long serialVersionUID = 1;

    /** Packed, so that a checkpoint only copies bytes. */
    private transient ValueState<byte[]> state;

    private static final class Reports extends AbstractDeserializationSchema<Report> {
        private static final long serialVersionUID = 1;

        @Override
        public Report deserialize(byte[] json) {
            return Report.parse(json).orElse(null);
        }
    }

    private static final class Keys implements SerializationSchema<Tuple2<String, byte[]>> {
        private static final long serialVersionUID = 1;

        @Override
        public byte[] serialize(Tuple2<String, byte[]> completion) {
            return completion.f0.getBytes(StandardCharsets.UTF_8);
        }
    }

    private static final class Values implements SerializationSchema<Tuple2<String, byte[]>> {
        private static final long serialVersionUID = 1;

        @Override
        public byte[] serialize(Tuple2<String, byte[]> completion) {
            return completion.f1;
        }
    }

    public static void main(String[] arguments) throws Exception {
        Driver.serve(FlinkOrders::start);
    }

    private static AutoCloseable start(Settings settings) throws Exception {
        var environment =
                StreamExecutionEnvironment.createLocalEnvironment(
                        FlinkRunner.configuration(settings));
        environment
                .fromSource(source(settings), WatermarkStrategy.noWatermarks(), "reports")
                .keyBy(report -> report.rootId)
                .process(new FlinkOrders())
                .sinkTo(sink(settings));
        return FlinkRunner.watch(environment.executeAsync());
    }

    private static KafkaSource<Report> source(Settings settings) {
        return KafkaSource.<Report>builder()
                .setProperties(settings.section("consumer"))
                .setTopics(settings.text("input"))
                .setValueOnlyDeserializer(new Reports())
                .build();
    }

    private static KafkaSink<Tuple2<String, byte[]>> sink(Settings settings) {
        KafkaRecordSerializationSchema<Tuple2<String, byte[]>> records =
                KafkaRecordSerializationSchema.<Tuple2<String, byte[]>>builder()
                        .setTopic(settings.text("output"))
                        .setKeySerializationSchema(new Keys())
                        .setValueSerializationSchema(new Values())
                        .build();
        return KafkaSink.<Tuple2<String, byte[]>>builder()
                .setKafkaProducerConfig(settings.section("producer"))
                .setRecordSerializer(records)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(settings.text("output"))
                // Reuses transactional ids instead of making one for each checkpoint.
                .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
                .build();
    }

    @Override
    public void open(OpenContext context) {
        state = getRuntimeContext().getState(new ValueStateDescriptor<>("hierarchy", byte[].class));
    }

    @Override
    public void processElement(
            Report report, Context context, Collector<Tuple2<String, byte[]>> completions)
            throws IOException {
        var hierarchy = new Hierarchy(report.rootId, state.value());
        if (hierarchy.apply(report)) {
            completions.collect(Tuple2.of(report.rootId, hierarchy.completion()));
        }
        state.update(hierarchy.packed());
    }
}
