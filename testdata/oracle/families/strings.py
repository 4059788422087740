"""The operators that take strings: data movement, comparison, tables, n-grams and hashing."""

import math

import numpy as np

from oracle.builder import Graph, Operator, Shape, Tensor, get_type_code, make_options
from oracle.model_generator import ModelGenerator, make_constant, make_tensor_like, register_generator


def _make_operand(gen: ModelGenerator, shape: Shape) -> Tensor:
    """Returns a tensor of the main type, which is a constant or a graph input.

    A scalar is a constant, since the Python wrappers pass an empty scalar string as one NUL byte.
    """
    return gen.fill_random(gen.make_tensor(shape), is_constant=gen.sample_bool(0.3) or not shape)


def _select_operator(gen: ModelGenerator) -> None:
    """Replaces the name of the group STRINGS by the operator that the variant names."""
    gen.operator = "_".join(gen.tags[1:]).upper()


@register_generator("STRINGS", "string_reshape string_squeeze string_expand_dims string_tile string_slice")
@register_generator("STRINGS", "string_strided_slice string_gather string_gather_nd string_fill")
def _generate_string_movement(gen: ModelGenerator) -> None:
    _select_operator(gen)
    gen.invocation_count = 2
    row_count, column_count = gen.sample_size(3, 9, minimum=2), gen.sample_size(4, 9, minimum=2)
    shape: Shape = (row_count, column_count)
    options = None
    match gen.operator:
        case "RESHAPE":
            operands, output_shape = [gen.make_indices([column_count, -1])], shape[::-1]
        case "SQUEEZE":
            operands, output_shape, shape = [], shape, (row_count, 1, column_count)
            options = make_options("Squeeze", squeezeDims=[1])
        case "EXPAND_DIMS":
            operands, output_shape = [gen.make_indices(1)], (row_count, 1, column_count)
        case "TILE":
            operands, output_shape = [gen.make_indices([2, 3])], (2 * row_count, 3 * column_count)
        case "SLICE":
            operands, output_shape = [gen.make_indices([1, 1]), gen.make_indices([1, -1])], (1, column_count - 1)
        case "STRIDED_SLICE":
            operands = [gen.make_indices(values) for values in ([1, -1], [row_count, 0], [1, -1])]
            output_shape = (row_count - 1, column_count - 1)
            options = make_options("StridedSlice")
        case "GATHER":
            operands, output_shape, shape = (
                [gen.fill_random(Tensor((5,), "int32"), (0, row_count - 1))],
                (5,),
                shape[:1],
            )
            options = make_options("Gather")
        case "GATHER_ND":
            operands, output_shape = [gen.fill_random(Tensor((3, 1), "int32"), (0, row_count - 1))], (3, column_count)
        case _:
            gen.add_tested_operator([gen.make_indices(shape), gen.make_input(())], gen.make_tensor(shape))
            return
    x = _make_operand(gen, shape) if "GATHER" in gen.operator else gen.make_input(shape)
    gen.add_tested_operator([x, *operands], gen.make_tensor(output_shape), options)


@register_generator("STRINGS", "string_equal string_not_equal")
def _generate_string_equality(gen: ModelGenerator) -> None:
    _select_operator(gen)
    gen.invocation_count = 2
    x = gen.make_input(gen.sample_shape(1, 4))
    operands = [x, _make_operand(gen, gen.sample_broadcastable_shape(x.shape))]
    gen.add_tested_operator(operands[:: gen.choose(1, -1)], Tensor(x.shape, "bool"))


