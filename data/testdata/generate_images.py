"""Writes images/stored, and in images/expected what PIL decodes from each file, turned upright, as PNG."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

root = Path(__file__).parent / "images"
rows, columns = np.mgrid[:6, :10]
gradient = Image.fromarray(np.dstack([25 * columns, 40 * rows, 200 - 10 * (rows + columns)]).astype(np.uint8))


def write_image(name: str, image: Image.Image, codec: str, orientation: int = 1, **options: int) -> None:
    stored, expected = root / "stored" / name, root / "expected" / f"{name}.png"
    for path in (stored, expected):
        path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(stored, codec, exif=exif, **options)
    with Image.open(stored) as decoded:
        Image.fromarray(np.asarray(ImageOps.exif_transpose(decoded).convert("RGB"))).save(expected)


for value in range(1, 9):
    write_image(f"orientation{value}.jpg", gradient, "JPEG", value, subsampling=0)
write_image("orientation6.png", gradient, "PNG", 6)
write_image("orientation8.webp", gradient, "WEBP", 8)
write_image("lossy.webp", Image.fromarray(np.dstack([255 * (columns > 4)] * 3).astype(np.uint8)), "WEBP")
write_image("palette.gif", gradient, "GIF")
write_image("photo.jfif", gradient, "JPEG", subsampling=0)
