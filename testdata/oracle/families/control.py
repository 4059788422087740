"""Control flow operators, which invoke other subgraphs, and resource variables."""

import numpy as np

from oracle.builder import Graph, Operator, Tensor, make_options
from oracle.model_generator import ModelGenerator, make_constant, make_tensor_like, register_generator


def _add_subgraph(gen: ModelGenerator, graph: Graph) -> int:
    """Appends `graph` to the model and returns its subgraph index."""
    gen.subgraphs.append(graph)
    return len(gen.subgraphs)


def _add_constant_arithmetic(gen: ModelGenerator, graph: Graph, operator: str, x: Tensor) -> Tensor:
    """Appends the binary `operator` with the inputs `x` and a small constant."""
    operand = gen.fill_random(
        Tensor(x.shape[-1:], x.type, gen.sample_quantization(1)), None if x.quantization else (-2, 2), is_constant=True
    )
    options = make_options(operator.title())
    if operator != "MUL":
        options.potScaleInt16 = False
    return graph.add_operator(operator, [x, operand], make_tensor_like(x), options)


def _add_self_concatenation(graph: Graph, x: Tensor) -> Tensor:
    """Appends a CONCATENATION of `x` with itself, whose output has a dynamic first dimension."""
    return graph.add_operator("CONCATENATION", [x, x], _make_dynamic_tensor(x), make_options("Concatenation"))


def _make_dynamic_tensor(x: Tensor) -> Tensor:
    return Tensor(x.shape, x.type, x.quantization, signature=(-1, *x.shape[1:]))


def _make_input(gen: ModelGenerator) -> Tensor:
    return gen.make_input(gen.sample_shape(1, 3), (-1000, 1000) if gen.type == "int32" else None)


def _add_operator_chain(gen: ModelGenerator, x: Tensor, operators: list[str]) -> int:
    """Adds a subgraph that applies `operators` in sequence, and returns its index."""
    value = make_tensor_like(x)
    graph = Graph(inputs=[value])
    for operator in operators:
        value = (
            _add_self_concatenation(graph, value)
            if operator == "CONCATENATION"
            else _add_constant_arithmetic(gen, graph, operator, value)
        )
    return _add_subgraph(gen, graph)


@register_generator("IF", "float32 int8 int32 float32_growing")
def _generate_if(gen: ModelGenerator) -> None:
    gen.invocation_count = 1 if gen.has_tag("growing") else 3
    x = _make_input(gen)
    condition = Tensor(
        (1,), "bool", input_data=np.array([[gen.sample_bool()], [False], [True]][: gen.invocation_count])
    )
    then_index = _add_operator_chain(gen, x, ["ADD"])
    else_index = _add_operator_chain(gen, x, ["CONCATENATION"] if gen.has_tag("growing") else ["MUL", "SUB"])
    output = _make_dynamic_tensor(x) if gen.has_tag("growing") else make_tensor_like(x)
    gen.add_tested_operator(
        [condition, x], output, make_options("If", thenSubgraphIndex=then_index, elseSubgraphIndex=else_index)
    )


@register_generator("STABLEHLO_CASE", "float32 int8")
def _generate_case(gen: ModelGenerator) -> None:
    gen.invocation_count = 5
    x = _make_input(gen)
    index = Tensor((), "int32", input_data=np.array([1, 0, -1, 2, 3], np.int32))
    branches = [_add_operator_chain(gen, x, operators) for operators in (["ADD"], ["MUL"], ["MUL", "SUB"])]
    gen.add_tested_operator(
        [index, x], make_tensor_like(x), make_options("StablehloCase", branchSubgraphIndices=branches)
    )


@register_generator("WHILE", "float32 int8 int32 float32_growing")
def _generate_while(gen: ModelGenerator) -> None:
    gen.invocation_count = 1 if gen.has_tag("growing") else 3
    counter = gen.fill_random(Tensor((), "int32"), (0, 3))
    x = _make_input(gen)
    make_loop_tensor = _make_dynamic_tensor if gen.has_tag("growing") else make_tensor_like
    condition_inputs, body_inputs = ([make_tensor_like(counter), make_loop_tensor(x)] for _ in range(2))
    condition = Graph(inputs=condition_inputs)
    body = Graph(inputs=body_inputs)
    condition.add_operator("LESS", [condition_inputs[0], make_constant(3, "int32")], Tensor((), "bool"))
    body.add_operator(
        "ADD", [body_inputs[0], make_constant(1, "int32")], make_tensor_like(counter), make_options("Add")
    )
    if gen.has_tag("growing"):
        _add_self_concatenation(body, body_inputs[1])
    else:
        _add_constant_arithmetic(gen, body, gen.choose("ADD", "MUL"), body_inputs[1])
    options = make_options(
        "While", condSubgraphIndex=_add_subgraph(gen, condition), bodySubgraphIndex=_add_subgraph(gen, body)
    )
    gen.graph.operators.append(
        Operator("WHILE", [counter, x], [make_tensor_like(counter), make_loop_tensor(x)], options)
    )


@register_generator("STABLEHLO_COMPOSITE", "float32 int8")
def _generate_composite(gen: ModelGenerator) -> None:
    x = _make_input(gen)
    index = _add_operator_chain(gen, x, ["MUL", "ADD"])
    options = make_options(
        "StableHLOComposite", name="test.affine", decompositionSubgraphIndex=index, compositeAttributes=[]
    )
    gen.add_tested_operator([x], make_tensor_like(x), options)


def _add_variable_handle(graph: Graph, name: str) -> Tensor:
    return graph.add_operator(
        "VAR_HANDLE", [], Tensor((), "resource"), make_options("VarHandle", container="", sharedName=name)
    )


@register_generator("READ_VARIABLE ASSIGN_VARIABLE", "float32 int8 int16 int32")
@register_generator("VAR_HANDLE CALL_ONCE", "float32 int8")
def _generate_variables(gen: ModelGenerator) -> None:
    """Builds a delay line: CALL_ONCE initializes the variables, and each invocation shifts their values by one."""
    gen.invocation_count = 4
    value = x = _make_input(gen)
    names = [f"state{index}" for index in range(gen.sample_int(1, 2))]
    initializer = Graph(inputs=[], outputs=[])
    for name in reversed(names):
        initializer.operators.append(
            Operator(
                "ASSIGN_VARIABLE",
                [_add_variable_handle(initializer, name), gen.fill_random(make_tensor_like(x), is_constant=True)],
                [],
            )
        )
    gen.graph.operators.append(
        Operator("CALL_ONCE", [], [], make_options("CallOnce", initSubgraphIndex=_add_subgraph(gen, initializer)))
    )
    for name in names:
        handle = _add_variable_handle(gen.graph, name)
        previous = gen.graph.add_operator("READ_VARIABLE", [handle], make_tensor_like(x))
        gen.graph.operators.append(Operator("ASSIGN_VARIABLE", [handle, value], []))
        value = previous
