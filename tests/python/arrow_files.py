"""Parquet files and S3 objects, as pyarrow writes and reads them.

arrow_files.py write FOLDER          writes the same rows in several ways
arrow_files.py show FILE             prints each column's type, and then two rows
arrow_files.py copy ENDPOINT FROM TO copies a folder to or from an s3:// path
"""

import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

MOMENT = 1_741_874_709_123_456_789
COLUMNS = {
    "small": (pa.int8(), -7),
    "unsigned": (pa.uint64(), 2**64 - 1),
    "double": (pa.float64(), 0.1 + 0.2),
    "single": (pa.float32(), 0.1),
    "short": (pa.decimal128(9, 2), Decimal("-12.50")),
    "long": (pa.decimal128(38, 20), Decimal("123456789012345678.00000000000000000001")),
    "text": (pa.string(), 'é "x"'),
    "truth": (pa.bool_(), True),
    "day": (pa.date32(), dt.date(2025, 3, 13)),
    "ms": (pa.timestamp("ms", "UTC"), MOMENT // 10**6),
    "us": (pa.timestamp("us", "Asia/Tokyo"), MOMENT // 10**3),
    "ns": (pa.timestamp("ns", "UTC"), MOMENT),
    "lists": (pa.list_(pa.list_(pa.int32())), [[1, None], [], None]),
    "struct": (
        pa.struct([("a", pa.string()), ("b", pa.list_(pa.struct([("c", pa.int64())])))]),
        {"a": None, "b": [{"c": 1}, None]},
    ),
    "map": (pa.map_(pa.string(), pa.int32()), [("k", 2)]),
}
WAYS = {
    **{name: {"compression": name} for name in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]},
    "plain": {"use_dictionary": False, "data_page_version": "2.0"},
    "int96": {"use_deprecated_int96_timestamps": True},
    "integers": {"store_decimal_as_integer": True, "use_compliant_nested_type": False},
}


def write(folder):
    """Even rows have each column's value, and odd rows have none."""
    columns = {name: pa.array([value, None] * 600, kind) for name, (kind, value) in COLUMNS.items()}
    table = pa.table({"n": range(1200), **columns})
    for name, options in WAYS.items():
        pq.write_table(table, Path(folder, f"{name}.parquet"), row_group_size=700, data_page_size=512, **options)
    Path(folder, "huge").mkdir()
    nulls = pa.ListArray.from_arrays([0, 9_000_000], pa.nulls(9_000_000))
    pq.write_table(pa.table({"list": nulls}), Path(folder, "huge/list.parquet"))


def show(path):
    table = pq.read_table(path)
    for field in table.schema:
        print(f"{field.name}: {field.type}")
    for row in table.drop_columns("ns").slice(0, 2).to_pylist():
        print(*row.values(), sep="|")


def copy(endpoint, source, target):
    s3 = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)

    def locate(path):
        return (s3, path.removeprefix("s3://")) if path.startswith("s3://") else (fs.LocalFileSystem(), path)

    (here, source), (there, target) = locate(source), locate(target)
    if there is s3:
        s3.create_dir(target.split("/")[0])
    for found in here.get_file_info(fs.FileSelector(source, recursive=True, allow_not_found=True)):
        if found.is_file:
            path = target + found.path.removeprefix(source)
            if there is not s3:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(found.path, path, source_filesystem=here, destination_filesystem=there)


{"write": write, "show": show, "copy": copy}[sys.argv[1]](*sys.argv[2:])