@register_generator("HASHTABLE HASHTABLE_IMPORT HASHTABLE_FIND HASHTABLE_SIZE", "string int64 string_dynamic")
def _generate_hashtable(gen: ModelGenerator) -> None:
    """Builds a table with keys of the main type. CALL_ONCE imports it, except in a `dynamic` variant."""
    gen.invocation_count = 3
    value_type = "int64" if gen.type == "string" else "string"
    is_constant = not gen.has_tag("dynamic")
    options = make_options(
        "Hashtable",
        tableId=gen.sample_int(0, 9),
        keyDtype=get_type_code(gen.type),
        valueDtype=get_type_code(value_type),
    )
    entry_shape = (gen.sample_size(6, 12),)
    keys = gen.fill_random(Tensor(entry_shape, gen.type), (-4, 4), is_constant)
    values = gen.fill_random(Tensor(entry_shape, value_type), None, is_constant)
    initializer = Graph(inputs=[], outputs=[]) if is_constant else gen.graph
    handle = initializer.add_operator("HASHTABLE", [], Tensor((1,), "resource"), options)
    initializer.operators.append(Operator("HASHTABLE_IMPORT", [handle, keys, values], []))
    if is_constant:
        gen.subgraphs.append(initializer)
        gen.graph.operators.append(Operator("CALL_ONCE", [], [], make_options("CallOnce", initSubgraphIndex=1)))
        handle = gen.graph.add_operator("HASHTABLE", [], make_tensor_like(handle), options)
    queries = gen.make_input(gen.sample_shape(1, 3), (-4, 4))
    default_value = gen.fill_random(Tensor((), value_type), is_constant=True)
    gen.graph.add_operator("HASHTABLE_FIND", [handle, queries, default_value], Tensor(queries.shape, value_type))
    gen.graph.add_operator("HASHTABLE_SIZE", [handle], Tensor((1,), "int64"))


@register_generator("HASHTABLE_LOOKUP", "float32 int8_plain int32 string")
def _generate_hashtable_lookup(gen: ModelGenerator) -> None:
    values = _make_operand(gen, gen.sample_shape(1, 1 if gen.type == "string" else 3))
    key_count = values.shape[0]
    keys = make_constant(np.sort(gen.rng.permutation(2 * key_count)[:key_count]) - key_count, "int32")
    queries = gen.fill_random(Tensor((gen.sample_size(6, 30),), "int32"), (-key_count, key_count))
    outputs = [make_tensor_like(values, queries.shape + values.shape[1:]), Tensor(queries.shape, "uint8")]
    gen.graph.operators.append(Operator(gen.operator, [queries, keys, values], outputs))


@register_generator("SKIP_GRAM", "string string_all")
def _generate_skip_gram(gen: ModelGenerator) -> None:
    words = gen.sample_values((gen.sample_size(6, 12, minimum=2),), "string")
    sentence = b"".join(gen.choose(b" ", b" ", b"\t", b" \r\n") + word[:9] for word in words)[gen.sample_int(0, 1) :]
    options = make_options(
        "SkipGram",
        ngramSize=gen.sample_size(3, 5),
        maxSkipSize=gen.sample_int(0, 3),
        includeAllNgrams=gen.has_tag("all"),
    )
    x = Tensor((1,), "string", input_data=np.array([[sentence]]))
    gen.add_tested_operator([x], Tensor((1,), "string", signature=(-1,)), options)


@register_generator("LSH_PROJECTION", "int32_dense int32_sparse float32_dense uint8_plain_dense string_sparse")
def _generate_lsh_projection(gen: ModelGenerator) -> None:
    """The row sizes of the uint8 variant reach every branch of the hash function."""
    seeds = gen.fill_random(Tensor((gen.sample_size(3, 6), gen.sample_size(8, 32)), "float32"), is_constant=True)
    row_size = gen.sample_int(65, 200) if gen.type == "uint8" and gen.sample_bool() else gen.sample_size(12, 64)
    x = gen.make_input((gen.sample_size(3, 9), row_size))
    inputs = [seeds, x]
    if gen.sample_bool():
        inputs.append(gen.fill_random(Tensor(x.shape[:1], "float32")))
    is_dense = gen.has_tag("dense")
    output = Tensor((math.prod(seeds.shape) if is_dense else seeds.shape[0],), "int32")
    gen.add_tested_operator(inputs, output, make_options("LSHProjection", type=1 + is_dense))
