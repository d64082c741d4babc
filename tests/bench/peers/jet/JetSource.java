import com.hazelcast.jet.Util;
import com.hazelcast.jet.core.AbstractProcessor;
import com.hazelcast.jet.core.BroadcastKey;
import com.hazelcast.jet.core.Watermark;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;

/** Parses every n-th block of a file, leaves out invalid trades, and keeps its place in each snapshot. */
final class JetSource extends AbstractProcessor {
    private final String path;
    private TradeBlocks blocks;
    private int number;
    private long stride;
    private long offset;
    /** The block at {@code offset}, and how many of its trades have been passed on. */
    private List<Trade> trades;
    private int taken;
    private long latest = Long.MIN_VALUE + Results.LAG_MS;
    private long watermark = Long.MIN_VALUE;

    JetSource(String path) {
        this.path = path;
    }

    @Override
    protected void init(Context context) throws IOException {
        blocks = new TradeBlocks(path);
        number = context.globalProcessorIndex();
        offset = (long) number * TradeBlocks.BLOCK_BYTES;
        stride = (long) context.totalParallelism() * TradeBlocks.BLOCK_BYTES;
    }

    @Override
    public boolean complete() {
        if (trades == null) {
            try {
                trades = blocks.read(offset);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            if (trades == null) {
                return true;
            }
        }
        for (; taken < trades.size(); taken++) {
            Trade trade = trades.get(taken);
            if (trade.isValid() && !tryEmit(trade)) {
                return false;
            }
            latest = Math.max(latest, trade.timestamp);
        }
        if (latest - Results.LAG_MS > watermark && !tryEmit(new Watermark(latest - Results.LAG_MS))) {
            return false;
        }
        watermark = latest - Results.LAG_MS;
        trades = null;
        taken = 0;
        offset += stride;
        return false;
    }

    @Override
    public boolean saveToSnapshot() {
        return tryEmitToSnapshot(BroadcastKey.broadcastKey(number), Util.entry(offset, taken));
    }

    @Override
    protected void restoreFromSnapshot(Object key, Object value) {
        if (((BroadcastKey<?>) key).key().equals(number)) {
            offset = (Long) ((Map.Entry<?, ?>) value).getKey();
            taken = (Integer) ((Map.Entry<?, ?>) value).getValue();
        }
    }

    @Override
    public void close() throws IOException {
        blocks.close();
    }
}
