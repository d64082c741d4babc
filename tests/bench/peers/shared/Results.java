/** What the three jobs are, and their results as JSON. */
final class Results {
    static final long LAG_MS = 5_000;
    static final long SIZE_MS = 60_000;
    static final long SLIDE_MS = 10_000;
    static final long GAP_MS = 300_000;

    private Results() {
    }

    /** A snapshot of a million sessions is slow, so that job takes fewer. */
    static long snapshotIntervalMs(String job) {
        return "session".equals(job) ? 10_000 : 1_000;
    }

    static String head(String key, long start, long end, long count) {
        return "{\"symbol\":\"" + key + "\",\"window_start\":" + start + ",\"window_end\":" + end
            + ",\"count\":" + count;
    }

    static String average(String key, long start, long end, double total, long count) {
        return head(key, start, end, count) + ",\"avg_price\":" + total / count + "}";
    }

    static String session(String key, long start, long end, long count) {
        return head(key, start, end, count) + "}";
    }
}
