"""Random sampling of shapes, values and quantization parameters, and the registry of generator functions."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oracle.builder import PACKED_BITS, Array, Graph, QuantizationParams, Shape, Tensor

QUANTIZED_TYPES = ("int8", "uint8", "int16")
FLOAT_TYPES = ("float32", "float16", "bfloat16", "float64")
_STRINGS = [b"", b"a", b"b", b"tensor", b"two words", "caf\u00e9".encode(), b"\x00\xff\n", b"=1+1", b"long " * 9]
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)  # fused activations


def get_type_range(type_name: str) -> tuple[int, int]:
    """Returns the minimum and maximum values of an integer type."""
    bits = PACKED_BITS.get(type_name) or np.dtype(type_name).itemsize * 8
    return (0, 2**bits - 1) if type_name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def get_half_range(type_name: str) -> float:
    """Returns half the number of values of an integer type."""
    minimum, maximum = get_type_range(type_name)
    return (maximum - minimum + 1) / 2


def get_magnitude(tensor: Tensor) -> float:
    """Returns half the width of the dequantized range of `tensor`, or 4 if it is not quantized."""
    return tensor.quantization.scale * get_half_range(tensor.type) if tensor.quantization else 4.0


def dequantize_values(tensor: Tensor) -> Array:
    """Returns the data of a constant or input tensor as float64, dequantized with its first scale."""
    values = np.asarray(tensor.data if tensor.input_data is None else tensor.input_data, np.float64)
    return (values - tensor.quantization.zero_point) * tensor.quantization.scale if tensor.quantization else values


class ModelGenerator:
    """Builds one random model, seeded by `operator`, `variant` and `seed`.

    `variant` is a list of tags joined by underscores. The first tag is the main tensor type, or `hybrid` for float32
    activations with quantized weights. 8-bit and 16-bit integers are quantized unless the tag `plain` is present.
    `large` selects larger dimensions than those of the committed cases.
    """

    def __init__(self, operator: str, variant: str, seed: int, large: bool) -> None:
        self.operator = operator
        self.tags = variant.split("_")
        self.type = "float32" if self.tags[0] == "hybrid" else self.tags[0]
        self.large = large
        self.rng = np.random.default_rng([seed, zlib.crc32(f"{operator}_{variant}".encode())])
        self.graph = Graph()
        self.subgraphs: list[Graph] = []
        self.invocation_count = 1
        self.force_rounding_ties = self.sample_bool(0.25)  # Power-of-two scales make many results exact rounding ties.
        # Scales with one significant decimal digit put results near rounding ties, which reveals whether a multiplier
        # was rounded to float32.
        self.use_decimal_scales = large and self.rng.spawn(1)[0].random() < 0.3

    def has_tag(self, *tags: str) -> bool:
        """Returns whether the variant has any of `tags`."""
        return any(tag in self.tags for tag in tags)

    def sample_bool(self, probability: float = 0.5) -> bool:
        """Returns True with the given `probability`."""
        return self.rng.random() < probability

    def sample_int(self, minimum: int, maximum: int) -> int:
        """Returns a uniform random integer in [minimum, maximum]."""
        return int(self.rng.integers(minimum, maximum, endpoint=True))

    def choose[T](self, *choices: T) -> T:
        """Returns a uniform random element of `choices`."""
        return choices[self.sample_int(0, len(choices) - 1)]

    def sample_log_uniform(self, minimum: float, maximum: float) -> float:
        """Returns a log-uniform random number in [minimum, maximum]."""
        return math.exp(self.rng.uniform(math.log(minimum), math.log(maximum)))

    def sample_size(self, small_max: int, large_max: int, minimum: int = 1) -> int:
        """Returns a dimension from `minimum` to `large_max` in a large model, or else to `small_max`."""
        return self.sample_int(minimum, max(minimum, large_max if self.large else small_max))

    def sample_channel_count(self, small_max: int = 9) -> int:
        """Returns an innermost dimension. In a large model it is often at or near a multiple of the vector width."""
        if not self.large:
            return self.sample_int(1, small_max)
        return self.choose(
            self.sample_int(1, 4),
            self.sample_int(1, 70),
            self.sample_int(1, 70),
            8 * self.sample_int(1, 8),
            self.sample_int(71, 300),
        )

    def sample_shape(self, min_rank: int = 0, max_rank: int = 6) -> Shape:
        """Returns a shape of at most 40 elements (3000 in a large model), or of none in an `empty` variant."""
        if self.has_tag("empty"):
            min_rank = max(min_rank, 1)
        rank = self.sample_int(min_rank, max_rank) or self.sample_int(min_rank, max_rank)
        sizes = [self.sample_size(4, 7) for _ in range(rank - 1)] + [self.sample_channel_count(19)] * (rank > 0)
        while math.prod(sizes) > (3000 if self.large else 40):
            axis = self.sample_int(0, rank - 1)
            sizes[axis] = (sizes[axis] + 1) // 2
        if self.has_tag("empty"):
            sizes[self.sample_int(0, rank - 1)] = 0
        return tuple(sizes)

    def sample_broadcastable_shape(self, shape: Shape) -> Shape:
        """Returns a shape that broadcasts to `shape`."""
        trailing_dimensions = shape[self.choose(0, 0, self.sample_int(0, len(shape))) :]
        return tuple(size if self.sample_bool(0.6) else 1 for size in trailing_dimensions)

    def sample_axis(self, rank: int) -> int:
        """Returns an axis in [-rank, rank)."""
        return self.sample_int(-rank, rank - 1)

    def sample_activation(self) -> int:
        """Returns a fused activation."""
        return self.choose(NONE, NONE, NONE, RELU, RELU6, RELU_N1_TO_1)

    def sample_scale(self, nominal_scale: float) -> float:
        """Returns a float32 quantization scale near `nominal_scale`."""
        if self.force_rounding_ties and not self.use_decimal_scales:
            return 2.0 ** round(math.log2(nominal_scale))
        scale = nominal_scale * self.sample_log_uniform(0.75, 1.4)
        return float(np.float32(f"{scale:.0e}" if self.use_decimal_scales else scale))

    def sample_quantization(
        self, max_abs: float | None = None, type_name: str | None = None
    ) -> QuantizationParams | None:
        """Returns quantization parameters that cover about ±max_abs, or None if the type is not quantized."""
        type_name = type_name or self.type
        if type_name not in QUANTIZED_TYPES or self.has_tag("plain"):
            return None
        minimum, maximum = get_type_range(type_name)
        middle = (minimum + maximum + 1) // 2
        near_middle = middle + self.sample_int(-30, 30)
        zero_point = self.choose(
            middle, near_middle, near_middle, near_middle, minimum, self.sample_int(minimum, maximum)
        )
        scale = self.sample_scale((max_abs or self.sample_log_uniform(0.5, 12)) / get_half_range(type_name))
        return QuantizationParams([scale], [0 if type_name == "int16" or self.has_tag("centred") else zero_point])

    def sample_values(self, shape: Shape, type_name: str, bounds: tuple[float, float] | None = None) -> Array:
        """Returns random values within the inclusive `bounds`; by default an integer type's full range, or ±4."""
        if type_name == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if type_name == "string":
            return np.asarray(self.rng.choice(_STRINGS, shape))
        if type_name == "complex64":
            components = self.sample_values((2, *shape), "float32", bounds)
            return np.asarray(components[0] + 1j * components[1], np.complex64)
        if type_name in FLOAT_TYPES:
            minimum, maximum = bounds or (-4, 4)
            float_values = self.rng.uniform(minimum, maximum, shape)
            if self.force_rounding_ties and maximum - minimum > 2:
                float_values = np.clip(np.round(float_values * 4) / 4, minimum, maximum)
            return np.asarray(float_values, "float32" if type_name == "bfloat16" else type_name)
        minimum, maximum = (int(bound) for bound in bounds or get_type_range(type_name))
        dtype = np.dtype("int8" if type_name in PACKED_BITS else type_name)
        integers = self.rng.integers(minimum, maximum, shape, dtype, endpoint=True)
        extremes = self.rng.choice(np.array([minimum, maximum], dtype), shape)
        return np.where(self.rng.random(shape) < self.choose(0, 0.05, 0.05, 0.05, 0.5), extremes, integers)

    def make_fixed_input(self, values: Array, quantization: QuantizationParams | None = None) -> Tensor:
        """Returns a graph input that holds `values` in every invocation."""
        return Tensor(
            values.shape, values.dtype.name, quantization, input_data=np.stack([values] * self.invocation_count)
        )

    def fill_random(
        self, tensor: Tensor, bounds: tuple[float, float] | None = None, is_constant: bool = False
    ) -> Tensor:
        """Fills `tensor` with random values and returns it. It becomes a graph input unless `is_constant`."""
        if is_constant:
            tensor.data = self.sample_values(tensor.shape, tensor.type, bounds)
        else:
            tensor.input_data = self.sample_values((self.invocation_count, *tensor.shape), tensor.type, bounds)
        return tensor

    def make_tensor(self, shape: Sequence[int], max_abs: float | None = None) -> Tensor:
        """Returns a tensor of the main type, without data."""
        return Tensor(tuple(shape), self.type, self.sample_quantization(max_abs))

    def make_input(self, shape: Sequence[int], bounds: tuple[float, float] | None = None) -> Tensor:
        """Returns a graph input of the main type."""
        return self.fill_random(self.make_tensor(shape), bounds)

    def make_indices(self, values: Any, allow_dynamic: bool = False) -> Tensor:
        """Returns an operand of sizes, axes or indices, of type int32 unless a tag is `index16` or `index64`.

        The operand is a graph input in a `dynamic` variant, and with probability 0.5 if `allow_dynamic`. It is
        the output of an operator in a `computed` variant. Otherwise it is a constant.
        """
        array = np.array(
            values, "int64" if self.has_tag("index64") else "int16" if self.has_tag("index16") else "int32"
        )
        if self.has_tag("dynamic") or (allow_dynamic and self.sample_bool()):
            return self.make_fixed_input(array)
        return self.compute_from_constant(make_constant(array)) if self.has_tag("computed") else make_constant(array)

    def compute_from_constant(self, constant: Tensor) -> Tensor:
        """Appends a RESHAPE that copies `constant`. tflrun folds it, and XNNPACK treats its output as dynamic."""
        shape = make_constant(np.array(constant.shape, "int32"))
        return self.graph.add_operator("RESHAPE", [constant, shape], make_tensor_like(constant))

    def add_tested_operator(self, inputs: Sequence[Tensor | None], output: Tensor, options: Any = None) -> Tensor:
        """Appends the operator under test."""
        return self.graph.add_operator(self.operator, inputs, output, options)


def make_constant(values: Any, type_name: str | None = None, quantization: QuantizationParams | None = None) -> Tensor:
    """Returns a constant tensor."""
    array = np.asarray(values)
    return Tensor(array.shape, type_name or array.dtype.name, quantization, data=array)


def make_tensor_like(tensor: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """Returns a tensor without data that has the type and quantization of `tensor`, and by default its shape."""
    return Tensor(tensor.shape if shape is None else tuple(shape), tensor.type, tensor.quantization)


GeneratorFunction = Callable[[ModelGenerator], None]
GENERATORS: dict[str, dict[str, GeneratorFunction]] = {}  # by operator, then variant


def register_generator(operators: str, variants: str) -> Callable[[GeneratorFunction], GeneratorFunction]:
    """Returns a decorator that registers a function for all pairs of the space-separated `operators` and `variants`."""

    def register(generator: GeneratorFunction) -> GeneratorFunction:
        for operator in operators.split():
            GENERATORS.setdefault(operator, {}).update(dict.fromkeys(variants.split(), generator))
        return generator

    return register
