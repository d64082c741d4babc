import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.PriorityQueue;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.FileSourceSplit;
import org.apache.flink.connector.file.src.assigners.FileSplitAssigner;
import org.apache.flink.connector.file.src.reader.BulkFormat;
import org.apache.flink.connector.file.src.util.CheckpointedPosition;
import org.apache.flink.connector.file.src.util.IteratorResultIterator;
import org.apache.flink.core.fs.Path;

/** Parses blocks in Flink's fetcher thread. A checkpoint holds a block's offset, so a restore seeks. */
final class FlinkSource implements BulkFormat<Trade, FileSourceSplit> {
    private static final long serialVersionUID = 1;

    /** Splits go out in the file's order, so no reader goes back behind its own watermark. */
    static FileSource<Trade> of(String file, long splitBytes) {
        return FileSource.forBulkFileFormat(new FlinkSource(), new Path(new File(file).toURI()))
            .setFileEnumerator(() -> (paths, wanted) -> {
                long size = new File(file).length();
                List<FileSourceSplit> splits = new ArrayList<>();
                for (long at = 0; at < size; at += splitBytes) {
                    splits.add(new FileSourceSplit("s" + at, paths[0], at, Math.min(splitBytes, size - at), 0, size));
                }
                return splits;
            })
            .setSplitAssigner(InOrder::new).build();
    }

    @Override
    public boolean isSplittable() {
        return true;
    }

    @Override
    public TypeInformation<Trade> getProducedType() {
        return new FlinkTradeType();
    }

    @Override
    public Reader<Trade> createReader(Configuration configuration, FileSourceSplit split) throws IOException {
        return new Blocks(split);
    }

    @Override
    public Reader<Trade> restoreReader(Configuration configuration, FileSourceSplit split) throws IOException {
        return new Blocks(split);
    }

    private static final class InOrder implements FileSplitAssigner {
        private final PriorityQueue<FileSourceSplit> splits =
            new PriorityQueue<>(Comparator.comparingLong(FileSourceSplit::offset));

        InOrder(Collection<FileSourceSplit> first) {
            splits.addAll(first);
        }

        @Override
        public Optional<FileSourceSplit> getNext(String host) {
            return Optional.ofNullable(splits.poll());
        }

        @Override
        public void addSplits(Collection<FileSourceSplit> more) {
            splits.addAll(more);
        }

        @Override
        public Collection<FileSourceSplit> remainingSplits() {
            return new ArrayList<>(splits);
        }
    }

    private static final class Blocks implements Reader<Trade> {
        private final TradeBlocks blocks;
        private final long end;
        private long offset;
        private int taken;

        Blocks(FileSourceSplit split) throws IOException {
            CheckpointedPosition place = split.getReaderPosition().orElse(new CheckpointedPosition(split.offset(), 0));
            blocks = new TradeBlocks(split.path().getPath());
            end = split.offset() + split.length();
            offset = place.getOffset();
            taken = (int) place.getRecordsAfterOffset();
        }

        @Override
        public RecordIterator<Trade> readBatch() throws IOException {
            if (offset >= end) {
                return null;
            }
            RecordIterator<Trade> batch =
                new IteratorResultIterator<>(blocks.read(offset).listIterator(taken), offset, taken);
            offset += TradeBlocks.BLOCK_BYTES;
            taken = 0;
            return batch;
        }

        @Override
        public void close() throws IOException {
            blocks.close();
        }
    }
}
