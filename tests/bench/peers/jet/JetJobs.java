import com.hazelcast.config.Config;
import com.hazelcast.config.SerializerConfig;
import com.hazelcast.core.Hazelcast;
import com.hazelcast.function.FunctionEx;
import com.hazelcast.function.Functions;
import com.hazelcast.function.ToLongFunctionEx;
import com.hazelcast.jet.accumulator.LongDoubleAccumulator;
import com.hazelcast.jet.aggregate.AggregateOperation;
import com.hazelcast.jet.aggregate.AggregateOperation1;
import com.hazelcast.jet.aggregate.AggregateOperations;
import com.hazelcast.jet.config.JobConfig;
import com.hazelcast.jet.config.ProcessingGuarantee;
import com.hazelcast.jet.core.DAG;
import com.hazelcast.jet.core.Edge;
import com.hazelcast.jet.core.Partitioner;
import com.hazelcast.jet.core.SlidingWindowPolicy;
import com.hazelcast.jet.core.TimestampKind;
import com.hazelcast.jet.core.Vertex;
import com.hazelcast.jet.core.function.KeyedWindowResultFunction;
import com.hazelcast.jet.core.processor.Processors;
import com.hazelcast.jet.core.processor.SinkProcessors;
import com.hazelcast.nio.ObjectDataInput;
import com.hazelcast.nio.ObjectDataOutput;
import com.hazelcast.nio.serialization.StreamSerializer;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;

/**
 * The three jobs on one embedded member, with exactly-once snapshots. Its arguments are JOB INPUT FOLDER.
 *
 * <p>They use the core API: parsing is on every core, windows are accumulated where they are parsed and combined
 * afterwards, and sliding windows deduct their oldest frame.
 */
public final class JetJobs {
    private static final List<FunctionEx<?, ? extends String>> KEYS =
        List.of((FunctionEx<Trade, String>) trade -> trade.symbol);
    private static final List<ToLongFunctionEx<?>> TIMES = List.of((ToLongFunctionEx<Trade>) trade -> trade.timestamp);

    private JetJobs() {
    }

    public static void main(String[] arguments) {
        String job = arguments[0];
        String input = arguments[1];
        DAG dag = new DAG();
        Vertex source = dag.newVertex("trades", () -> new JetSource(input));
        Vertex windows = switch (job) {
            case "ohlc" -> inTwoStages(dag, source, SlidingWindowPolicy.tumblingWinPolicy(Results.SIZE_MS), candle(),
                (start, end, key, candle, isEarly) -> candle.line(key, start, end));
            case "sliding" -> inTwoStages(dag, source,
                SlidingWindowPolicy.slidingWinPolicy(Results.SIZE_MS, Results.SLIDE_MS), prices(),
                (start, end, key, sum, isEarly) -> Results.average(key, start, end, sum.getDouble(), sum.getLong()));
            case "session" -> sessions(dag, source);
            default -> throw new IllegalArgumentException("there is no job named " + job);
        };
        Vertex sink = dag.newVertex("sink", SinkProcessors.<String>writeFileP(
            arguments[2] + "/out", StandardCharsets.UTF_8, null, Long.MAX_VALUE, true, line -> line));
        dag.edge(Edge.between(windows, sink));
        JobConfig settings = new JobConfig().setProcessingGuarantee(ProcessingGuarantee.EXACTLY_ONCE)
            .setSnapshotIntervalMillis(Results.snapshotIntervalMs(job)).setMetricsEnabled(false);
        Hazelcast.newHazelcastInstance(member()).getJet().newJob(dag, settings).join();
        Runtime.getRuntime().exit(0);
    }

