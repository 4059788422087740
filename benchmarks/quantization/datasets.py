"""The models of the comparison, and their calibration and test inputs."""

import re
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image

CALIBRATION_COUNT = 100
_TEST_SENTENCE_COUNT = 100
_TOKEN_COUNT = 128


@dataclass(frozen=True)
class Case:
    """A float model, its recipes, and the preprocessing `(pixel - mean) / std` of its images."""

    name: str
    recipes: tuple[str, ...]
    dataset: str
    image_size: int = 0
    mean: float = 127.5
    std: float = 127.5


_STATIC_RECIPES = ("static_wi8_ai8",)
_CLASSIFIER_RECIPES = (*_STATIC_RECIPES, "weight_only_wi4_afp32")
CASES = (
    Case("mobilenet_v1_float", _CLASSIFIER_RECIPES, "imagenet", 224),
    Case("tiny_resnet_float", _CLASSIFIER_RECIPES, "cifar", 32, mean=0, std=1),
    Case("tiny_vww_float", _CLASSIFIER_RECIPES, "imagenet", 96, mean=0, std=255),
    Case("blazeface_fp16", _STATIC_RECIPES, "imagenet", 128),
    Case("face_sparse_fp16", _STATIC_RECIPES, "imagenet", 192),
    Case("face_landmark", _STATIC_RECIPES, "imagenet", 192, mean=0, std=255),
    Case("iris_landmark", _STATIC_RECIPES, "imagenet", 64, mean=0, std=255),
    Case("minilm_float", ("dynamic_wi8_afp32",), "sentences"),
)


def load_inputs(case: Case, image_directory: Path, split: str) -> list[np.ndarray]:
    """Returns one array per model input, with a leading sample axis. `split` is "calibration" or "test"."""
    if case.dataset == "sentences":
        return _tokenize_sentences(split)
    size = (case.image_size, case.image_size)
    paths = sorted((image_directory / case.dataset / split).iterdir())
    pixels = np.stack([Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR) for path in paths])
    return [((pixels[:, None].astype(np.float32) - case.mean) / case.std).astype(np.float32)]


def _tokenize_sentences(split: str) -> list[np.ndarray]:
    """Returns the token IDs and attention masks of paragraphs of Python's language reference."""
    from tokenizers import Tokenizer

    paragraphs = {" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")}
    prose = sorted(text for text in paragraphs if re.fullmatch(r"[A-Z][^|=>]{60,}\.", text))
    order = np.random.default_rng(0).permutation(len(prose))
    indices = order[:CALIBRATION_COUNT] if split == "calibration" else order[-_TEST_SENTENCE_COUNT:]
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer.enable_truncation(_TOKEN_COUNT)
    tokenizer.enable_padding(length=_TOKEN_COUNT)
    encodings = tokenizer.encode_batch([prose[index] for index in indices])
    return [
        np.array([[e.ids] for e in encodings], np.int32),
        np.array([[e.attention_mask] for e in encodings], np.int32),
    ]
