import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.vertx.VertxParallelEoSStreamProcessor;
import io.vertx.core.Future;
import io.vertx.core.Promise;
import io.vertx.core.Vertx;
import io.vertx.core.buffer.Buffer;
import io.vertx.ext.web.client.WebClient;
import io.vertx.ext.web.client.WebClientOptions;

import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * A call and a row for each record under Confluent's Parallel Consumer, in key order.
 *
 * <p>No thread waits for a call. Answers queue up for a few writers, each of which inserts all that
 * waits in one statement.
 */
final class ParallelHttp {
    private static final JsonFactory JSON = new JsonFactory();
    private static final String INSERT =
            "INSERT INTO seen SELECT * FROM unnest(?::bigint[], ?::bigint[])";

    private record Row(long n, long score, Promise<Void> committed) {}

    private final BlockingQueue<Row> rows = new LinkedBlockingQueue<>();
    private final Vertx vertx = Vertx.vertx();
    private final Settings settings;
    private final WebClient client;

    private ParallelHttp(Settings settings) {
        this.settings = settings;
        client =
                WebClient.create(
                        vertx,
                        new WebClientOptions()
                                .setDefaultHost("127.0.0.1")
                                .setDefaultPort(settings.number("port"))
                                .setMaxPoolSize(settings.number("connections")));
    }

    public static void main(String[] arguments) throws Exception {
        Driver.serve(settings -> new ParallelHttp(settings).start());
    }

    private AutoCloseable start() {
        List<Thread> writers = new ArrayList<>();
        for (int n = 0; n < settings.number("writers"); n++) {
            writers.add(new Thread(this::write));
        }
        writers.forEach(Thread::start);

        var text = new StringDeserializer();
        var processor =
                new VertxParallelEoSStreamProcessor<String, String>(
                        vertx,
                        client,
                        ParallelConsumerOptions.<String, String>builder()
                                .consumer(
                                        new KafkaConsumer<>(
                                                settings.section("consumer"), text, text))
                                .ordering(ProcessingOrder.KEY)
                                // Its fastest mode. A crash repeats rows.
                                .commitMode(CommitMode.PERIODIC_CONSUMER_ASYNCHRONOUS)
                                .maxConcurrency(settings.number("concurrency"))
                                .messageBufferSize(settings.number("buffer.size"))
                                .build());
        processor.subscribe(List.of(settings.text("input")));
        processor.vertxFuture(record -> call(Long.parseLong(record.value())));
        return () -> {
            processor.close();
            vertx.close().toCompletionStage().toCompletableFuture().get();
            for (Thread writer : writers) {
                writer.interrupt();
                writer.join();
            }
        };
    }

    private Future<Void> call(long n) {
        Promise<Void> committed = Promise.promise();
        client.get("/score?n=" + n)
                .send()
                .onSuccess(response -> rows.add(new Row(n, score(response.body()), committed)))
                .onFailure(Driver::fail);
        return committed.future();
    }

    private static long score(Buffer body) {
        try (JsonParser parser = JSON.createParser(body.getBytes())) {
            parser.nextToken();
            parser.nextFieldName();
            return parser.nextLongValue(-1);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private void write() {
        try (Connection connection = settings.connect();
                PreparedStatement insert = connection.prepareStatement(INSERT)) {
            while (true) {
                List<Row> batch = new ArrayList<>(List.of(rows.take()));
                rows.drainTo(batch);
                insert.setObject(1, batch.stream().mapToLong(Row::n).toArray());
                insert.setObject(2, batch.stream().mapToLong(Row::score).toArray());
                insert.executeUpdate();
                batch.forEach(row -> row.committed().complete());
            }
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        } catch (SQLException error) {
            Driver.fail(error);
        }
    }
}
