import java.io.File;
import java.io.IOException;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/** Streaming queries with the mini-batches that Nexmark's own settings have. Their results are thrown away. */
public final class FlinkSql implements Script {
    private final TableEnvironment flink;

    private FlinkSql() {
        Map<String, String> settings = FlinkJobs.localSettings(new File(".").getAbsoluteFile());
        settings.put("parallelism.default", "2");
        settings.put("execution.checkpointing.interval", "10 s");
        // Otherwise a job may sit idle at its end until the next checkpoint is due.
        settings.put("execution.checkpointing.checkpoints-after-tasks-finish", "false");
        settings.put("table.exec.mini-batch.enabled", "true");
        settings.put("table.exec.mini-batch.allow-latency", "2 s");
        settings.put("table.exec.mini-batch.size", "50000");
        settings.put("table.optimizer.distinct-agg.split.enabled", "true");
        flink = TableEnvironment.create(Configuration.fromMap(settings));
    }

    public static void main(String[] arguments) throws IOException {
        new FlinkSql().run(arguments);
    }

    @Override
    public void declare(String name, String columns, String folder) {
        String types = columns.replace("VARCHAR", "STRING").replace("TIMESTAMP", "TIMESTAMP(3)");
        String watermark = columns.contains("ts ") ? ", WATERMARK FOR ts AS ts - INTERVAL '4' SECOND" : "";
        flink.executeSql("""
            CREATE TABLE %s (%s%s) WITH ('connector' = 'filesystem', 'path' = '%s/%s.jsonl', 'format' = 'json',
            'json.timestamp-format.standard' = 'ISO-8601')""".formatted(name, types, watermark, folder, name));
    }

    /** The time is the job's own, without the planning. */
    @Override
    public String time(String query) throws Exception {
        TableResult job = flink.sqlQuery(query).executeInsert(TableDescriptor.forConnector("blackhole").build());
        return String.valueOf(job.getJobClient().orElseThrow().getJobExecutionResult().get().getNetRuntime() / 1e3);
    }
}
