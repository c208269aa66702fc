"""Seeded inputs for the models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.models.catalog import Model
from bench.programs import Arrays

WORD_IDS = (1000, 29000)  # Whole words and word pieces in BERT's vocabulary.
WORDS = ("Tenon", "builds", "one", "engine", "for", "every", "shape", "2048", "mortise", "joint")
LINE_PIXELS = 48
RADIANS_PER_PIXEL = 0.15
PHONEME_IDS = (1, 100)
STYLE_SPREAD = 0.2
ORIGINAL_SIZES = ((150, 225), (333, 97), (480, 641))
# No noise, and the usual pace.
PIPER_SCALES = (0, 1, 0)


def padding_mask(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Ones, then zeros along each axis after the batch. Each item has more padding than the one before."""
    mask = np.zeros(shape, np.int64)
    for index, item in enumerate(mask):
        item[tuple(slice(size - size * index // (2 * len(mask))) for size in item.shape)] = 1
    return mask


def printed_pages(shape: tuple[int, ...], generator: np.random.Generator) -> NDArray[np.float32]:
    """Lines of text in [-1, 1]. On noise a text detector answers nearly zero everywhere, which would prove little."""
    from PIL import Image, ImageDraw, ImageFont

    batch, _, height, width = shape
    font, pages = ImageFont.load_default(size=LINE_PIXELS * 2 // 3), []
    for _ in range(batch):
        page = Image.new("RGB", (width, height), "ivory")
        for top in range(0, height, LINE_PIXELS):
            ImageDraw.Draw(page).text((4, top + 4), " ".join(generator.permutation(WORDS)), "navy", font)
        pages.append(np.asarray(page, np.float32).transpose(2, 0, 1) / 127.5 - 1)
    return np.ascontiguousarray(pages)


def smooth_image(shape: tuple[int, ...], generator: np.random.Generator) -> NDArray[np.float32]:
    """Waves in [0, 1], for a model that resizes its input. In noise, the last bit of a position would show."""
    waves = generator.uniform(-1, 1, (3, 12, shape[0], 1, 1))
    rows, columns = np.indices(shape[1:]) * RADIANS_PER_PIXEL
    return np.asarray(np.sin(waves[0] * rows + waves[1] * columns + waves[2] * np.pi).mean(0) / 2 + 0.5, np.float32)


def sample_inputs(model: Model, run: int) -> Arrays:
    generator = np.random.default_rng(run)

    def sample(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        if model.reads_text:
            return printed_pages(shape, generator)
        if name == "mask":
            return padding_mask(shape)
        if name == "tokens":
            return generator.integers(*WORD_IDS, shape, np.int64)
        if name == "style":
            return generator.uniform(-STYLE_SPREAD, STYLE_SPREAD, shape).astype(np.float32)
        if name == "speed":
            return np.ones(shape, np.float32)
        if name in ("input", "input_ids"):
            return generator.integers(*PHONEME_IDS, shape, np.int64)
        if name == "input_lengths":
            return np.full(shape, model.shapes(run)["input"][1], np.int64)
        if name == "scales":
            return np.array(PIPER_SCALES, np.float32)
        if name == "original_size":
            return np.array(ORIGINAL_SIZES[run], np.float32)
        if name == "image":
            return smooth_image(shape, generator)
        # A tint for each item and channel, because an average over plain noise is the same for every item.
        tint = generator.standard_normal(shape[:2] + (1,) * (len(shape) - 2), np.float32)
        return generator.standard_normal(shape, np.float32) + tint / 2

    return {name: sample(name, shape) for name, shape in model.shapes(run).items()}
