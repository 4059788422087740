package quantize

import (
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/interp/quantize/internal/layerwise"
	"github.com/tflrun/tflrun/schema"
)

// activationTracker runs the float graph and the quantized graph up to the operator that a rewriter is working on, so that
// each layer can be fitted to the inputs that it will really get.
type activationTracker struct {
	rewriter *rewriter
	// The first trainingCount samples are for fitting, and the rest are held out.
	samples          []*retainedSample
	trainingCount    int
	float, quantized *layerwise.Runner
	// floatCount and quantizedCount are the numbers of operators that have run.
	floatCount, quantizedCount int
	// lastReaders holds the index of the last operator that reads each tensor of the float graph.
	lastReaders map[int]int
	// recorded holds the float model's outputs of the operators that use state, which cannot run in isolation.
	recorded map[int][]layerwise.Value
}

// newActivationTracker returns nil if there are too few samples, or if the graph has tensors that cannot be copied. The
// inputs of r.out must have their final types.
func newActivationTracker(r *rewriter) (*activationTracker, error) {
	// The live tensors of both graphs take about arenasPerSample times the float model's arena.
	const arenasPerSample, preferredBytes, maxBytes, preferredMinCount = 3, 128 << 20, 512 << 20, 60
	const preferredMACs = 6e10
	c := r.calibration
	sampleBytes := arenasPerSample*c.data.model.ArenaBytes() + 1
	preferredCount := min(preferredBytes/sampleBytes, preferredMACs/(c.macCount+1))
	sampleCount := min(int64(len(c.samples)), max(preferredCount, min(maxBytes/sampleBytes, preferredMinCount), samplesPerHeldOutSample))
	heldOutCount := int(sampleCount) / samplesPerHeldOutSample
	isOpaque := func(t *schema.Tensor) bool { return !numbers.IsNumeric(t.Type) && t.Type != schema.Resource }
	if heldOutCount == 0 || slices.ContainsFunc(r.graph.Tensors, isOpaque) {
		return nil, nil
	}
	t := &activationTracker{rewriter: r, trainingCount: int(sampleCount) - heldOutCount, lastReaders: map[int]int{}}
	t.samples = slices.Concat(c.samples[:t.trainingCount], c.samples[len(c.samples)-heldOutCount:])
	newRunner := func(graph *schema.Subgraph) *layerwise.Runner {
		runner := &layerwise.Runner{
			Model: r.variant.model, Options: r.listKernelOptions(c), SampleCount: len(t.samples), WorkerCount: r.Workers,
			Values: map[int][]layerwise.Value{},
		}
		for position, index := range graph.Inputs {
			for _, s := range t.samples {
				value := s.inputs[position]
				if input := graph.Tensors[index]; input.Type != c.inputTypes[position] {
					value.Data = encodeConstant(schema.View[float32](value.Data), getTensorParams(input))
				}
				runner.Values[index] = append(runner.Values[index], value)
			}
		}
		return runner
	}
	t.float, t.quantized = newRunner(r.graph), newRunner(r.out)
	for _, n := range r.nodes {
		for _, index := range n.Inputs {
			t.lastReaders[index] = n.index
		}
	}
	return t, t.recordStatefulOperators()
}

// usesState reports whether an operator of graph may depend on earlier samples.
func (t *activationTracker) usesState(graph *schema.Subgraph, op *schema.Operator) bool {
	isVariable := func(index int) bool { return index != schema.Absent && graph.Tensors[index].Variable }
	return extract.SharesState(graph, op) || slices.ContainsFunc(op.Inputs, isVariable) ||
		len(op.Subgraphs()) > 0 && t.rewriter.calibration.data.model.Stateful()
}

func (t *activationTracker) recordStatefulOperators() error {
	r := t.rewriter
	t.recorded = map[int][]layerwise.Value{}
	for _, op := range r.graph.Operators {
		for _, index := range op.Outputs {
			if t.usesState(r.graph, op) && numbers.IsNumeric(r.graph.Tensors[index].Type) {
				t.recorded[index] = make([]layerwise.Value, len(t.samples))
			}
		}
	}
	if len(t.recorded) == 0 {
		return nil
	}
	model, err := r.compileFor(r.calibration, r.variant.model)
	if err != nil {
		return err
	}
	newObserver := func(sampleIndex *int) interp.Observer {
		return func(o *interp.Observation) error {
			for position, index := range r.graph.Operators[o.Index].Outputs {
				if values := t.recorded[index]; values != nil {
					values[*sampleIndex] = layerwise.CopyValue(o.Outputs[position])
				}
			}
			return nil
		}
	}
	return r.runSamples(r.calibration, t.samples, model, newObserver, func(*interp.Interpreter, int) error { return nil })
}

// advance runs the float graph up to n, and all operators that the rewriter has emitted.
func (t *activationTracker) advance(n *node) error {
	r := t.rewriter
	isLive := func(tensor int) bool { return t.lastReaders[r.getOrigin(tensor)] >= n.index }
	if err := t.runOperators(t.float, r.graph, r.graph.Operators[t.floatCount:n.index], isLive); err != nil {
		return err
	}
	pending := r.out.Operators[t.quantizedCount:]
	t.floatCount, t.quantizedCount = n.index, len(r.out.Operators)
	return t.runOperators(t.quantized, r.out, pending, isLive)
}

// runOperators runs consecutive operators of graph, and keeps only the tensors for which isLive returns true.
func (t *activationTracker) runOperators(runner *layerwise.Runner, graph *schema.Subgraph, operators []*schema.Operator, isLive func(tensor int) bool) error {
	var stateless []*schema.Operator
	for _, op := range operators {
		if !t.usesState(graph, op) {
			stateless = append(stateless, op)
			continue
		}
		for _, index := range op.Outputs {
			runner.Values[index] = t.recorded[t.rewriter.getOrigin(index)]
		}
	}
	defer runner.Release(isLive)
	return runner.Run(t.rewriter.ctx, graph, stateless, isLive)
}
