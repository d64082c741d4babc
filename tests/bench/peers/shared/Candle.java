/** The accumulator of the candle job. Trades of the same time go by their ids, which rise through the file. */
public class Candle {
    public long openTime = Long.MAX_VALUE;
    public long openId;
    public long closeTime = Long.MIN_VALUE;
    public long closeId;
    public long volume;
    public long count;
    public double open;
    public double close;
    public double high = Double.NEGATIVE_INFINITY;
    public double low = Double.POSITIVE_INFINITY;

    Candle add(Trade trade) {
        opens(trade.timestamp, trade.id, trade.price);
        closes(trade.timestamp, trade.id, trade.price);
        return extend(trade.price, trade.price, trade.quantity, 1);
    }

    Candle combine(Candle other) {
        opens(other.openTime, other.openId, other.open);
        closes(other.closeTime, other.closeId, other.close);
        return extend(other.high, other.low, other.volume, other.count);
    }

    private void opens(long time, long id, double price) {
        if (time < openTime || time == openTime && id < openId) {
            openTime = time;
            openId = id;
            open = price;
        }
    }

    private void closes(long time, long id, double price) {
        if (time > closeTime || time == closeTime && id > closeId) {
            closeTime = time;
            closeId = id;
            close = price;
        }
    }

    private Candle extend(double highest, double lowest, long quantity, long trades) {
        if (highest > high) {
            high = highest;
        }
        if (lowest < low) {
            low = lowest;
        }
        volume += quantity;
        count += trades;
        return this;
    }

    String line(String key, long start, long end) {
        return Results.head(key, start, end, count) + ",\"open\":" + open + ",\"high\":" + high + ",\"low\":" + low
            + ",\"close\":" + close + ",\"volume\":" + volume + "}";
    }
}