    static Config member() {
        Config config = new Config().setClusterName("bench")
            .setProperty("hazelcast.phone.home.enabled", "false")
            .setProperty("hazelcast.socket.bind.any", "false")
            .setProperty("hazelcast.local.localAddress", "127.0.0.1")
            .setProperty("hazelcast.wait.seconds.before.join", "0")
            .setProperty("hazelcast.partition.count", "23")
            .setProperty("hazelcast.shutdownhook.enabled", "false")
            .setProperty("hazelcast.logging.type", "none");
        config.getMetricsConfig().setEnabled(false);
        config.getNetworkConfig().setPort(0).getInterfaces().setEnabled(true).addInterface("127.0.0.1");
        config.getNetworkConfig().getJoin().getMulticastConfig().setEnabled(false);
        config.getNetworkConfig().getJoin().getAutoDetectionConfig().setEnabled(false);
        config.getJetConfig().setEnabled(true).setBackupCount(0).getDefaultEdgeConfig().setQueueSize(4096);
        config.getSerializationConfig().addSerializerConfig(
            new SerializerConfig().setTypeClass(Candle.class).setImplementation(new CandleSerializer()));
        return config;
    }

    private static <A> Vertex inTwoStages(DAG dag, Vertex source, SlidingWindowPolicy policy,
            AggregateOperation1<Trade, A, A> aggregate, KeyedWindowResultFunction<String, A, String> line) {
        Vertex frames = dag.newVertex("frames",
            Processors.accumulateByFrameP(KEYS, TIMES, TimestampKind.EVENT, policy, aggregate));
        Vertex windows = dag.newVertex("windows", Processors.combineToSlidingWindowP(policy, aggregate, line));
        dag.edge(Edge.between(source, frames).isolated());
        dag.edge(Edge.between(frames, windows).distributed().partitioned(Functions.entryKey(), Partitioner.HASH_CODE));
        return windows;
    }

    private static Vertex sessions(DAG dag, Vertex source) {
        KeyedWindowResultFunction<String, Long, String> line =
            (start, end, key, count, isEarly) -> Results.session(key, start, end, count);
        Vertex windows = dag.newVertex("windows",
            Processors.aggregateToSessionWindowP(Results.GAP_MS, 0, TIMES, KEYS, AggregateOperations.counting(), line));
        dag.edge(Edge.between(source, windows).distributed()
            .partitioned((Trade trade) -> trade.symbol, Partitioner.HASH_CODE));
        return windows;
    }

    private static AggregateOperation1<Trade, Candle, Candle> candle() {
        return AggregateOperation.withCreate(Candle::new).<Trade>andAccumulate(Candle::add)
            .andCombine(Candle::combine).andExportFinish(candle -> candle);
    }

    private static AggregateOperation1<Trade, LongDoubleAccumulator, LongDoubleAccumulator> prices() {
        return AggregateOperation.withCreate(LongDoubleAccumulator::new)
            .<Trade>andAccumulate((sum, trade) -> add(sum, 1, trade.price))
            .andCombine((sum, other) -> add(sum, other.getLong(), other.getDouble()))
            .andDeduct((sum, other) -> add(sum, -other.getLong(), -other.getDouble()))
            .andExportFinish(sum -> new LongDoubleAccumulator(sum.getLong(), sum.getDouble()));
    }

    private static void add(LongDoubleAccumulator sum, long count, double total) {
        sum.setLong(sum.getLong() + count);
        sum.setDouble(sum.getDouble() + total);
    }

    private static final class CandleSerializer implements StreamSerializer<Candle> {
        @Override
        public int getTypeId() {
            return 1;
        }

        @Override
        public void write(ObjectDataOutput out, Candle it) throws IOException {
            out.writeLongArray(new long[] {it.openTime, it.openId, it.closeTime, it.closeId, it.volume, it.count});
            out.writeDoubleArray(new double[] {it.open, it.close, it.high, it.low});
        }

        @Override
        public Candle read(ObjectDataInput in) throws IOException {
            long[] counts = in.readLongArray();
            double[] prices = in.readDoubleArray();
            Candle candle = new Candle();
            candle.openTime = counts[0];
            candle.openId = counts[1];
            candle.closeTime = counts[2];
            candle.closeId = counts[3];
            candle.volume = counts[4];
            candle.count = counts[5];
            candle.open = prices[0];
            candle.close = prices[1];
            candle.high = prices[2];
            candle.low = prices[3];
            return candle;
        }
    }
}
