"""Writes the image fixtures, and the pixels that Pillow gives for them. See README.md."""

import argparse
import io
import itertools
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

type Size = tuple[int, int]
type Fixtures = Iterator[tuple[str, bytes]]

RANDOM = np.random.default_rng(1)
ORIENTATION_TAG = 0x112


def make_image(mode: str, size: Size) -> Image.Image:
    """Returns saturated patches with noise, on which a wrong filter or a shift by one pixel shows."""
    width, height = size
    band_count = Image.getmodebands(mode)
    patches = RANDOM.integers(0, 256, (height // 3 + 1, width // 3 + 1, band_count), np.int16)
    pixels = patches.repeat(3, 0).repeat(3, 1)[:height, :width]
    pixels = pixels + RANDOM.integers(-8, 9, pixels.shape, np.int16)
    return Image.frombytes(mode, size, pixels.clip(0, 255).astype(np.uint8).tobytes())


def encode(image: Image.Image, file_format: str, **options: Any) -> bytes:
    output = io.BytesIO()
    image.save(output, file_format, **options)
    return output.getvalue()


def run_cjpeg(size: Size, arguments: str, scan_script: str = "") -> bytes:
    """Encodes with libjpeg-turbo's cjpeg, for the sampling factors and scans that Pillow cannot write."""
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(scan_script)
        script.flush()
        command = ["cjpeg", "-optimize", *arguments.split(), *(["-scans", script.name] if scan_script else [])]
        source = encode(make_image("RGB", size), "PPM")
        return subprocess.run(command, input=source, capture_output=True, check=True).stdout


def remove_segments(jpeg: bytes, marker: bytes) -> bytes:
    while (start := jpeg.find(marker, 0, jpeg.index(b"\xff\xda"))) >= 0:
        jpeg = jpeg[:start] + jpeg[start + 2 + int.from_bytes(jpeg[start + 2 : start + 4]) :]
    return jpeg


def encode_cmyk(size: Size, is_ycck: bool, **options: Any) -> bytes:
    """Pillow writes only CMYK. Changing the Adobe segment's transform makes decoders read the same data as YCCK."""
    jpeg = bytearray(encode(make_image("CMYK", size), "JPEG", optimize=True, **options))
    jpeg[jpeg.index(b"Adobe") + 11] = 2 if is_ycck else 0
    return bytes(jpeg)


def encode_png(size: Size, color_type: int, depth: int, is_interlaced: bool = False, has_key: bool = False) -> bytes:
    """Writes random samples, since Pillow cannot write every depth or interlacing."""
    width, height = size
    pixel_bits = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type]
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = [
        b"\0" + RANDOM.bytes((len(range(x, width, x_step)) * pixel_bits + 7) // 8)
        for x, y, x_step, y_step in (adam7 if is_interlaced else [(0, 0, 1, 1)])
        if x < width
        for _ in range(y, height, y_step)
    ]
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, is_interlaced)]
    if color_type == 3:
        chunks.append(b"PLTE" + RANDOM.bytes(3 << depth))
    if has_key:
        chunks.append(b"tRNS" + {0: bytes(2), 2: bytes(6), 3: b"\0\x80"}[color_type])
    chunks += [b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def make_exif(orientation: int, byte_order: str = ">") -> bytes:
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ORIENTATION_TAG] = orientation
    return bytes(exif.tobytes())


def make_jpegs(size: Size) -> Fixtures:
    image = make_image("RGB", size)
    for name, factors in {"444": "1x1", "422": "2x1", "420": "2x2", "440": "1x2", "411": "4x1"}.items():
        yield f"{name}.jpg", run_cjpeg(size, f"-sample {factors}")
    for width in (1, 2, 3, 4, 5):
        yield f"420_width{width}.jpg", run_cjpeg((width, size[1]), "-sample 2x2")
    yield "422_width4.jpg", run_cjpeg((4, size[1]), "-sample 2x1")
    yield "mixed_factors.jpg", run_cjpeg(size, "-sample 2x2,2x1,1x2 -restart 1B")
    yield "gray.jpg", run_cjpeg(size, "-grayscale -progressive -restart 2B")
    yield "rgb_420.jpg", run_cjpeg(size, "-rgb -sample 2x2")
    yield "cmyk.jpg", encode_cmyk(size, is_ycck=False)
    yield "ycck_420.jpg", encode_cmyk(size, is_ycck=True, subsampling=2)
    yield "progressive.jpg", encode(image, "JPEG", progressive=True)
    yield "progressive_restart_blocks.jpg", encode(image, "JPEG", progressive=True, restart_marker_blocks=3)
    yield "progressive_restart_rows.jpg", encode(image, "JPEG", progressive=True, restart_marker_rows=1, subsampling=1)
    yield "sequential_two_scans.jpg", run_cjpeg(size, "-sample 2x2 -restart 1B", "0; 1 2;")
    yield "default_huffman_tables.jpg", remove_segments(encode(image, "JPEG"), b"\xff\xc4")


