import java.util.Scanner;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/**
 * Runs jobs in one JVM, each on a new local cluster, and prints how many milliseconds each ran.
 * The arguments are Flink's options, as KEY=VALUE. On standard input a NUL separates the jobs. A job is its runtime
 * mode and its SQL statements, separated by semicolons, and the last is an INSERT.
 */
public class FlinkJobs {
    public static void main(String[] options) throws Exception {
        var jobs = new Scanner(System.in).useDelimiter("\0");
        while (jobs.hasNext()) {
            var parts = jobs.next().split(";");
            var configuration = new Configuration();
            configuration.setString("execution.runtime-mode", parts[0]);
            for (var option : options) {
                var pair = option.split("=", 2);
                configuration.setString(pair[0], pair[1]);
            }
            var tables = TableEnvironment.create(configuration);
            TableResult result = null;
            for (int i = 1; i < parts.length; i++) {
                result = tables.executeSql(parts[i]);
            }
            System.out.println(result.getJobClient().orElseThrow().getJobExecutionResult().get().getNetRuntime());
        }
    }
}
