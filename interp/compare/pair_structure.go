package compare

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// propagateForward pairs the outputs of equivalent operators whose inputs are paired.
func (m *tensorMatcher) propagateForward() {
	for _, op := range m.candidate.Operators {
		if !slices.ContainsFunc(op.Outputs, func(output int) bool { return !m.isPaired(output) }) {
			continue
		}
		referenceOp := m.findEquivalentOperator(op)
		if referenceOp != nil {
			m.pairOperatorOutputs(op, referenceOp)
		} else if isConversion(op) && m.isPaired(op.Inputs[0]) {
			m.tryPair(op.Outputs[0], m.matches[op.Inputs[0]].referenceTensor, byStructure)
		}
	}
}

// pairOperatorOutputs pairs the outputs of two operators. If only one has a fused RELU, its output is paired with that
// of the separate RELU operator in the other model.
func (m *tensorMatcher) pairOperatorOutputs(candidateOp, referenceOp *schema.Operator) {
	candidateRelu := findFollowingRelu(m.candidate, candidateOp)
	referenceRelu := findFollowingRelu(m.reference, referenceOp)
	switch {
	case candidateRelu == nil && referenceRelu != nil && hasFusedActivation(m.candidate, candidateOp):
		m.tryPair(candidateOp.Outputs[0], referenceRelu.Outputs[0], byStructure)
	case candidateRelu != nil && referenceRelu == nil && hasFusedActivation(m.reference, referenceOp):
		m.tryPair(candidateRelu.Outputs[0], referenceOp.Outputs[0], byStructure)
	default:
		for position, output := range candidateOp.Outputs {
			m.tryPair(output, referenceOp.Outputs[position], byStructure)
		}
	}
}

func isRelu(op *schema.Operator) bool {
	return op.Code == schema.OpRelu || op.Code == schema.OpRelu6 || op.Code == schema.OpReluN1To1
}

// findFollowingRelu returns the RELU operator that is the only consumer of the only output of op, or nil.
func findFollowingRelu(g *graph, op *schema.Operator) *schema.Operator {
	consumers := g.getConsumers(op.Outputs[0])
	if len(op.Outputs) == 1 && len(consumers) == 1 && isRelu(g.Operators[consumers[0]]) {
		return g.Operators[consumers[0]]
	}
	return nil
}

// hasFusedActivation reports whether op has an activation, either in its options or implied by its output range.
func hasFusedActivation(g *graph, op *schema.Operator) bool {
	_, isImplied := findImpliedRelu(g.Subgraph, op)
	return isImplied || op.Activation() != schema.ActivationNone
}

// maxEquivalentCount limits the number of reference operators whose constants findEquivalentOperator compares.
const maxEquivalentCount = 64

// findEquivalentOperator returns the unpaired reference operator that is equivalent to op and reads the tensors that
// the inputs of op are paired with, or nil.
func (m *tensorMatcher) findEquivalentOperator(op *schema.Operator) *schema.Operator {
	pairedPositions := slices.DeleteFunc(m.candidate.findActivationInputs(op), func(position int) bool { return !m.isPaired(op.Inputs[position]) })
	if len(pairedPositions) == 0 {
		return nil
	}
	var equivalents []*schema.Operator
	for _, consumer := range m.reference.getConsumers(m.matches[op.Inputs[pairedPositions[0]]].referenceTensor) {
		referenceOp := m.reference.Operators[consumer]
		if len(equivalents) < maxEquivalentCount && m.areEquivalent(op, referenceOp) &&
			!m.isReferencePaired[referenceOp.Outputs[0]] && m.havePairedInputs(op, referenceOp, pairedPositions) {
			equivalents = append(equivalents, referenceOp)
		}
	}
	switch len(equivalents) {
	case 0:
		return nil
	case 1:
		return equivalents[0]
	}
	// Parallel branches, such as the projections of an attention layer, differ only in their constants.
	closest := equivalents[0]
	minDistance := math.Inf(1)
	for _, referenceOp := range equivalents {
		distance := m.computeConstantDistance(op, referenceOp)
		if distance < minDistance {
			closest = referenceOp
			minDistance = distance
		}
	}
	return closest
}

// areEquivalent reports whether two operators have the same type, compatible outputs and equal weight shapes.
func (m *tensorMatcher) areEquivalent(candidateOp, referenceOp *schema.Operator) bool {
	return haveSameType(candidateOp, referenceOp) && len(candidateOp.Outputs) == len(referenceOp.Outputs) &&
		m.areCompatible(candidateOp.Outputs[0], referenceOp.Outputs[0]) && !m.haveDifferentWeightShapes(candidateOp, referenceOp)
}

// havePairedInputs reports whether the inputs of two operators at the given positions are paired with each other.
// A converter may swap the inputs of ADD and MUL.
func (m *tensorMatcher) havePairedInputs(candidateOp, referenceOp *schema.Operator, positions []int) bool {
	isCommutative := candidateOp.Code == schema.OpAdd || candidateOp.Code == schema.OpMul
	hasInput := func(position, source int) bool {
		return position >= 0 && position < len(referenceOp.Inputs) && referenceOp.Inputs[position] != schema.Absent &&
			m.reference.getSource(referenceOp.Inputs[position]) == source
	}
	for _, position := range positions {
		source := m.reference.getSource(m.matches[candidateOp.Inputs[position]].referenceTensor)
		if !hasInput(position, source) && (!isCommutative || !hasInput(1-position, source)) {
			return false
		}
	}
	return true
}

// computeConstantDistance returns the sum of squared differences between the constant inputs of two operators.
func (m *tensorMatcher) computeConstantDistance(candidateOp, referenceOp *schema.Operator) (distance float64) {
	readInput := func(g *graph, tensor int) []float32 {
		if tensor == schema.Absent {
			return nil
		}
		return g.readConstant(g.Tensors[g.getSource(tensor)])
	}
	for position := range min(len(candidateOp.Inputs), len(referenceOp.Inputs)) {
		candidateValues := readInput(m.candidate, candidateOp.Inputs[position])
		referenceValues := readInput(m.reference, referenceOp.Inputs[position])
		for i := range min(len(candidateValues), len(referenceValues)) {
			difference := float64(candidateValues[i]) - float64(referenceValues[i])
			distance += difference * difference
		}
	}
	return distance
}

// propagateBackward pairs the inputs of equivalent operators whose outputs are paired.
func (m *tensorMatcher) propagateBackward() {
	for _, op := range slices.Backward(m.candidate.Operators) {
		if len(op.Outputs) == 0 || !m.isPaired(op.Outputs[0]) {
			continue
		}
		referenceOutput := m.matches[op.Outputs[0]].referenceTensor
		referenceOp := m.reference.getProducer(referenceOutput)
		if !isConversion(op) {
			referenceOp = m.reference.getProducer(m.reference.getSource(referenceOutput))
		} else if referenceOp == nil || referenceOp.Code != op.Code {
			m.tryPair(op.Inputs[0], referenceOutput, byStructure)
			continue
		}
		if referenceOp == nil || !m.areEquivalent(op, referenceOp) {
			continue
		}
		for _, position := range m.candidate.findActivationInputs(op) {
			if position >= len(referenceOp.Inputs) || referenceOp.Inputs[position] == schema.Absent {
				continue
			}
			candidateInput := op.Inputs[position]
			referenceInput := referenceOp.Inputs[position]
			// Only the output of a conversion may be paired with a reference tensor that already has a match.
			if !m.isReferencePaired[referenceInput] || m.candidate.getSource(candidateInput) != candidateInput {
				m.tryPair(candidateInput, referenceInput, byStructure)
			}
		}
	}
}
