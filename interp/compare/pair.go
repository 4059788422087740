package compare

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// The pairing methods, which are the values of Tensor.PairedBy.
const (
	byIndex     = "index"
	byName      = "name"
	byPosition  = "position"
	byStructure = "structure"
)

// tensorMatch is the reference tensor that a candidate tensor is paired with. method is empty if there is none.
type tensorMatch struct {
	referenceTensor int
	method          string
}

// tensorMatcher pairs candidate tensors with reference tensors.
type tensorMatcher struct {
	candidate, reference *graph
	// matches is indexed by candidate tensor, and isReferencePaired by reference tensor.
	matches           []tensorMatch
	isReferencePaired []bool
	// inputShapesDiffer is set if the models were compiled for different sizes of a dynamic dimension. Their inferred
	// shapes are then not comparable on dynamic axes.
	inputShapesDiffer bool
}

// pairTensors returns a match for each candidate tensor. If hasSameIndices is set, it pairs equal tensor indices.
func pairTensors(candidate, reference *graph, hasSameIndices bool) []tensorMatch {
	m := &tensorMatcher{
		candidate:         candidate,
		reference:         reference,
		matches:           make([]tensorMatch, len(candidate.Tensors)),
		isReferencePaired: make([]bool, len(reference.Tensors)),
	}
	if hasSameIndices {
		for index := range m.matches {
			m.matches[index] = tensorMatch{referenceTensor: index, method: byIndex}
		}
		return m.matches
	}
	m.pairInputs()
	m.pairSignatureOutputs()
	m.pairByName()
	m.propagateForward()
	m.pairRemainingOutputs()
	m.propagateBackward()
	m.propagateForward()
	return m.matches
}

func (m *tensorMatcher) isPaired(candidateTensor int) bool {
	return m.matches[candidateTensor].method != ""
}

// areCompatible reports whether two tensors are both, or both not, float or quantized, and have the same shape apart
// from dimensions of size 1 and from dynamic dimensions that only one model has resolved.
func (m *tensorMatcher) areCompatible(candidateTensor, referenceTensor int) bool {
	if m.candidate.isFloatOrQuantized(candidateTensor) != m.reference.isFloatOrQuantized(referenceTensor) {
		return false
	}
	candidateShape := m.candidate.properties[candidateTensor].shape
	referenceShape := m.reference.properties[referenceTensor].shape
	squeezeShape := func(shape schema.Shape) schema.Shape {
		return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
	}
	if slices.Equal(squeezeShape(candidateShape), squeezeShape(referenceShape)) {
		return true
	}
	candidateSignature := m.candidate.Tensors[candidateTensor].ShapeSignature
	referenceSignature := m.reference.Tensors[referenceTensor].ShapeSignature
	return m.inputShapesDiffer && areEqualOnStaticAxes(candidateShape, candidateSignature, referenceShape, referenceSignature)
}

func (m *tensorMatcher) setMatch(candidateTensor, referenceTensor int, method string) {
	m.matches[candidateTensor] = tensorMatch{referenceTensor: referenceTensor, method: method}
	m.isReferencePaired[referenceTensor] = true
}

// tryPair pairs two tensors, unless they are incompatible or candidateTensor is already paired.
func (m *tensorMatcher) tryPair(candidateTensor, referenceTensor int, method string) {
	if !m.isPaired(candidateTensor) && m.areCompatible(candidateTensor, referenceTensor) {
		m.setMatch(candidateTensor, referenceTensor, method)
	}
}

func (m *tensorMatcher) pairInputs() {
	getName := func(info interp.TensorInfo) string { return cmp.Or(info.SignatureName, info.Name) }
	candidateInputs := m.candidate.model.Inputs()
	referenceInputs := m.reference.model.Inputs()
	for referencePosition, candidatePosition := range inputs.MatchInputs(candidateInputs, referenceInputs) {
		candidate := candidateInputs[candidatePosition]
		reference := referenceInputs[referencePosition]
		method := byPosition
		if getName(candidate) == getName(reference) {
			method = byName
		}
		m.setMatch(candidate.Index, reference.Index, method)
		m.inputShapesDiffer = m.inputShapesDiffer || !slices.Equal(candidate.Shape, reference.Shape)
	}
}

func (m *tensorMatcher) pairSignatureOutputs() {
	referenceIndices := map[string]int{}
	for _, output := range m.reference.model.Outputs() {
		referenceIndices[output.SignatureName] = output.Index
	}
	for _, output := range m.candidate.model.Outputs() {
		if referenceTensor, ok := referenceIndices[output.SignatureName]; ok && output.SignatureName != "" {
			m.tryPair(output.Index, referenceTensor, byName)
		}
	}
}

