"""Operators that bucket, group and embed sparse features."""

import numpy as np

from oracle.builder import Tensor, make_options
from oracle.model_generator import ModelGenerator, make_tensor_like, register_generator


@register_generator("BUCKETIZE", "float32 float64 int32 int64")
def _generate_bucketize(gen: ModelGenerator) -> None:
    x = gen.make_input(gen.sample_shape(), (-6, 6))
    boundaries = np.sort(np.round(gen.rng.uniform(-5, 5, gen.sample_size(6, 40)) * 2) / 2)
    gen.add_tested_operator([x], Tensor(x.shape, "int32"), make_options("Bucketize", boundaries=boundaries.tolist()))


@register_generator(
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
    "float32 int32 float32_dynamic",
)
def _generate_unsorted_segment(gen: ModelGenerator) -> None:
    x = gen.make_input(
        gen.sample_shape(1, 4), (0.8, 1.25) if gen.operator.endswith("PROD") and gen.type == "float32" else None
    )
    id_rank = gen.sample_int(1, len(x.shape))
    segment_count = gen.sample_size(4, 12)
    ids = gen.make_indices(gen.rng.integers(-1, segment_count, x.shape[:id_rank]), allow_dynamic=True)
    output = make_tensor_like(x, (segment_count, *x.shape[id_rank:]))
    gen.add_tested_operator([x, ids, gen.make_indices(gen.choose(segment_count, [segment_count]))], output)


@register_generator("EMBEDDING_LOOKUP_SPARSE", "float32_sum float32_mean float32_sqrtn float32_dynamic_mean")
def _generate_embedding_lookup_sparse(gen: ModelGenerator) -> None:
    table = gen.fill_random(gen.make_tensor(gen.sample_shape(2, 3)), is_constant=True)
    dense_shape = [gen.sample_size(3, 6) for _ in range(gen.sample_int(1, 3))]
    id_count = gen.sample_size(6, 50)
    coordinates = sorted(gen.rng.integers(0, dense_shape, (id_count, len(dense_shape))).tolist())
    inputs = [
        gen.fill_random(Tensor((id_count,), "int32"), (0, table.shape[0] - 1)),
        gen.make_fixed_input(np.array(coordinates, "int32")),
        gen.make_indices(dense_shape),
        gen.make_input((id_count,), (0.5, 2)),
        table,
    ]
    options = make_options("EmbeddingLookupSparse", combiner=("sum", "mean", "sqrtn").index(gen.tags[-1]))
    gen.add_tested_operator(inputs, make_tensor_like(table, (*dense_shape[:-1], *table.shape[1:])), options)
