import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.Closeable;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Reads JSON Lines with one Jackson parser for each block, and no string for each line. */
final class TradeBlocks implements Closeable {
    static final int BLOCK_BYTES = 256 << 10;
    private static final int LONGEST_LINE_BYTES = 4096;
    private static final JsonFactory JSON =
        JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();
    private static final SerializedString[] USUAL_ORDER = Stream.of("id", "symbol", "price", "quantity", "timestamp")
        .map(SerializedString::new).toArray(SerializedString[]::new);

    private final RandomAccessFile file;
    private final byte[] buffer = new byte[1 + BLOCK_BYTES + LONGEST_LINE_BYTES];

    TradeBlocks(String path) throws IOException {
        file = new RandomAccessFile(path, "r");
    }

    /** The trades whose lines start in the block at {@code offset}, or null if the file ends before it. */
    List<Trade> read(long offset) throws IOException {
        if (offset >= file.length()) {
            return null;
        }
        long from = Math.max(offset - 1, 0);
        int filled = (int) Math.min(buffer.length, file.length() - from);
        file.seek(from);
        file.readFully(buffer, 0, filled);
        int start = offset == 0 ? 0 : afterLineEnd(0, filled);
        int end = afterLineEnd((int) (offset - from) + BLOCK_BYTES - 1, filled);
        List<Trade> trades = new ArrayList<>(BLOCK_BYTES / 64);
        try (JsonParser parser = JSON.createParser(buffer, start, end - start)) {
            while (parser.nextToken() == JsonToken.START_OBJECT) {
                trades.add(parse(parser));
            }
        }
        return trades;
    }

    private int afterLineEnd(int from, int filled) {
        int at = from;
        while (at < filled && buffer[at] != '\n') {
            at++;
        }
        return Math.min(at + 1, filled);
    }

    /** Takes the fields in any order. The usual one needs no lookup of names. */
    private static Trade parse(JsonParser parser) throws IOException {
        Trade trade = new Trade();
        for (int index = 0; ; index++) {
            int field = Math.min(index, USUAL_ORDER.length - 1);
            if (!parser.nextFieldName(USUAL_ORDER[field])) {
                if (parser.currentToken() != JsonToken.FIELD_NAME) {
                    return trade;
                }
                field = 0;
                while (field < USUAL_ORDER.length && !USUAL_ORDER[field].getValue().equals(parser.currentName())) {
                    field++;
                }
            }
            parser.nextToken();
            switch (field) {
                case 0 -> trade.id = parser.getLongValue();
                case 1 -> trade.symbol = parser.getText();
                case 2 -> trade.price = parser.getDoubleValue();
                case 3 -> trade.quantity = parser.getLongValue();
                case 4 -> trade.timestamp = parser.getLongValue();
                default -> parser.skipChildren();
            }
        }
    }

    @Override
    public void close() throws IOException {
        file.close();
    }
}
