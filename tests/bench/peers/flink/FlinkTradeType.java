import java.io.IOException;
import org.apache.flink.api.common.serialization.SerializerConfig;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeutils.SimpleTypeSerializerSnapshot;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.TypeSerializerSnapshot;
import org.apache.flink.api.common.typeutils.base.TypeSerializerSingleton;
import org.apache.flink.core.memory.DataInputView;
import org.apache.flink.core.memory.DataOutputView;
import org.apache.flink.types.StringValue;

/** Gives a trade a serializer that uses no reflection. */
public final class FlinkTradeType extends TypeInformation<Trade> {
    private static final long serialVersionUID = 1;

    @Override public boolean isBasicType() { return false; }
    @Override public boolean isTupleType() { return false; }
    @Override public boolean isKeyType() { return false; }
    @Override public int getArity() { return 1; }
    @Override public int getTotalFields() { return 1; }
    @Override public Class<Trade> getTypeClass() { return Trade.class; }
    @Override public TypeSerializer<Trade> createSerializer(SerializerConfig config) { return new Serializer(); }
    @Override public String toString() { return "Trade"; }
    @Override public boolean equals(Object other) { return canEqual(other); }
    @Override public boolean canEqual(Object other) { return other instanceof FlinkTradeType; }
    @Override public int hashCode() { return 1; }

    /** Writes the fields one after another. */
    public static final class Serializer extends TypeSerializerSingleton<Trade> {
        private static final long serialVersionUID = 1;

        @Override public boolean isImmutableType() { return false; }
        @Override public Trade createInstance() { return new Trade(); }
        @Override public int getLength() { return -1; }
        @Override public Trade copy(Trade from) { return copy(from, new Trade()); }
        @Override public Trade deserialize(DataInputView in) throws IOException { return deserialize(new Trade(), in); }
        @Override public TypeSerializerSnapshot<Trade> snapshotConfiguration() { return new Snapshot(); }

        @Override
        public Trade copy(Trade from, Trade to) {
            to.id = from.id;
            to.quantity = from.quantity;
            to.timestamp = from.timestamp;
            to.price = from.price;
            to.symbol = from.symbol;
            return to;
        }

        @Override
        public void copy(DataInputView in, DataOutputView out) throws IOException {
            serialize(deserialize(in), out);
        }

        @Override
        public void serialize(Trade trade, DataOutputView out) throws IOException {
            out.writeLong(trade.id);
            out.writeLong(trade.quantity);
            out.writeLong(trade.timestamp);
            out.writeDouble(trade.price);
            StringValue.writeString(trade.symbol, out);
        }

        @Override
        public Trade deserialize(Trade trade, DataInputView in) throws IOException {
            trade.id = in.readLong();
            trade.quantity = in.readLong();
            trade.timestamp = in.readLong();
            trade.price = in.readDouble();
            trade.symbol = StringValue.readString(in);
            return trade;
        }
    }

    /** The serializer has no settings to keep. */
    public static final class Snapshot extends SimpleTypeSerializerSnapshot<Trade> {
        public Snapshot() {
            super(Serializer::new);
        }
    }
}
