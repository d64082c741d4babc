import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Runs the lines of a script, which are "table NAME COLUMNS" and "query NAME SQL". */
interface Script {
    /** Declares a table, whose rows are in NAME.jsonl in this folder. */
    void declare(String name, String columns, String folder);

    /** Runs a query, and gives its seconds, and then its rows if it has counted them. */
    String time(String query) throws Exception;

    /** The arguments are SCRIPT FOLDER. It prints each query's figures after its name, or why it has none. */
    default void run(String[] arguments) throws IOException {
        for (String line : Files.readAllLines(Path.of(arguments[0]))) {
            String[] parts = line.split(" ", 3);
            if ("table".equals(parts[0])) {
                declare(parts[1], parts[2], arguments[1]);
                continue;
            }
            try {
                System.out.println(parts[1] + " " + time(parts[2]));
            } catch (Exception refusal) {
                String cause = String.valueOf(refusal.getMessage()).lines().findFirst().orElse("");
                System.err.printf("  %s can't run %s: %.110s%n", getClass().getName(), parts[1], cause);
            }
        }
        Runtime.getRuntime().exit(0);
    }
}
