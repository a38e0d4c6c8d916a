import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;

import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.Stores;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;

/**
 * A count and a sum for each key in hopping windows, in Kafka Streams. Only final results are sent.
 *
 * <p>The Kafka key is the account, so nothing is repartitioned.
 */
final class StreamsWindows {
    private static final JsonFactory JSON = new JsonFactory();

    private record Payment(long amount, long at) {}

    private record Totals(long payments, long total) {
        Totals add(Payment payment) {
            return new Totals(payments + 1, total + payment.amount);
        }

        byte[] packed() {
            return ByteBuffer.allocate(2 * Long.BYTES).putLong(payments).putLong(total).array();
        }

        static Totals unpack(byte[] packed) {
            var buffer = ByteBuffer.wrap(packed);
            return new Totals(buffer.getLong(), buffer.getLong());
        }
    }

    private StreamsWindows() {}

    public static void main(String[] arguments) throws Exception {
        Driver.serve(StreamsWindows::start);
    }

    private static AutoCloseable start(Settings settings) {
        Duration size = Duration.ofMillis(settings.number("size"));
        Duration step = Duration.ofMillis(settings.number("step"));
        Duration grace = Duration.ofMillis(settings.number("grace"));
        Serde<String> text = Serdes.String();
        Serde<Payment> payments =
                Serdes.serdeFrom(
                        (topic, payment) -> {
                            throw new UnsupportedOperationException("payments are only read");
                        },
                        (topic, json) -> parse(json));
        Serde<Totals> totals =
                Serdes.serdeFrom(
                        (topic, value) -> value == null ? null : value.packed(),
                        (topic, packed) -> packed == null ? null : Totals.unpack(packed));
        // Memory is its fastest store. The cache merges a window's updates between two commits.
        var store =
                Materialized.<String, Totals>as(
                                Stores.inMemoryWindowStore("totals", size.plus(grace), size, false))
                        .withKeySerde(text)
                        .withValueSerde(totals)
                        .withCachingEnabled();

        var builder = new StreamsBuilder();
        builder.stream(
                        settings.text("input"),
                        Consumed.with(text, payments)
                                .withTimestampExtractor(
                                        (record, highest) -> ((Payment) record.value()).at))
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(size, grace).advanceBy(step))
                .aggregate(() -> new Totals(0, 0), (key, payment, sums) -> sums.add(payment), store)
                // The other way to get final results, onWindowClose(), does not use the cache.
                .suppress(
                        Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded())
                                .withName("open"))
                .toStream()
                .map((key, sums) -> KeyValue.pair(key.key(), json(key, sums)))
                .to(settings.text("output"), Produced.with(text, text));
        return StreamsRunner.start(builder, settings);
    }

    private static Payment parse(byte[] json) {
        long amount = 0;
        long at = 0;
        try (JsonParser parser = JSON.createParser(json)) {
            parser.nextToken();
            for (String name = parser.nextFieldName();
                    name != null;
                    name = parser.nextFieldName()) {
                parser.nextToken();
                switch (name) {
                    case "amount" -> amount = parser.getLongValue();
                    case "at" -> at = parser.getLongValue();
                    default -> parser.skipChildren();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return new Payment(amount, at);
    }

    /** An account needs no escaping. */
    private static String json(Windowed<String> key, Totals sums) {
        return "{\"window_start\":\""
                + Instant.ofEpochMilli(key.window().start())
                + "\",\"window_end\":\""
                + Instant.ofEpochMilli(key.window().end())
                + "\",\"account\":\""
                + key.key()
                + "\",\"payments\":"
                + sums.payments
                + ",\"total\":"
                + sums.total
                + "}";
    }
}