def make_other_formats(size: Size) -> Fixtures:
    yield "lossy.webp", encode(make_image("RGB", size), "WEBP")
    yield "lossy_alpha.webp", encode(make_image("RGBA", size), "WEBP")
    yield "lossy_black.webp", encode(Image.new("RGB", size, "black"), "WEBP")
    yield "lossy_white.webp", encode(Image.new("RGB", size, "white"), "WEBP")
    small = (min(size[0], 9), min(size[1], 5))
    yield "lossless_alpha.webp", encode(make_image("RGBA", small), "WEBP", lossless=True)
    yield "rgb.bmp", encode(make_image("RGB", small), "BMP")
    for color_type, depth in [(0, 2), (0, 8), (0, 16), (2, 16), (3, 4), (4, 8), (6, 8), (6, 16)]:
        yield f"type{color_type}_depth{depth}.png", encode_png(small, color_type, depth, has_key=color_type == 3)


def make_orientations() -> Fixtures:
    image = make_image("RGB", (5, 3))
    for orientation in range(1, 9):
        exif = make_exif(orientation, "<>"[orientation % 2])
        yield f"orientation{orientation}.png", encode(image, "PNG", exif=exif)
    exif = make_exif(6)
    jpeg = encode(image, "JPEG", exif=exif, optimize=True)
    yield "orientation_after_fill_bytes.jpg", jpeg.replace(b"\xff\xe1", b"\xff\xff\xff\xe1", 1)
    yield "orientation.webp", encode(image, "WEBP", exif=exif)
    # Pillow strips one "Exif" prefix from the chunk. Other encoders keep it.
    yield "orientation_exif_prefix.webp", encode(image, "WEBP", exif=b"Exif\0\0" + exif, lossless=True)
    xmp = '<rdf:Description tiff:Orientation="8"/>'
    yield "orientation_xmp.jpg", encode(image, "JPEG", xmp=xmp.encode(), optimize=True)
    yield "orientation_xmp.webp", encode(image, "WEBP", xmp=xmp.encode())
    xmp_text, profile_text = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    xmp_text.add_itxt("XML:com.adobe.xmp", xmp)
    yield "orientation_xmp.png", encode(image, "PNG", pnginfo=xmp_text)
    profile_text.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", zip=True)
    yield "orientation_raw_profile.png", encode(image, "PNG", pnginfo=profile_text)


def make_stripes(size: Size) -> bytes:
    """Every third row and column is white. That compresses well, and aliases if it is resized without a filter."""
    columns, rows = (np.arange(count) % 3 == 0 for count in size)
    return encode(Image.fromarray(rows[:, None] | columns), "PNG", optimize=True)


