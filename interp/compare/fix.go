package compare

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tflrun/tflrun/schema"
)

// Fix is a way to quantize the float model again without a layer's error. The fix of the worst layer may include
// those of others.
type Fix struct {
	// Flags holds arguments to add to `tflrun quantize`, quoted for a POSIX shell.
	Flags string `json:"flags"`
	// GainDB estimates the gain in the outputs' SQNR from the effects that the fix removes. It is nil without effects.
	GainDB *Metric `json:"gain_db,omitempty"`
	// CostBytes is the growth of the weights.
	CostBytes int64 `json:"cost_bytes"`
}

const (
	// minRoundingFraction is the fraction of a layer's effect from which its fix must also keep its output in float.
	minRoundingFraction = 0.25
	// maxRemovedEffect limits an estimated gain to 30 dB.
	maxRemovedEffect = 0.999
	// minRemovedEffect, 0.1 dB, is the gain below which a layer gets no fix.
	minRemovedEffect = 0.0228
	// Any change makes the later layers round differently, which moves a classifier's measured SQNR by about 0.7 dB. The
	// first fix is therefore extended until it removes firstFixEffect, 3 dB, at a cost of up to maxExtensionCost times the
	// size of the candidate's weights, or minExtensionBytes.
	firstFixEffect, maxExtensionCost, minExtensionBytes = 0.5, 0.25, 16 << 10
	// flagOverheadBytes stands for the conversions and the slower kernel of an operator that is left in float.
	flagOverheadBytes = 512
)

// change is the content of a fix. Its indices are those of the reference graph.
type change struct {
	// floatOperators are left in float, and widenedOperators get int8 weights.
	floatOperators, widenedOperators []int
	// floatTensors lose their quantization.
	floatTensors              []int
	floatInputs, floatOutputs bool
}

