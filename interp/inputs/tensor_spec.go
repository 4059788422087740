package inputs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

const roleInput = "input"

// tensorSpec describes a tensor whose values are read from files: a model input, or a tensor given to ReadResults.
type tensorSpec struct {
	// role is roleInput, or the role argument of ReadResults.
	role string
	// names lists the accepted names. Messages show the first.
	names       []string
	elementType schema.Type
	shape       schema.Shape
	// isDynamic is indexed by axis.
	isDynamic    []bool
	quantization *schema.Quantization
	hasFeedback  bool
	// readMetadata is nil unless the tensor is a model input. Damaged metadata is an error only for images and WAV files.
	readMetadata func() (schema.TensorMetadata, error)
}

// newTensorSpec describes a tensor with a static shape.
func newTensorSpec(role string, info interp.TensorInfo) *tensorSpec {
	return &tensorSpec{
		role:         role,
		names:        getTensorNames(info),
		elementType:  info.Type,
		shape:        info.Shape,
		isDynamic:    make([]bool, len(info.Shape)),
		quantization: info.Quantization,
	}
}

func newInputSpecs(model *interp.Model, fixedShapes bool) ([]*tensorSpec, error) {
	var specs []*tensorSpec
	for _, info := range model.Inputs() {
		spec := newTensorSpec(roleInput, info)
		spec.hasFeedback = info.HasFeedback
		spec.readMetadata = sync.OnceValues(func() (schema.TensorMetadata, error) {
			metadata, err := model.Schema().TensorMetadata(model.Subgraph())
			return metadata[info.Index], err
		})
		if !fixedShapes && len(info.ShapeSignature) == len(info.Shape) {
			for axis, size := range info.ShapeSignature {
				spec.isDynamic[axis] = size < 0
			}
		}
		isNumeric := isInteger(info.Type) || isFloat(info.Type) || isComplex(info.Type) || info.Type == schema.Bool
		if !isNumeric && info.Type != schema.String || info.Type.Size() == 0 {
			return nil, schema.Unsupportedf("%v has a type that cannot be read from a file", spec)
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

// getTensorNames returns the name in the signature, if there is one, and then the tensor's name.
func getTensorNames(info interp.TensorInfo) []string {
	if info.SignatureName == "" {
		return []string{info.Name}
	}
	return []string{info.SignatureName, info.Name}
}

// String formats the tensor's role, name, type and shape, with a question mark for each dynamic dimension.
func (t *tensorSpec) String() string {
	dimensions := make([]string, len(t.shape))
	for axis, size := range t.shape {
		dimensions[axis] = strconv.Itoa(size)
		if t.isDynamic[axis] {
			dimensions[axis] = "?"
		}
	}
	return fmt.Sprintf("%s %q (%v[%s])", t.role, t.names[0], t.elementType, strings.Join(dimensions, ","))
}

// findTensor returns the index of the tensor with the given name, or -1. Signature names take precedence over tensor
// names, and those over the index K written as K or as role_K.
func findTensor(specs []*tensorSpec, name string) int {
	for nameIndex := range 2 {
		index := slices.IndexFunc(specs, func(t *tensorSpec) bool { return nameIndex < len(t.names) && t.names[nameIndex] == name })
		if index >= 0 {
			return index
		}
	}
	if len(specs) > 0 {
		name = strings.TrimPrefix(name, specs[0].role+"_")
	}
	if index, err := strconv.ParseUint(name, 10, 31); err == nil && int(index) < len(specs) {
		return int(index)
	}
	return -1
}

// cutTensorName splits name=path, where both parts may contain equals signs. Without a tensor's name, it returns -1, arg.
func cutTensorName(specs []*tensorSpec, arg string) (index int, path string) {
	for end := strings.LastIndexByte(arg, '='); end >= 0; end = strings.LastIndexByte(arg[:end], '=') {
		index = findTensor(specs, arg[:end])
		if index >= 0 {
			return index, arg[end+1:]
		}
	}
	return -1, arg
}

func quoteTensorNames(specs []*tensorSpec) string {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.names[0]
	}
	return quoteNames(names)
}

// quoteNames formats a comma-separated list, which it truncates if it is long.
func quoteNames(names []string) string {
	const maxNameCount = 16
	var quoted []string
	for _, name := range names[:min(len(names), maxNameCount)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > maxNameCount {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}
