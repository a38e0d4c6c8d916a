import org.apache.kafka.common.Metric;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.TestInputTopic;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Properties;
import java.util.Scanner;

/**
 * Runs fixed windows in Kafka Streams' test driver, for test_time_against_streams.py.
 *
 * <p>The arguments are the size, the step and the grace in milliseconds, and a directory. Each line
 * of input is a record: "TIME KEY N". The output has "closed START END KEY N N ..." for each final
 * result, and "late N" for each record that a window has refused.
 */
final class WindowsInTestDriver {
    private WindowsInTestDriver() {}

    public static void main(String[] arguments) {
        Duration size = Duration.ofMillis(Long.parseLong(arguments[0]));
        Duration step = Duration.ofMillis(Long.parseLong(arguments[1]));
        Duration grace = Duration.ofMillis(Long.parseLong(arguments[2]));
        var properties = new Properties();
        properties.put("state.dir", arguments[3]);

        var text = Serdes.String();
        try (var driver = new TopologyTestDriver(windows(size, step, grace).build(), properties);
                var lines = new Scanner(System.in, StandardCharsets.UTF_8)) {
            TestInputTopic<String, String> input =
                    driver.createInputTopic("input", text.serializer(), text.serializer());
            Metric refusals =
                    driver.metrics().values().stream()
                            .filter(m -> "dropped-records-total".equals(m.metricName().name()))
                            .findFirst()
                            .orElseThrow();
            while (lines.hasNext()) {
                long time = lines.nextLong();
                String key = lines.next();
                String number = lines.next();
                Object before = refusals.metricValue();
                input.pipeInput(key, number, time);
                if (!before.equals(refusals.metricValue())) {
                    System.out.println("late " + number);
                }
            }
        }
    }

    private static StreamsBuilder windows(Duration size, Duration step, Duration grace) {
        var text = Serdes.String();
        var store = Stores.inMemoryWindowStore("numbers", size.plus(grace), size, false);
        var builder = new StreamsBuilder();
        builder.stream("input", Consumed.with(text, text))
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(size, grace).advanceBy(step))
                .reduce(
                        (numbers, number) -> numbers + " " + number,
                        Materialized.<String, String>as(store)
                                .withKeySerde(text)
                                .withValueSerde(text))
                .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
                .toStream()
                .foreach(
                        (key, numbers) ->
                                System.out.printf(
                                        "closed %d %d %s %s%n",
                                        key.window().start(),
                                        key.window().end(),
                                        key.key(),
                                        numbers));
        return builder;
    }
}
