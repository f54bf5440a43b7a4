import java.io.*;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.legacy.table.connector.source.SourceFunctionProvider;
import org.apache.flink.streaming.api.functions.sink.legacy.RichSinkFunction;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.legacy.SinkFunctionProvider;
import org.apache.flink.table.connector.source.*;
import org.apache.flink.table.connector.source.lookup.LookupFunctionProvider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.util.RowDataUtil;
import org.apache.flink.table.factories.*;
import org.apache.flink.table.functions.*;
import org.apache.flink.table.runtime.arrow.serializers.ArrowSerializer;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;

/** A Flink connector for rows in the heap, so that no parsing, writing or start-up is timed. */
public class Memory implements DynamicTableSourceFactory, DynamicTableSinkFactory {
    static final Map<String, List<RowData>> tables = new HashMap<>();
    static List<RowData> changes;
    static RowType answerType;
    static CountDownLatch sinkOpen;
    static volatile long started, ended;

    /** Decodes an Arrow stream of one batch into Flink's own rows. */
    public static void load(String name, RowType type, String path) throws Exception {
        var arrow = new ArrowSerializer(type, type);
        var binary = new RowDataSerializer(type);
        var rows = new ArrayList<RowData>();
        try (var file = new FileInputStream(path)) {
            arrow.open(file, OutputStream.nullOutputStream());
            for (int i = 0, size = arrow.load(); i < size; i++) {
                rows.add(binary.toBinaryRow(arrow.read(i)).copy());
            }
            arrow.close();
        }
        tables.put(name, rows);
    }

    /** From the moment that the sources were let go until the sink had the last change. */
    public static double seconds() {
        return (ended - started) / 1e9;
    }

    /** Writes what the changes add up to, as an Arrow stream. */
    public static void writeAnswer(String path) throws Exception {
        var arrow = new ArrowSerializer(answerType, answerType);
        var retracted = new HashMap<RowData, Integer>();
        var added = new ArrayList<RowData>();
        for (RowData row : changes) {
            boolean retracts = RowDataUtil.isRetractMsg(row);
            row.setRowKind(RowKind.INSERT);
            if (retracts) retracted.merge(row, 1, Integer::sum);
            else added.add(row);
        }
        try (var file = new FileOutputStream(path)) {
            arrow.open(InputStream.nullInputStream(), file);
            for (RowData row : added) {
                if (retracted.isEmpty() || !retracted.containsKey(row)) arrow.write(row);
                else retracted.compute(row, (same, count) -> count == 1 ? null : count - 1);
            }
            arrow.finishCurrentBatch();
            arrow.close();
        }
        if (!retracted.isEmpty()) throw new IllegalStateException("absent rows were retracted");
        changes = null;
    }

    public String factoryIdentifier() { return "memory"; }
    public Set<ConfigOption<?>> requiredOptions() { return Set.of(); }
    public Set<ConfigOption<?>> optionalOptions() { return Set.of(); }

    public DynamicTableSource createDynamicTableSource(Context context) {
        return new Source(context.getObjectIdentifier().getObjectName());
    }

    public DynamicTableSink createDynamicTableSink(Context context) {
        answerType = (RowType) context.getPhysicalRowDataType().getLogicalType();
        sinkOpen = new CountDownLatch(1);
        return new Sink();
    }

    record Source(String name)
            implements ScanTableSource, LookupTableSource, SourceFunction<RowData> {
        public ChangelogMode getChangelogMode() { return ChangelogMode.insertOnly(); }
        public DynamicTableSource copy() { return this; }
        public String asSummaryString() { return name; }
        public void cancel() {}

        public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
            return SourceFunctionProvider.of(this, false);
        }

        public LookupRuntimeProvider getLookupRuntimeProvider(LookupContext context) {
            return LookupFunctionProvider.of(new Lookup(name));
        }

        public void run(SourceContext<RowData> out) throws InterruptedException {
            sinkOpen.await();
            tables.get(name).forEach(out::collect);
        }
    }

    /** By the first column, which is a unique BIGINT. */
    public static class Lookup extends LookupFunction {
        final String name;
        final HashMap<Long, List<RowData>> rows = new HashMap<>();

        Lookup(String name) { this.name = name; }

        public void open(FunctionContext context) {
            tables.get(name).forEach(row -> rows.put(row.getLong(0), List.of(row)));
        }

        public Collection<RowData> lookup(RowData key) { return rows.get(key.getLong(0)); }
    }

    static class Sink extends RichSinkFunction<RowData> implements DynamicTableSink {
        final RowDataSerializer binary = new RowDataSerializer(answerType);

        public ChangelogMode getChangelogMode(ChangelogMode asked) { return ChangelogMode.all(); }
        public DynamicTableSink copy() { return this; }
        public String asSummaryString() { return "memory"; }
        public void invoke(RowData row) { changes.add(binary.toBinaryRow(row).copy()); }
        public void finish() { ended = System.nanoTime(); }

        public SinkRuntimeProvider getSinkRuntimeProvider(DynamicTableSink.Context context) {
            return SinkFunctionProvider.of(this);
        }

        public void open(OpenContext context) {
            changes = new ArrayList<>();
            started = System.nanoTime();
            sinkOpen.countDown();
        }
    }
}
