"""Tiny datasets whose clients differ in size, label mix and features."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from .config import Options


def _draw(spec: Options, sizes: list[int], rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    shape, kind = spec["shape"], spec["kind"]
    centres = rng.normal(size=(spec.get("classes") or spec["targets"], *shape))
    drawn: list[tuple[np.ndarray, np.ndarray]] = []
    x: np.ndarray
    y: np.ndarray
    for index, size in enumerate(sizes):
        if kind == "regression":
            x = rng.normal(size=(size, *shape))
            y = x @ (centres + 0.5 * rng.normal(size=centres.shape)).T * 0.5 + 0.1 * rng.normal(size=(size, 1))
            y = y.squeeze(1) if len(centres) == 1 else y
            drawn.append((x.round(2).astype(np.float32), y.round(2).astype(np.float32)))
            continue
        classes = spec["classes"]
        y = rng.choice(classes, size, p=rng.dirichlet(np.full(classes, 8.0 if kind == "groups" else 1.5)))
        y[0] = classes - 1 - index % classes  # the largest label is always present
        if kind == "tokens":
            x = rng.integers(classes, size=(size, *shape))
            x[:, -2] = y
            drawn.append((x, y))
            continue
        x = 0.7 * centres[y] + 0.6 * rng.normal(size=(size, *shape)) + 0.3 * rng.normal(size=shape)
        if kind == "groups":  # clients of different groups give the same inputs different labels
            y = (y + index % spec.get("groups", 2)) % classes
        drawn.append((x.round(2).astype(np.float32), 2 * y - 1 if kind == "signed" else y))
    return drawn


def _write_npz(path: Path, **arrays: np.ndarray) -> None:
    """As numpy.savez, with no timestamps, so that the output is reproducible."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, array)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), buffer.getvalue())


def write_dataset(spec: Options, clients: Options, rng: np.random.Generator, directory: Path) -> None:
    drawn = _draw(spec, [a + b for a, b in zip(clients["train"], clients["test"], strict=True)], rng)
    for split in ("train", "test"):
        (directory / split).mkdir(parents=True, exist_ok=True)
        parts = {}
        for index, ((x, y), cut) in enumerate(zip(drawn, clients["train"], strict=True)):
            rows = slice(cut) if split == "train" else slice(cut, None)
            parts[f"c{index}"] = x[rows], y[rows]
        if spec["format"] == "npz":
            for name, (x, y) in parts.items():
                _write_npz(directory / split / f"{name}.npz", x=x, y=y)
            continue
        document = {
            "users": list(parts),
            "num_samples": [len(y) for _, y in parts.values()],
            "user_data": {
                name: {"x": x.reshape(len(x), -1).astype(float).round(2).tolist(), "y": y.tolist()}
                for name, (x, y) in parts.items()
            },
        }
        (directory / split / "data.json").write_text(json.dumps(document, separators=(",", ":")) + "\n")
