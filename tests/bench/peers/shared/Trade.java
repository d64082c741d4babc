/** A trade, as both peers pass it on. */
public class Trade {
    public long id;
    public long quantity;
    public long timestamp;
    public double price;
    public String symbol;

    boolean isValid() {
        return price > 0 && quantity > 0;
    }
}
