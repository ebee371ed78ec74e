"""Writes the test files that NumPy, pyarrow and Pillow must make for the readers to be tested against them.

Run it in this folder. The values are simple enough for the Go tests to state them.
"""

import gzip
import io
import json
import pickle
import sqlite3
import struct
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def save(name: str, **arrays: object) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(name, **arrays)


def png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "png")
    return buffer.getvalue()


x = np.arange(-3, 3).reshape(2, 3)
y = np.array([1, 0])
for dtype in ["<f2", "<f4", ">f4", "<f8", "i1", "<i2", ">i4", "<i8"]:
    save(f"dtypes/{dtype.replace('<', 'le-').replace('>', 'be-')}.npz", x=x.astype(dtype), y=y)
save("dtypes/fortran.npz", x=np.asfortranarray(x.astype("f4")), y=y.astype(bool))
save("dtypes/strings.npz", x=x, y=np.array(["été", "autumn"]))

for split in ["train", "test"]:
    for client in [0, 2, 10]:
        data = {"x": (x + client).astype("f4"), "y": y}
        save(f"pfllib/{split}/{client}.npz", data=data)
        save(f"gpfl/{split}/{split}{client}_.npz", data=data)
    news = np.array([([5, 6, 7, 0], np.int64(3)), ([8, 0, 0, 0], 1)], dtype=object)
    save(f"news/{split}/0.npz", data={"x": news, "y": y})
Path("pfllib/config.json").write_text(json.dumps({"num_clients": 3, "num_classes": 4, "non_iid": True}))
save("code.npz", data=np.array(print, dtype=object))
batch = {"data": np.repeat(np.arange(6, dtype=np.uint8), 1024).reshape(2, 3072), "labels": [1, 0]}
Path("data_batch_1").write_bytes(pickle.dumps(batch, protocol=4))

Path("hub/data").mkdir(parents=True, exist_ok=True)
features = {"image": {"_type": "Image"}, "character": {"_type": "ClassLabel", "names": ["b", "a", "A"]}}
for split, first in [("train", 0), ("test", 100)]:
    table = pa.table({
        "image": [{"bytes": png(np.arange(6).reshape(2, 3) + first + 10 * i), "path": None} for i in range(3)],
        "writer_id": ["w1", "w0", "w1"],
        "hsf_id": [4, 4, 4],
        "character": [2, 0, 1],
    })
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, f"hub/data/{split}-00000-of-00001.parquet", row_group_size=2)
pq.write_table(pa.table({
    "site": [7, 7, 8, 8],
    "age": pa.array([30, None, -50, 60], pa.int16()),
    "dose": [0.5, 1.5, 2.5, float("nan")],
    "fee": pa.array([Decimal("-1.25"), Decimal(2), Decimal(3), Decimal(4)], pa.decimal128(20, 2)),
    "sex": pa.array(["f", "m", None, "f"]).dictionary_encode(),
    "label": [True, False, True, False],
}), "table.parquet", compression="zstd")
pq.write_table(pa.table({"tokens": [[1, 2, 3], [4]], "user": ["u", "u"], "label": [0, 1]}), "lists.parquet")
pq.write_table(pa.table({"x": np.array([0.5, -3, 2, 2], np.float16), "user": ["u"] * 4, "label": [0, 1, 0, 1]}), "half.parquet")

Path("codecs/a").mkdir(parents=True, exist_ok=True)
for extension in ["png", "bmp", "ppm", "tiff", "webp"]:
    Image.fromarray(np.arange(12, dtype=np.uint8).reshape(2, 2, 3)).save(f"codecs/a/image.{extension}", lossless=True)
Image.fromarray(np.full((2, 2), 9, np.uint8)).save("codecs/a/z.pgm")

Path("idx").mkdir(exist_ok=True)
for split, n in [("train", 120), ("t10k", 30)]:
    labels = np.arange(n, dtype=np.uint8) % 10
    images = np.zeros((n, 4, 4), np.uint8)
    images.reshape(n, 16)[np.arange(n), labels] = 255
    images[:, 3, 3] = np.arange(n) + (split == "t10k") * 120
    for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        Path(f"idx/{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


def field(number: int, content: bytes) -> bytes:
    """A protobuf field with a length below 2^14."""
    return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content


Path("emnist_all.sqlite").unlink(missing_ok=True)
with sqlite3.connect("emnist_all.sqlite") as db:
    db.execute("PRAGMA page_size = 512")
    db.execute("CREATE TABLE examples (split_name TEXT, client_id TEXT, serialized_example_proto BLOB)")
    for label, split in enumerate(["all_train", "all_test"]):
        lists = {b"label": field(3, field(1, bytes([label]))), b"pixels": field(2, field(1, np.ones(784, "<f4").tobytes()))}
        example = field(1, b"".join(field(1, field(1, name) + field(2, values)) for name, values in lists.items()))
        db.execute("INSERT INTO examples VALUES (?, 'f0000_14', ?)", (split, example))
