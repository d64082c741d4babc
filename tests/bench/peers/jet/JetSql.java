import com.hazelcast.core.Hazelcast;
import com.hazelcast.sql.SqlResult;
import com.hazelcast.sql.SqlService;
import com.hazelcast.sql.SqlStatement;
import java.io.IOException;

/** Queries on one embedded member. Jet runs a query over files as a batch: it takes no snapshot, and revises no row. */
public final class JetSql implements Script {
    private static final long PATIENCE_MS = 60_000;

    private final SqlService jet = Hazelcast.newHazelcastInstance(JetJobs.member()).getSql();

    public static void main(String[] arguments) throws IOException {
        new JetSql().run(arguments);
    }

    @Override
    public void declare(String name, String columns, String folder) {
        String options = "'format' = 'json-flat', 'path' = '%s', 'glob' = '%s.jsonl'".formatted(folder, name);
        jet.executeUpdate("CREATE MAPPING %s (%s) TYPE File OPTIONS (%s)".formatted(name, columns, options));
    }

    @Override
    public String time(String query) {
        long started = System.nanoTime();
        long[] rows = {0};
        try (SqlResult result = jet.execute(new SqlStatement(query).setTimeoutMillis(PATIENCE_MS))) {
            result.forEach(row -> rows[0]++);
        }
        return (System.nanoTime() - started) / 1e9 + " " + rows[0];
    }
}