func mergeIndices(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func (c change) merge(other change) change {
	merged := change{
		floatOperators: mergeIndices(c.floatOperators, other.floatOperators), floatTensors: mergeIndices(c.floatTensors, other.floatTensors),
		floatInputs: c.floatInputs || other.floatInputs, floatOutputs: c.floatOutputs || other.floatOutputs,
	}
	merged.widenedOperators = slices.DeleteFunc(mergeIndices(c.widenedOperators, other.widenedOperators), func(index int) bool {
		return slices.Contains(merged.floatOperators, index)
	})
	return merged
}

func (c change) countFlags() int {
	flagCount := len(c.floatOperators) + len(c.widenedOperators)
	for _, isSet := range []bool{c.floatInputs, c.floatOutputs} {
		if isSet {
			flagCount++
		}
	}
	return flagCount
}

// fixPlanner chooses fixes. It works on the reference graph, whose operators the quantizer selects.
type fixPlanner struct {
	*plan
	// layers maps a reference tensor's source to the candidate tensors that are paired with it and have a local error.
	layers map[int][]*Tensor
}

// assignFixes sets the Fix of each ranked tensor for which one gains accuracy, if the reference is a float model.
func (p *plan) assignFixes(tensorsByIndex []*Tensor) {
	if slices.ContainsFunc(p.reference.Tensors, func(t *schema.Tensor) bool { return t.Quantization != nil && t.Type.Bits() <= 16 && hasScale(t) }) {
		return
	}
	planner := &fixPlanner{plan: p, layers: map[int][]*Tensor{}}
	var fixable []*Tensor
	changes := map[*Tensor]change{}
	for _, probe := range p.probes {
		if tensor := tensorsByIndex[probe.candidateTensor]; tensor.LocalError != nil {
			source := p.reference.getSource(probe.referenceTensor)
			planner.layers[source] = append(planner.layers[source], tensor)
			if tensor.Rank > 0 && tensor.Cause != DifferentWeights && tensor.Cause != Correction {
				fixable = append(fixable, tensor)
				changes[tensor] = planner.planChange(tensor, source)
			}
		}
	}
	for _, tensor := range fixable {
		c := changes[tensor]
		isOrdinary := tensor.Effect != nil && slices.Contains(ordinaryCauses, tensor.Cause)
		if tensor.Rank == 1 && isOrdinary {
			c = planner.extendChange(c, fixable, changes)
		}
		removedEffect, costBytes := planner.estimateChange(c)
		if isOrdinary && removedEffect < minRemovedEffect {
			continue
		}
		tensor.Fix = &Fix{Flags: planner.formatFlags(c), CostBytes: costBytes}
		if tensor.Effect != nil {
			tensor.Fix.GainDB = new(computeDecibels(1, 1-math.Min(removedEffect, maxRemovedEffect)))
		}
	}
}

// ordinaryCauses are those of a well-calibrated model. The others are faults, whose fixes may gain more than the samples show.
var ordinaryCauses = []Cause{Rounding, Weights, DynamicInput, Arithmetic}

// planChange returns the change that removes the error of a candidate tensor, which is paired with the reference tensor source.
func (f *fixPlanner) planChange(tensor *Tensor, source int) (c change) {
	var operators []int
	c.floatInputs = f.reference.getProducer(source) == nil
	if !c.floatInputs {
		operators = []int{f.reference.properties[source].producer}
	}
	isRoundingSignificant := c.floatInputs || tensor.roundingFraction >= minRoundingFraction
	if isRoundingSignificant {
		// An operator that only moves the values would quantize them in the same way, so its consumers are included.
		c.floatTensors = f.reference.listMovedCopies(source)
		for _, index := range c.floatTensors {
			operators = mergeIndices(operators, f.reference.getConsumers(index))
		}
	}
	c.floatOutputs = slices.ContainsFunc(f.reference.Outputs, func(output int) bool { return slices.Contains(c.floatTensors, f.reference.getSource(output)) })
	if c.floatOutputs && tensor.Cause == SharedScale {
		return c // Float outputs keep a final concatenation in float.
	}
	operators = slices.DeleteFunc(operators, func(index int) bool {
		outputs := f.reference.Operators[index].Outputs
		return len(outputs) == 0 || f.reference.getSource(outputs[0]) != outputs[0]
	})
	if weights := f.candidate.findWeights(f.candidate.getProducer(tensor.Tensor)); !isRoundingSignificant && weights != nil && weights.Type.Bits() < 8 {
		c.widenedOperators = operators
	} else {
		c.floatOperators = operators
	}
	return c
}

// extendChange adds the changes of tensors to c, in the order of their gain per byte, until it removes firstFixEffect.
func (f *fixPlanner) extendChange(c change, tensors []*Tensor, changes map[*Tensor]change) change {
	// A smaller gain is not worth a flag.
	const minAddedEffect, maxFlagCount = 0.01, 12
	removedEffect, costBytes := f.estimateChange(c)
	maxCostBytes := costBytes + max(int64(maxExtensionCost*float64(f.countWeightBytes())), minExtensionBytes)
	for removedEffect < firstFixEffect {
		best, maxEfficiency := c, 0.0
		for _, tensor := range tensors {
			if tensor.getEffect() < minAddedEffect/2 {
				continue
			}
			merged := c.merge(changes[tensor])
			mergedEffect, mergedBytes := f.estimateChange(merged)
			addedBytes := mergedBytes - costBytes + flagOverheadBytes*int64(max(merged.countFlags()-c.countFlags(), 1))
			efficiency := (mergedEffect - removedEffect) / float64(addedBytes)
			if efficiency > maxEfficiency && mergedEffect-removedEffect >= minAddedEffect && mergedBytes <= maxCostBytes && merged.countFlags() <= maxFlagCount {
				best, maxEfficiency = merged, efficiency
			}
		}
		if maxEfficiency == 0 {
			break
		}
		c = best
		removedEffect, costBytes = f.estimateChange(c)
	}
	return c
}

func (f *fixPlanner) countWeightBytes() (byteCount int64) {
	for _, op := range f.candidate.Operators {
		if weights := f.candidate.findWeights(op); weights != nil {
			byteCount += int64(len(weights.Data))
		}
	}
	return byteCount
}

// estimateChange returns the sum of the effects that c removes, and the growth of the weights.
func (f *fixPlanner) estimateChange(c change) (removedEffect float64, costBytes int64) {
	floatTensors := c.floatTensors
	isQuantizedOperator := func(index int) bool { return !slices.Contains(c.floatOperators, index) }
	for _, index := range slices.Concat(c.floatOperators, c.widenedOperators) {
		op := f.reference.Operators[index]
		output := op.Outputs[0]
		for _, layer := range f.layers[output] {
			removedEffect += layer.getEffect() * (1 - layer.roundingFraction)
			costBytes += f.computeWeightGrowth(layer, op, isQuantizedOperator(index))
		}
		// A tensor between float operators is float too.
		consumers := f.reference.getConsumers(output)
		if !isQuantizedOperator(index) && len(consumers) > 0 && !slices.ContainsFunc(consumers, isQuantizedOperator) {
			floatTensors = mergeIndices(floatTensors, []int{output})
		}
	}
	for _, index := range floatTensors {
		for _, layer := range f.layers[index] {
			removedEffect += layer.getEffect() * layer.roundingFraction
		}
	}
	return removedEffect, costBytes
}

func (f *fixPlanner) formatFlags(c change) string {
	var flags []string
	for _, index := range c.floatOperators {
		flags = append(flags, "--skip "+f.formatSelector(index))
	}
	for _, index := range c.widenedOperators {
		flags = append(flags, "--precision "+f.formatSelector(index)+"=int8")
	}
	if c.floatInputs {
		flags = append(flags, "--float-inputs")
	}
	if c.floatOutputs {
		flags = append(flags, "--float-outputs")
	}
	return strings.Join(flags, " ")
}

// computeWeightGrowth returns by how many bytes the weights of layer's producer grow if they become int8, or else those
// of referenceOp.
func (f *fixPlanner) computeWeightGrowth(layer *Tensor, referenceOp *schema.Operator, becomesInt8 bool) int64 {
	weights := f.candidate.findWeights(f.candidate.getProducer(layer.Tensor))
	referenceWeights := f.reference.findWeights(referenceOp)
	switch {
	case weights == nil || referenceWeights == nil:
		return 0
	case becomesInt8:
		return int64(weights.Shape.Elements() - len(weights.Data))
	}
	return int64(len(referenceWeights.Data) - len(weights.Data))
}

// formatSelector returns the shell word that selects a reference operator. That is its index if the reference is the
// main graph of the float file, and otherwise a regular expression for the name of its output.
func (f *fixPlanner) formatSelector(index int) string {
	if f.dequantized == nil && f.reference.model.Subgraph() == 0 {
		return strconv.Itoa(index)
	}
	var pattern strings.Builder
	for _, character := range f.reference.Tensors[f.reference.Operators[index].Outputs[0]].Name {
		if character == '\'' || character == '=' || !unicode.IsPrint(character) {
			fmt.Fprintf(&pattern, `\x{%x}`, character)
		} else {
			pattern.WriteString(regexp.QuoteMeta(string(character)))
		}
	}
	return "'^" + pattern.String() + "$'"
}
