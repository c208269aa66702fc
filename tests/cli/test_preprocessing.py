"""Decoding and preprocessing against Pillow, seen through a classifier whose scores are its input."""

import json
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image, ImageOps
from small_models import assert_refused, json_lines, save_model

PLAIN = ["--scale", "1/255", "--mean", 0, "--std", 1]


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def pillow(image, resize, crop, interpolation="bilinear"):
    """torchvision's Resize and CenterCrop. Sizes are (height, width)."""
    if isinstance(resize, int):
        resize = [int(resize * side / min(image.size)) for side in (image.height, image.width)]
    # Pillow 13 resizes some tall images down the columns first. Tenon keeps the order of earlier releases.
    for size in ((resize[1], image.height), resize[::-1]):
        image = image.resize(size, Image.Resampling[interpolation.upper()])
    top, left = (round((a - b) / 2) if a >= b else -((b - a) // 2) for a, b in zip(resize, crop, strict=True))
    return np.atleast_3d(np.asarray(image.crop((left, top, left + crop[1], top + crop[0])), np.float64))


@pytest.fixture
def network_input(tenon, device):
    """What a network with an input of `shape` gets for each file, as [height, width, channels]."""

    def call(paths, shape, *flags, dtype="f4", batch=2):
        count = int(np.prod(shape))
        nodes = [
            helper.make_node("Cast", ["x"], ["wide"], to=1),
            helper.make_node("Flatten", ["wide"], ["flat"]),
            helper.make_node("Mul", ["flat", "shrink"], ["small"]),
            # A last score that is always zero undoes the softmax.
            helper.make_node("Concat", ["small", "zero"], ["y"], axis=1),
        ]
        weights = {"shrink": np.float32(1 / 16), "zero": np.zeros((batch, 1), np.float32)}
        save_model("m.onnx", nodes, {"x": (dtype, [batch, *shape])}, {"y": ("f4", [batch, count + 1])}, weights)
        options = ["--json", "--top", count + 1, "--device", device, "--precision", "fp32"]
        images = []
        for line in json_lines(tenon("classify", "m.onnx", *paths, *flags, *options)):
            scores = np.log([entry["score"] for entry in sorted(line["top"], key=lambda entry: entry["class"])])
            values = 16 * (scores[:-1] - scores[-1]).reshape(shape)
            images.append(values.transpose(1, 2, 0) if shape[0] in (1, 3) else values)
        assert len(images) == len(paths)
        return images

    return call


def assert_same_levels(actual, expected):
    np.testing.assert_allclose(255 * actual, expected, atol=0.05)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"])
@pytest.mark.parametrize("resize", [23, 20, 15, (31, 22)])
def test_resizing_equals_pillows(network_input, interpolation, resize):
    sizes = [(1, 1), (7, 5), (20, 20), (23, 46), (46, 92), (61, 47), (33, 140), (641, 483), (900, 31)]
    images = [noise(*size, seed) for seed, size in enumerate(sizes)]
    for index, image in enumerate(images):
        image.save(f"{index}.png")
    flags = ["--resize", "x".join(map(str, np.atleast_1d(resize))), "--interpolation", interpolation, *PLAIN]
    results = network_input([f"{index}.png" for index in range(len(images))], (3, 20, 18), *flags)
    for image, result in zip(images, results, strict=True):
        assert_same_levels(result, pillow(image, resize, (20, 18), interpolation))


def test_layouts_types_and_channel_orders(network_input):
    image = noise(50, 40)
    image.save("a.png")
    expected = pillow(image, 12, (10, 10))
    flags = ["--resize", 12, "--channel-order", "bgr", "--scale", 0.5, "--mean", "10,20,30", "--std", "2, 4, 8"]
    [result] = network_input(["a.png"], (10, 10, 3), *flags)
    np.testing.assert_allclose(result, (expected[..., ::-1] / 2 - [10, 20, 30]) / [2, 4, 8], atol=1e-3)
    [result] = network_input(["a.png"], (10, 10, 3), "--resize", 12, dtype="u1")
    np.testing.assert_allclose(result, expected, atol=1e-3)
    [result] = network_input(["a.png"], (3, 10, 10), "--resize", 12, *PLAIN, dtype="f2")
    np.testing.assert_allclose(result, (expected / 255).astype(np.float16), atol=1e-4)
    [result] = network_input(["a.png"], (1, 10, 10))
    assert_same_levels(result, pillow(image.convert("L"), (10, 10), (10, 10)))


def png(width, height, depth, colour_type, interlace, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def bmp(width, height, bits, compression, after_header, data):
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, bits, compression) + after_header
    return b"BM" + struct.pack("<I4xI", 14 + len(header) + len(data), 14 + len(header)) + header + data


def save_rare_bitmaps(width, height):
    chance = random.Random(3)
    Path("top down.bmp").write_bytes(bmp(width, -height, 32, 0, b"", chance.randbytes(4 * width * height)))
    words = chance.randbytes(2 * (width + 1) * height)
    Path("555.bmp").write_bytes(bmp(width, height, 16, 0, b"", words))
    Path("565.bmp").write_bytes(bmp(width, height, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), words))
    Path("4 bits.bmp").write_bytes(bmp(width, height, 4, 0, chance.randbytes(64), words))
    for bits, compression in ((8, 1), (4, 2)):
        rows = (b"\0\x08" + chance.randbytes(bits) + bytes([width - 8, 37 + row, 0, 0]) for row in range(height))
        palette = chance.randbytes(4 << bits)
        Path(f"runs {bits}.bmp").write_bytes(bmp(width, height, bits, compression, palette, b"".join(rows) + b"\0\1"))


def test_every_form_decodes_as_in_pillow(network_input):
    image = noise(19, 13)
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        image.convert(mode).save(f"{mode}.png")
    image.quantize(4).save("two bits.png", bits=2, transparency=1)
    pixels = np.asarray(image)
    Path("deep.png").write_bytes(png(19, 13, 16, 2, 0, (pixels.astype("u2") * 257).astype(">u2")))
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = [row for x, y, dx, dy in passes for row in pixels[y::dy, x::dx]]
    Path("interlaced.png").write_bytes(png(19, 13, 8, 2, 1, rows))
    for mode in ("L", "RGB", "CMYK"):
        image.convert(mode).save(f"{mode}.jpg")
    Image.frombytes("CMYK", image.size, random.Random(1).randbytes(19 * 13 * 4)).save("black ink.jpg")
    image.save("progressive.jpg", progressive=True, subsampling=0)
    image.save("misnamed.png", "JPEG")
    for mode in ("1", "L", "P", "RGB", "RGBA"):
        image.convert(mode).save(f"{mode}.bmp")
    save_rare_bitmaps(*image.size)
    image.save("lossy.webp")
    Image.merge("RGBA", [*image.split(), image.convert("L")]).save("alpha.WEBP", lossless=True)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x112] = orientation
        image.save(f"turned {orientation}.jpg", exif=exif)
        image.save(f"turned {orientation}.png", exif=exif)
        image.save(f"turned {orientation}.webp", exif=exif)
    paths = sorted(Path().iterdir())
    for path, result in zip(paths, network_input(paths, (3, 13, 19), "--resize", "13x19", *PLAIN), strict=True):
        with Image.open(path) as opened:
            expected = ImageOps.exif_transpose(opened).convert("RGBA").convert("RGB")
        np.testing.assert_allclose(255 * result, pillow(expected, (13, 19), (13, 19)), atol=0.05, err_msg=str(path))


