//! Trades to candles, on Keyweir.
