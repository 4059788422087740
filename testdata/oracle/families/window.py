"""Sliding windows for the convolution and pooling generators."""

import math
from dataclasses import dataclass

from oracle.builder import (
    Shape,
    Tensor,
)
from oracle.model_generator import (
    ModelGenerator,
)

SAME, VALID = 0, 1  # values of schema.Padding


@dataclass
class Window:
    """A sliding window over the spatial axes."""

    padding: int
    sizes: list[int]
    strides: list[int]
    dilations: list[int]

    def get_effective_sizes(self) -> list[int]:
        """Returns the dilated kernel size along each spatial axis."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def get_output_sizes(self, input_sizes: Shape) -> list[int]:
        """Returns the spatial dimensions of the output for the spatial dimensions `input_sizes`."""
        return [
            math.ceil((size - extent + 1 if self.padding == VALID else size) / stride)
            for size, extent, stride in zip(input_sizes, self.get_effective_sizes(), self.strides, strict=True)
        ]

    def get_option_fields(self) -> dict[str, int]:
        """Returns the padding and stride fields of an options table."""
        return {"padding": self.padding, "strideH": self.strides[-2], "strideW": self.strides[-1]}

    def get_dilated_option_fields(self) -> dict[str, int]:
        """Returns the padding, stride and dilation fields of an options table."""
        return {
            **self.get_option_fields(),
            "dilationHFactor": self.dilations[-2],
            "dilationWFactor": self.dilations[-1],
        }


def sample_window(gen: ModelGenerator, spatial_rank: int = 2, dilated: bool = True) -> Window:
    """Returns a random window. With probability 0.5 it is square and undilated, as in typical networks."""
    padding = gen.choose(SAME, VALID)
    if gen.sample_bool():
        return Window(
            padding,
            [gen.choose(1, 3, 3, 5 if gen.large else 3)] * spatial_rank,
            [gen.choose(1, 1, 2)] * spatial_rank,
            [1] * spatial_rank,
        )
    dilations = [gen.choose(1, 1, 2, 3) if dilated else 1 for _ in range(spatial_rank)]
    return Window(
        padding,
        [gen.sample_size(3, 5) for _ in range(spatial_rank)],
        [gen.sample_int(1, 3) for _ in range(spatial_rank)],
        dilations,
    )


def make_window_input(gen: ModelGenerator, window: Window, channel_count: int) -> Tensor:
    """Returns a channels-last graph input that is large enough for `window`."""
    max_extra_size = 20 if channel_count < 20 and len(window.sizes) == 2 else 6
    sizes = [
        (extent if window.padding == VALID else 1) + gen.sample_size(3, max_extra_size, minimum=0)
        for extent in window.get_effective_sizes()
    ]
    return gen.make_input((gen.choose(1, 1, 1, 2), *sizes, channel_count))