def test_configuration_files_and_their_crops(network_input):
    image = noise(54, 32)
    image.save("a.png")
    values = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]}
    timm = {"pretrained_cfg": {"input_size": [3, 12, 12], "crop_pct": 0.75, "interpolation": "bicubic", **values}}
    hugging_face = {
        "size": {"shortest_edge": 16},
        "crop_size": 12,
        "resample": 3,
        "image_mean": values["mean"],
        "image_std": values["std"],
    }
    resized = np.asarray(image.resize((27, 16), Image.Resampling.BICUBIC)) / 255
    # The margin of 7.5 rounds to even in torchvision, and down in Hugging Face's code.
    for config, left in ((timm, 8), (hugging_face, 7)):
        Path("config.json").write_text(json.dumps(config))
        [result] = network_input(["a.png"], (3, 12, 12), "--preprocess", "config.json")
        np.testing.assert_allclose(
            result, (resized[2:14, left : left + 12] - values["mean"]) / values["std"], atol=1e-4
        )


@pytest.mark.parametrize(("width", "height", "word"), [(70000, 1, "limits"), (15000, 15000, "too short")])
def test_sizes_are_checked_before_decoding(tenon, network_input, width, height, word):
    noise(4, 4).save("a.png")
    network_input(["a.png"], (3, 4, 4))
    Path("huge.png").write_bytes(png(width, height, 8, 2, 0, []))
    assert_refused(tenon("classify", "m.onnx", "huge.png", "--device", "cpu", check=False), "huge.png", word)
