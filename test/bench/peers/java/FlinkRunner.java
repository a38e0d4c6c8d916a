import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;

import java.util.concurrent.atomic.AtomicBoolean;

/** Configures a Flink job, and watches it. */
final class FlinkRunner {
    private FlinkRunner() {}

    static Configuration configuration(Settings settings) {
        var configuration = new Configuration();
        settings.section("flink")
                .forEach((name, value) -> configuration.setString((String) name, (String) value));
        return configuration;
    }

    /** Returns what cancels the job. If the job ends before that, the peer has failed. */
    static AutoCloseable watch(JobClient job) {
        var stopping = new AtomicBoolean();
        var ended =
                job.getJobExecutionResult()
                        .handle(
                                (result, error) -> {
                                    if (!stopping.get()) {
                                        Driver.fail(
                                                new IllegalStateException(
                                                        "the job has ended", error));
                                    }
                                    return result;
                                });
        return () -> {
            stopping.set(true);
            job.cancel().join();
            ended.join();
        };
    }
}