def make_sweep() -> Fixtures:
    """Yields the combinations that are too many or too large to commit."""
    extents = (1, 2, 3, 4, 5, 8, 17, 40)
    all_factors = ["1x1", "2x1", "2x2", "1x2", "4x1", "4x2", "3x1", "1x4", "2x2,2x1,1x2", "1x1,2x2,2x2", "2x2,2x2,1x1"]
    scan_options = ["", "-progressive", "-restart 1", "-progressive -restart 1", "-progressive -restart 5B"]
    for size in [*itertools.product(extents, extents), (161, 99)]:
        prefix = f"{size[0]}x{size[1]}"
        for factors, scans, color in itertools.product(all_factors, scan_options, ["", "-rgb"]):
            arguments = f"-sample {factors} {scans} {color} -quality {RANDOM.integers(25, 101)}"
            yield f"{prefix}{arguments.replace(' ', '')}.jpg", run_cjpeg(size, arguments)
        for is_ycck, subsampling, progressive, interval in itertools.product((0, 1), (0, 1, 2), (0, 1), (0, 3)):
            options = {"subsampling": subsampling, "progressive": progressive, "restart_marker_blocks": interval}
            name = f"{prefix}_cmyk{is_ycck}{subsampling}{progressive}{interval}.jpg"
            yield name, encode_cmyk(size, bool(is_ycck), **options)
        for name, content in itertools.chain(make_jpegs(size), make_other_formats(size)):
            # An image of one patch has one color, so with a noisy alpha channel it is rejected as ambiguous.
            if max(size) > 3 or "alpha" not in name:
                yield f"{prefix}_{name}", content
    size = (37, 23)
    depths = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    for color_type, is_interlaced, has_key in itertools.product(depths, (False, True), (False, True)):
        for depth in depths[color_type]:
            content = encode_png(size, color_type, depth, is_interlaced, has_key and color_type < 4)
            yield f"type{color_type}_{depth}_{is_interlaced}_{has_key}.png", content
    for mode in ("1", "L", "P", "RGB", "RGBA"):
        yield f"{mode}.bmp", encode(make_image("RGB", size).convert(mode), "BMP")
    for orientation, byte_order, file_format in itertools.product(range(10), "<>", ("jpeg", "png", "webp")):
        content = encode(make_image("RGB", size), file_format, exif=make_exif(orientation, byte_order))
        yield f"orientation{orientation}_{ord(byte_order)}.{file_format}", content
    for size in [(4000, 3000), (1, 60000), (60000, 2), (3, 500000), (500000, 3), (300, 100000)]:
        yield f"large_{size[0]}x{size[1]}.png", encode(make_image("RGB", size), "PNG", compress_level=0)
    photo = make_image("RGB", (2001, 1503))
    yield "large.jpg", encode(photo, "JPEG")
    yield "large_progressive.jpg", encode(photo, "JPEG", progressive=True, restart_marker_rows=1)
    yield "large.webp", encode(photo, "WEBP", method=0)
    yield "large_lossless.webp", encode(photo, "WEBP", method=0, lossless=True)


def load_expected(content: bytes, mode: str, size: Size | None, fit: str) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode == "I;16":
        # Pillow's convert clips 16-bit gray to 255, whereas it keeps the high byte of 16-bit color.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    image, size, method = image.convert(mode), size or image.size, Image.Resampling.BILINEAR
    if fit == "letterboxed":
        return ImageOps.pad(image, size, method, color=(114,) * len(mode))
    if fit in ("cropped", "zoomed"):
        return ImageOps.fit(image, size, method, bleed=0.0625 if fit == "zoomed" else 0)
    return image.resize(size, method)


def choose_outputs(name: str, is_sweep: bool) -> list[tuple[str, Size | None]]:
    """Returns the modes and sizes at which to record a file. None is the original size."""
    if name.startswith("stripes"):
        return [("L", (224, 8))]
    if name.startswith("large"):
        return [("RGB", (224, 224)), ("L", (96, 300))]
    if is_sweep or name in ("420.jpg", "lossy.webp", "orientation6.png", "type0_depth8.png"):
        return [("RGB", None), ("L", None), ("RGB", (7, 4)), ("RGB", (23, 29)), ("L", (4, 40))]
    return [("RGB", None)]


def choose_fits(content: bytes, size: Size | None) -> list[str]:
    if size is None:
        return ["original"]
    # Pillow cannot letterbox an image whose shorter side would round to no pixel.
    extents = Image.open(io.BytesIO(content)).size
    if max(extents) >= 2 * min(extents) * min(size):
        return ["resized"]
    return ["resized", "cropped", "zoomed", "letterboxed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--sweep", action="store_true", help="add thousands of files that are not committed")
    arguments = parser.parse_args()
    fixtures = itertools.chain(
        make_jpegs((35, 19)),
        make_other_formats((18, 11)),
        make_orientations(),
        [("stripes_tall.png", make_stripes((16, 40000)))],
        make_sweep() if arguments.sweep else [],
    )
    image_directory = arguments.output_directory / "images"
    image_directory.mkdir(parents=True, exist_ok=True)
    expected: dict[str, Any] = {}
    for name, content in fixtures:
        (image_directory / name).write_bytes(content)
        for index, (mode, size) in enumerate(choose_outputs(name, arguments.sweep)):
            for fit in choose_fits(content, size):
                expected[f"{name} {index} {fit}"] = np.atleast_3d(load_expected(content, mode, size, fit))
    np.savez_compressed(arguments.output_directory / "expected.npz", **expected)


if __name__ == "__main__":
    main()
