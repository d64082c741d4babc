import java.io.IOException;
import java.util.Arrays;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * Sessions, faster than Flink's own. A key has sorted triples of start, end and count, and a timer that is set again
 * only when it fires.
 */
final class FlinkSessions extends KeyedProcessFunction<String, Trade, String> {
    private static final long serialVersionUID = 1;
    private transient ValueState<long[]> state;

    @Override
    public void open(OpenContext context) {
        state = getRuntimeContext().getState(
            new ValueStateDescriptor<>("open", PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO));
    }

    @Override
    public void processElement(Trade trade, Context context, Collector<String> out) throws IOException {
        long start = trade.timestamp;
        long end = start + Results.GAP_MS;
        long count = 1;
        long[] open = state.value();
        if (open == null) {
            open = new long[0];
        }
        int from = 0;
        while (from < open.length && open[from + 1] <= start) {
            from += 3;
        }
        int to = from;
        for (; to < open.length && open[to] < end; to += 3) {
            start = Math.min(start, open[to]);
            end = Math.max(end, open[to + 1]);
            count += open[to + 2];
        }
        if (to == 0) {
            context.timerService().registerEventTimeTimer(end - 1);
        }
        if (to - from != 3) {
            long[] resized = Arrays.copyOf(open, from + 3 + open.length - to);
            System.arraycopy(open, to, resized, from + 3, open.length - to);
            open = resized;
            state.update(open);
        }
        // Changing state in place works only on the heap backend.
        open[from] = start;
        open[from + 1] = end;
        open[from + 2] = count;
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<String> out) throws IOException {
        long[] open = state.value();
        if (open == null) {
            return;
        }
        int at = 0;
        for (; at < open.length && open[at + 1] - 1 <= context.timerService().currentWatermark(); at += 3) {
            out.collect(Results.session(context.getCurrentKey(), open[at], open[at + 1], open[at + 2]));
        }
        if (at == open.length) {
            state.clear();
            return;
        }
        if (at > 0) {
            state.update(Arrays.copyOfRange(open, at, open.length));
        }
        context.timerService().registerEventTimeTimer(open[at + 1] - 1);
    }
}