// indexTensorsByName maps the name of each operator output to its index, or to schema.Absent if the name is ambiguous.
func indexTensorsByName(g *graph) map[string]int {
	indices := map[string]int{"": schema.Absent}
	for index, tensor := range g.Tensors {
		if g.getProducer(index) == nil {
			continue
		}
		if _, isDuplicate := indices[tensor.Name]; isDuplicate {
			indices[tensor.Name] = schema.Absent
		} else {
			indices[tensor.Name] = index
		}
	}
	return indices
}

// pairByName pairs tensors that have the same unique name. Converters renumber generated names, so intermediate tensors
// must also have matching producers.
func (m *tensorMatcher) pairByName() {
	candidateIndices := indexTensorsByName(m.candidate)
	referenceIndices := indexTensorsByName(m.reference)
	for candidateTensor, tensor := range m.candidate.Tensors {
		referenceTensor, ok := referenceIndices[tensor.Name]
		if !ok || referenceTensor == schema.Absent || m.candidate.getProducer(candidateTensor) == nil || candidateIndices[tensor.Name] != candidateTensor {
			continue
		}
		areOutputs := slices.Contains(m.candidate.Outputs, candidateTensor) && slices.Contains(m.reference.Outputs, referenceTensor)
		if areOutputs || m.haveMatchingProducers(candidateTensor, referenceTensor) {
			m.tryPair(candidateTensor, referenceTensor, byName)
		}
	}
}

// haveSameType also accepts a MEAN for an AVERAGE_POOL_2D, which converters and quantizers exchange.
func haveSameType(candidateOp, referenceOp *schema.Operator) bool {
	isAverage := func(op *schema.Operator) bool { return op.Code == schema.OpMean || op.Code == schema.OpAveragePool2D }
	return candidateOp.Name() == referenceOp.Name() || isAverage(candidateOp) && isAverage(referenceOp)
}

// haveMatchingProducers reports whether the producers of two tensors with the same name confirm that name.
func (m *tensorMatcher) haveMatchingProducers(candidateTensor, referenceTensor int) bool {
	candidateOp := m.candidate.getProducer(m.candidate.getSource(candidateTensor))
	referenceOp := m.reference.getProducer(m.reference.getSource(referenceTensor))
	if candidateOp == nil || referenceOp == nil {
		return false
	}
	if haveSameType(candidateOp, referenceOp) {
		return !m.haveDifferentWeightShapes(candidateOp, referenceOp)
	}
	// A RELU may be fused in only one model. Then the name must be a scope path, since those are not renumbered.
	isScopePath := strings.Contains(m.candidate.Tensors[candidateTensor].Name, "/")
	return isRelu(candidateOp) != isRelu(referenceOp) && isScopePath
}

func (m *tensorMatcher) haveDifferentWeightShapes(candidateOp, referenceOp *schema.Operator) bool {
	candidateWeights := m.candidate.findWeights(candidateOp)
	referenceWeights := m.reference.findWeights(referenceOp)
	return candidateWeights != nil && referenceWeights != nil && !slices.Equal(candidateWeights.Shape, referenceWeights.Shape)
}

// pairRemainingOutputs pairs each unpaired candidate output with the first compatible reference output that no other
// output is paired with. An intermediate tensor that was paired with that reference output, as happens when a quantizer
// appends operators, becomes unpaired.
func (m *tensorMatcher) pairRemainingOutputs() {
	pairedSources := map[int]bool{}
	for _, candidateTensor := range m.candidate.Outputs {
		if m.isPaired(candidateTensor) {
			pairedSources[m.reference.getSource(m.matches[candidateTensor].referenceTensor)] = true
		}
	}
	// newSources maps each reference output that is paired here to the source of its candidate output.
	newSources := map[int]int{}
	for _, candidateTensor := range m.candidate.Outputs {
		for _, referenceTensor := range m.reference.Outputs {
			referenceSource := m.reference.getSource(referenceTensor)
			if !m.isPaired(candidateTensor) && !pairedSources[referenceSource] && m.areCompatible(candidateTensor, referenceTensor) {
				m.setMatch(candidateTensor, referenceTensor, byPosition)
				pairedSources[referenceSource] = true
				newSources[referenceTensor] = m.candidate.getSource(candidateTensor)
			}
		}
	}
	for candidateTensor, match := range m.matches {
		newSource, ok := newSources[match.referenceTensor]
		if ok && m.candidate.getSource(candidateTensor) != newSource && m.candidate.getProducer(candidateTensor) != nil {
			m.matches[candidateTensor] = tensorMatch{}
		}
	}
}
