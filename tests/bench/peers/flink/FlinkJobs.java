import java.io.File;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/**
 * The three jobs in a local cluster, with exactly-once checkpoints to files. Its arguments are JOB INPUT FOLDER.
 *
 * <p>On two cores the window jobs are fastest as one chained task with no shuffle, beside the thread that parses. Sliding
 * windows are made of panes, so a trade changes one accumulator and not six.
 */
public final class FlinkJobs {
    private static final Duration SIZE = Duration.ofMillis(Results.SIZE_MS);
    private static final Duration SLIDE = Duration.ofMillis(Results.SLIDE_MS);

    private FlinkJobs() {
    }

    public static void main(String[] arguments) throws Exception {
        String job = arguments[0];
        File folder = new File(arguments[2]).getAbsoluteFile();
        boolean isChained = !"session".equals(job);
        StreamExecutionEnvironment flink =
            StreamExecutionEnvironment.createLocalEnvironment(isChained ? 1 : 2, settings(job, folder));
        WatermarkStrategy<Trade> times = WatermarkStrategy
            .<Trade>forBoundedOutOfOrderness(Duration.ofMillis(Results.LAG_MS))
            .withTimestampAssigner((trade, previous) -> trade.timestamp);
        DataStream<Trade> trades = flink
            .fromSource(FlinkSource.of(arguments[1], isChained ? 1L << 50 : 32L << 20), times, "trades")
            .filter(Trade::isValid);
        KeyedStream<Trade, String> keyed = isChained
            ? DataStreamUtils.reinterpretAsKeyedStream(trades, trade -> trade.symbol, Types.STRING)
            : trades.keyBy(trade -> trade.symbol, Types.STRING);
        DataStream<String> lines = switch (job) {
            case "ohlc" -> keyed.window(TumblingEventTimeWindows.of(SIZE)).aggregate(new Candles(), new CandleLine());
            case "sliding" -> DataStreamUtils.reinterpretAsKeyedStream(
                    keyed.window(TumblingEventTimeWindows.of(SLIDE)).aggregate(new Sums()), sum -> sum.symbol, Types.STRING)
                .window(SlidingEventTimeWindows.of(SIZE, SLIDE)).reduce(Sum::plus, new AverageLine());
            case "session" -> keyed.process(new FlinkSessions());
            default -> throw new IllegalArgumentException("there is no job named " + job);
        };
        lines.sinkTo(FileSink.forRowFormat(new Path(new File(folder, "out").toURI()), new SimpleStringEncoder<String>())
            .withBucketAssigner(new BasePathBucketAssigner<>())
            .withRollingPolicy(OnCheckpointRollingPolicy.build()).build());
        flink.execute(job);
        Runtime.getRuntime().exit(0);
    }

    /** Those of a cluster that listens on loopback alone, and keeps its state on the heap. */
    static Map<String, String> localSettings(File folder) {
        Map<String, String> settings = new HashMap<>();
        for (String address : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")) {
            settings.put(address, "127.0.0.1");
        }
        settings.put("rest.bind-port", "0");
        settings.put("web.submit.enable", "false");
        settings.put("execution.runtime-mode", "STREAMING");
        settings.put("pipeline.object-reuse", "true");
        settings.put("pipeline.auto-watermark-interval", "50 ms");
        settings.put("state.backend.type", "hashmap");
        settings.put("restart-strategy.type", "none");
        settings.put("execution.checkpointing.mode", "EXACTLY_ONCE");
        settings.put("execution.checkpointing.storage", "filesystem");
        settings.put("execution.checkpointing.dir", new File(folder, "checkpoints").toURI().toString());
        return settings;
    }

    private static Configuration settings(String job, File folder) {
        Map<String, String> settings = localSettings(folder);
        settings.put("pipeline.generic-types", "false");
        settings.put("execution.checkpointing.interval", Results.snapshotIntervalMs(job) + " ms");
        return Configuration.fromMap(settings);
    }

    /** The prices of one symbol in a pane. */
    public static class Sum {
        public String symbol;
        public double total;
        public long count;

        Sum plus(Sum other) {
            Sum sum = new Sum();
            sum.symbol = symbol;
            sum.total = total + other.total;
            sum.count = count + other.count;
            return sum;
        }
    }

    private static final class Sums implements AggregateFunction<Trade, Sum, Sum> {
        private static final long serialVersionUID = 1;

        @Override public Sum createAccumulator() { return new Sum(); }
        @Override public Sum getResult(Sum sum) { return sum; }
        @Override public Sum merge(Sum sum, Sum other) { return sum.plus(other); }

        @Override
        public Sum add(Trade trade, Sum sum) {
            if (sum.count++ == 0) {
                sum.symbol = trade.symbol;
            }
            sum.total += trade.price;
            return sum;
        }
    }

    private static final class Candles implements AggregateFunction<Trade, Candle, Candle> {
        private static final long serialVersionUID = 1;

        @Override public Candle createAccumulator() { return new Candle(); }
        @Override public Candle add(Trade trade, Candle candle) { return candle.add(trade); }
        @Override public Candle getResult(Candle candle) { return candle; }
        @Override public Candle merge(Candle candle, Candle other) { return candle.combine(other); }
    }

    private static final class CandleLine implements WindowFunction<Candle, String, String, TimeWindow> {
        private static final long serialVersionUID = 1;

        @Override
        public void apply(String key, TimeWindow window, Iterable<Candle> candles, Collector<String> out) {
            out.collect(candles.iterator().next().line(key, window.getStart(), window.getEnd()));
        }
    }

    private static final class AverageLine implements WindowFunction<Sum, String, String, TimeWindow> {
        private static final long serialVersionUID = 1;

        @Override
        public void apply(String key, TimeWindow window, Iterable<Sum> sums, Collector<String> out) {
            Sum sum = sums.iterator().next();
            out.collect(Results.average(key, window.getStart(), window.getEnd(), sum.total, sum.count));
        }
    }
}
