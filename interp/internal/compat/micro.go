package compat

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// findKernel returns TFLite Micro's kernel for the operator, or nil if it has none.
func (n node) findKernel() *kernel {
	if n.Code == schema.OpCustom {
		return customKernels[n.CustomName]
	}
	return builtinKernels[n.Code]
}

// isUserDefined reports whether the operator is a custom operator that neither TFLite Micro nor tflrun provides. The
// firmware registers a kernel for it, as the caller of tflrun does.
func (n node) isUserDefined() bool {
	return n.Code == schema.OpCustom && n.findKernel() == nil &&
		!slices.ContainsFunc(ops.All(), func(definition *ops.Operator) bool { return definition.CustomName == n.CustomName })
}

// Resolver lists what a model needs from a MicroMutableOpResolver.
type Resolver struct {
	// Methods holds the names of the methods to call, such as AddConv2D, in alphabetical order.
	Methods []string `json:"methods"`
	// CustomOperators holds the names of the operators that need AddCustom with a kernel from the firmware.
	CustomOperators []string `json:"custom_operators"`
	// Size is the template argument: the total length of both lists.
	Size int `json:"size"`
}

// BuildMicroResolver lists the kernels of the operators in all subgraphs, since AllocateTensors prepares each of them. It
// omits the builtin operators that TFLite Micro lacks.
func BuildMicroResolver(model *schema.Model) Resolver {
	methods := map[string]bool{}
	customOperators := map[string]bool{}
	for _, n := range listNodes(model, nil) {
		if k := n.findKernel(); k != nil {
			methods[k.method] = true
		} else if n.Code == schema.OpCustom {
			customOperators[n.CustomName] = true
		}
	}
	sortKeys := func(set map[string]bool) []string { return append([]string{}, slices.Sorted(maps.Keys(set))...) }
	return Resolver{Methods: sortKeys(methods), CustomOperators: sortKeys(customOperators), Size: len(methods) + len(customOperators)}
}

// CheckMicroOperators returns an *interp.UnsupportedError that lists the operators that TFLite Micro rejects or computes
// incorrectly, or nil. model must be valid, but need not compile.
func CheckMicroOperators(model *schema.Model, profile *pal.Profile) error {
	return checkNodes(listNodes(model, profile), checkNode)
}

func checkNodes(nodes []node, check func(node) string) error {
	var unsupported []interp.UnsupportedOperator
	for _, n := range nodes {
		if reason := check(n); reason != "" {
			unsupported = append(unsupported, interp.UnsupportedOperator{
				Subgraph: n.subgraphIndex, Index: n.index, Name: n.Name(), Reason: "TFLite Micro " + reason,
			})
		}
	}
	if unsupported == nil {
		return nil
	}
	return &interp.UnsupportedError{Operators: unsupported}
}

// CheckMicro is like CheckMicroOperators, and also checks the entry point, the shapes and the offline memory plan. If TFLite
// Micro runs the model correctly, CheckMicro returns the arena that it needs. Otherwise the error wraps ErrUnsupported.
func CheckMicro(model *interp.Model, profile *pal.Profile) (Arena, error) {
	parsed := model.Schema()
	if err := CheckMicroOperators(parsed, profile); err != nil {
		return Arena{}, err
	}
	if model.Subgraph() != 0 {
		return Arena{}, schema.Unsupportedf("TFLite Micro invokes only subgraph 0, and the signature is subgraph %d", model.Subgraph())
	}
	for _, input := range model.Inputs() {
		storedShape := parsed.Subgraphs[0].Tensors[input.Index].Shape
		if !slices.Equal(input.Shape, storedShape) {
			return Arena{}, schema.Unsupportedf("TFLite Micro cannot resize input %q from %v to %v", input.Name, storedShape, input.Shape)
		}
	}
	if err := model.CheckInputShapes(); err != nil {
		return Arena{}, schema.Unsupportedf("TFLite Micro cannot resize inputs, and their stored shapes are invalid: %v", err)
	}
	inferredShapes, err := inferShapes(model)
	if err != nil {
		return Arena{}, err
	}
	if err := checkNodes(listNodes(parsed, profile), func(n node) string { return checkStoredShapes(n, inferredShapes) }); err != nil {
		return Arena{}, err
	}
	return planArena(parsed, inferredShapes)
}

// inferShapes returns the shape of each operator output that does not depend on run-time values.
func inferShapes(model *interp.Model) (map[*schema.Tensor]schema.Shape, error) {
	operators, err := model.Operators()
	shapes := map[*schema.Tensor]schema.Shape{}
	for _, op := range operators {
		for _, output := range op.Outputs {
			if op.Index != schema.Absent && !output.Dynamic {
				shapes[model.Schema().Subgraphs[op.Subgraph].Tensors[output.Index]] = output.Shape
			}
		}
	}
	return shapes, err
}

// checkStoredShapes rejects an output whose shape in the file is wrong. Unlike TFLite, most kernels do not infer it.
func checkStoredShapes(n node, inferredShapes map[*schema.Tensor]schema.Shape) string {
	if k := n.findKernel(); k == nil || k.infersOutputShape {
		return ""
	}
	squeeze := func(shape schema.Shape) schema.Shape {
		return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
	}
	for position, tensorIndex := range n.Outputs {
		output := n.graph.Tensors[tensorIndex]
		if shape, ok := inferredShapes[output]; ok && !slices.Equal(squeeze(shape), squeeze(output.Shape)) {
			return fmt.Sprintf("uses the stored shape %v of output %d, whose actual shape is %v", output.Shape, position, shape)
		}
	}
	return ""
}
