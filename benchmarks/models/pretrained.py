"""Converts pretrained transformers to dynamic int8 cases: `python -m benchmarks.models.pretrained OUT NAME INPUT`.

Requires litert-torch, ai-edge-quantizer and transformers. Each case holds the outputs of LiteRT's default interpreter.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch
import transformers
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe

from oracle.builder import Array
from oracle.case import Case

_IMAGENET_MEAN = 0.485, 0.456, 0.406
_IMAGENET_STD = 0.229, 0.224, 0.225
_DECODER_TOKEN_COUNT = 32


def _wrap_forward(model: Any, forward: Any) -> Any:
    """Returns a module that owns the weights of `model` and computes `forward`."""
    module = torch.nn.Module()
    module.model = model
    module.forward = forward
    return module.eval()


def _load_dinov2(image: Array) -> tuple[Any, list[Any]]:
    """Returns the DINOv2 vision transformer and its inputs, for an NHWC `image` with values in [-1, 1]."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    normalized = ((image + 1) / 2 - _IMAGENET_MEAN) / _IMAGENET_STD
    pixels = torch.from_numpy(np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32))
    # The position embeddings are resized once, and not in each invocation.
    embeddings = model.embeddings
    tokens = embeddings(pixels)
    positions = embeddings.interpolate_pos_encoding(tokens, *pixels.shape[2:]).clone()
    embeddings.interpolate_pos_encoding = lambda *_: positions
    return _wrap_forward(model, lambda pixels: model(pixels).last_hidden_state), [pixels]


def _load_whisper_decoder(log_mel: Array) -> tuple[Any, list[Any]]:
    """Returns Whisper's decoder, without a KV cache, and its inputs: the encoded `log_mel` and its transcript."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def compute_logits(encoded: Any, token_ids: Any) -> Any:
        hidden = model.model.decoder(input_ids=token_ids, encoder_hidden_states=encoded, use_cache=False)
        return model.proj_out(hidden.last_hidden_state)

    encoded = model.model.encoder(torch.from_numpy(log_mel)).last_hidden_state
    token_ids = torch.full((1, _DECODER_TOKEN_COUNT), model.config.decoder_start_token_id, dtype=torch.int32)
    for position in range(1, _DECODER_TOKEN_COUNT):
        token_ids[0, position] = compute_logits(encoded, token_ids[:, :position])[0, -1].argmax()
    return _wrap_forward(model, compute_logits), [encoded, token_ids]


_LOADERS = {"dinov2_small": _load_dinov2, "whisper_decoder": _load_whisper_decoder}


def _convert_to_int8(module: Any, inputs: list[Any]) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "float.tflite"))
        litert_torch.convert(module, tuple(inputs)).export(path)
        return bytes(quantizer.Quantizer(path, recipe.dynamic_wi8_afp32()).quantize().quantized_model)


def _run_litert(model: bytes, inputs: list[Array]) -> list[Array]:
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def main() -> None:
    """Writes one case."""
    parser = argparse.ArgumentParser(prog="benchmarks.models.pretrained", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("name", choices=list(_LOADERS))
    parser.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        help=".npy file whose first sample is a [1, 224, 224, 3] image in [-1, 1], or [1, 80, 3000] log-mel features",
    )
    args = parser.parse_args()
    with torch.no_grad():
        module, tensors = _LOADERS[args.name](np.load(args.input)[0])
    model = _convert_to_int8(module, tensors)
    inputs = [tensor.numpy() for tensor in tensors]
    outputs = [values[None] for values in _run_litert(model, inputs)]
    Case(f"{args.name}_int8", model, [values[None] for values in inputs], {"xnnpack": outputs}).write(args.out)


if __name__ == "__main__":
    main()
