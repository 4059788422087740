package interp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
)

// entryPoint is a subgraph that users invoke, with the shapes that the file declares.
type entryPoint struct {
	signatureKey    string
	subgraph        int
	inputs, outputs []TensorInfo
}

// findEntryPoint returns the signature with that key, or the main graph for the empty key.
func findEntryPoint(model *schema.Model, key string) (*entryPoint, error) {
	var signature schema.Signature
	isMatch := func(s schema.Signature) bool { return s.Key == key && key != "" || key == "" && s.Subgraph == 0 }
	if i := slices.IndexFunc(model.Signatures, isMatch); i >= 0 {
		signature = model.Signatures[i]
	} else if key != "" {
		return nil, fmt.Errorf("the model has no signature %q, only %q", key, listSignatureKeys(model))
	}
	return describeEntryPoint(model, signature), nil
}

func describeEntryPoint(model *schema.Model, signature schema.Signature) *entryPoint {
	subgraph := model.Subgraphs[signature.Subgraph]
	return &entryPoint{
		signatureKey: signature.Key,
		subgraph:     signature.Subgraph,
		inputs:       describeSignatureTensors(subgraph, subgraph.Inputs, signature.Inputs),
		outputs:      describeSignatureTensors(subgraph, subgraph.Outputs, signature.Outputs),
	}
}

func (e *entryPoint) getTensors(isOutput bool) []TensorInfo {
	if isOutput {
		return e.outputs
	}
	return e.inputs
}

// describeSignatureTensors describes the tensors at indices. A tensor that is listed twice takes its names in order.
func describeSignatureTensors(subgraph *schema.Subgraph, indices []int, names []schema.NamedTensor) []TensorInfo {
	unusedNames := map[int][]string{}
	for _, named := range names {
		unusedNames[named.Tensor] = append(unusedNames[named.Tensor], named.Name)
	}
	infos := make([]TensorInfo, len(indices))
	for position, index := range indices {
		infos[position] = describeTensor(index, subgraph.Tensors[index])
		if names := unusedNames[index]; len(names) > 0 {
			infos[position].SignatureName = names[0]
			unusedNames[index] = names[1:]
		}
	}
	return infos
}

func listSignatureKeys(model *schema.Model) []string {
	var keys []string
	for _, signature := range model.Signatures {
		keys = append(keys, signature.Key)
	}
	return keys
}

func (e *entryPoint) getDeclaredShapes() []schema.Shape {
	shapes := make([]schema.Shape, len(e.inputs))
	for position, info := range e.inputs {
		shapes[position] = info.Shape
	}
	return shapes
}

// overrideShapes returns a copy of the input shapes in which each override that is not nil replaces the shape at its position.
func (e *entryPoint) overrideShapes(shapes, overrides []schema.Shape) ([]schema.Shape, error) {
	if len(overrides) > len(shapes) {
		return nil, fmt.Errorf("%d shapes are given for %d inputs", len(overrides), len(shapes))
	}
	shapes = slices.Clone(shapes)
	for position, shape := range overrides {
		if !shape.Valid() {
			return nil, fmt.Errorf("input %q cannot have the shape %v", e.inputs[position].Name, shape)
		}
		if shape != nil {
			shapes[position] = shape
		}
	}
	return shapes, nil
}

// hasPlaceholder reports whether shape is the placeholder shape of the input at position.
func (e *entryPoint) hasPlaceholder(position int, shape schema.Shape) bool {
	return graph.HasPlaceholder(&schema.Tensor{Shape: e.inputs[position].Shape, ShapeSignature: e.inputs[position].ShapeSignature}, shape)
}

// checkInputShapes returns the error of invoking a program whose operators reject a placeholder, and otherwise nil.
func (e *entryPoint) checkInputShapes(p *graph.Program) error {
	if p.ShapeError == nil {
		return nil
	}
	var inputs []string
	for position, v := range p.Inputs {
		if e.hasPlaceholder(position, v.Shape) {
			inputs = append(inputs, fmt.Sprintf("input %q has the placeholder shape %v for %v", v.Name, v.Shape, e.inputs[position].ShapeSignature))
		}
	}
	// ShapeError is not wrapped: it matches ErrInvalidModel, and the model is not known to be invalid.
	return fmt.Errorf("%w: %s; set the dynamic dimensions with Resize or %v: %s",
		ErrResizeRequired, strings.Join(inputs, ", "), option.InputShape, p.ShapeError.Error())
}

// findPosition returns the position of the tensor with that signature name or, failing that, tensor name. kind is "input"
// or "output".
func findPosition(infos []TensorInfo, kind, name string) (int, error) {
	position := slices.IndexFunc(infos, func(info TensorInfo) bool { return info.SignatureName == name })
	if position >= 0 && name != "" {
		return position, nil
	}
	position = slices.IndexFunc(infos, func(info TensorInfo) bool { return info.Name == name })
	if position < 0 {
		return 0, newMissingTensorError(infos, kind, name)
	}
	isDuplicate := func(info TensorInfo) bool { return info.Name == name && info.Index != infos[position].Index }
	if slices.ContainsFunc(infos[position:], isDuplicate) {
		return 0, fmt.Errorf("more than one %s is named %q: select it by position", kind, name)
	}
	return position, nil
}

func newMissingTensorError(infos []TensorInfo, kind, name string) error {
	const maxNameCount = 16
	var names []string
	for _, info := range infos {
		if info.SignatureName != "" {
			names = append(names, info.SignatureName)
		}
		names = append(names, info.Name)
	}
	if len(names) > maxNameCount {
		names = append(names[:maxNameCount], "...")
	}
	return fmt.Errorf("the model has no %s %q, only %q", kind, name, names)
}
