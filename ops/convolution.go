package ops

import (
	"slices"

	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// convolution implements Convolution. No method modifies the receiver.
type convolution struct {
	// n is the node that owns the weights.
	n             *Node
	params        conv.Params
	weights, bias operand
	// weightsID is constantWeights.id.
	weightsID weightSlice
	// producer is the convolution that computes the input one row tile at a time, or nil.
	producer *convolution
	// residualInput is the input of params.PostOps, or 0.
	residualInput int
}

func (c *convolution) WithInputPadding(padding SpatialPadding) (Convolution, bool) {
	fused := *c
	y, x := &fused.params.Y, &fused.params.X
	y.InputSize -= padding.Top + padding.Bottom
	y.Padding += padding.Top
	x.InputSize -= padding.Left + padding.Right
	x.Padding += padding.Left
	shape := c.n.Inputs[0].Shape
	isNHWC := len(shape) == 4 && shape[1] == c.params.Y.InputSize && shape[2] == c.params.X.InputSize && shape[3] == c.params.InputChannelCount
	return &fused, isNHWC && y.InputSize >= 1 && x.InputSize >= 1
}

func (c *convolution) WithOutputClamp(interval pal.Interval) (Convolution, bool) {
	fused := *c
	fused.params.Clamp = c.params.Clamp.Compose(interval)
	return &fused, c.params.Output == schema.Float32 && c.params.PostOps.NegativeSlopes == nil
}

func (c *convolution) WithResidual(inputIndex, channelCount int) (Convolution, bool) {
	fused := *c
	fused.residualInput = inputIndex
	fused.params.PostOps.ResidualChannelCount = channelCount
	isFirstFusion := c.residualInput == 0 && c.params.Clamp == pal.Unbounded() && c.params.PostOps.NegativeSlopes == nil
	return &fused, isFirstFusion && fused.supportsPostOps()
}

func (c *convolution) WithNegativeSlopes(slopes []float32) (Convolution, bool) {
	if len(slopes) == 1 {
		slopes = slices.Repeat(slopes, c.params.OutputChannelCount)
	}
	fused := *c
	fused.params.PostOps.NegativeSlopes = slopes
	return &fused, c.params.PostOps.NegativeSlopes == nil && fused.supportsPostOps()
}

func (c *convolution) supportsPostOps() bool {
	shape := c.n.Outputs[0].Shape
	hasChannelsLast := len(shape) > 0 && shape[len(shape)-1] == c.params.OutputChannelCount && c.params.OutputLayout == nil
	return hasChannelsLast && c.hasConstantWeights() && conv.SelectPlanner(c.n.ISA).SupportsPostOps(&c.params)
}

func (c *convolution) WithRectifiedInput() (Convolution, bool) {
	fused := *c
	fused.params.HasRectifiedInput = true
	return &fused, conv.SelectPlanner(c.n.ISA).SkipsZeroInputs(&fused.params)
}

func (c *convolution) IsRectified() bool {
	return c.params.Output == schema.Float32 && c.params.Clamp.Min == 0
}

func (c *convolution) ResidualInput() int { return c.residualInput }

func (c *convolution) WithOutputLUT(lut *[256]byte) (Convolution, bool) {
	fused := *c
	fused.params.OutputLUT = ComposeLUTs(c.params.OutputLUT, lut)
	return &fused, c.params.Output.Size() == 1
}

func (c *convolution) WithProducer(producer Convolution, maxIntermediateBytes int64) (Convolution, bool) {
	original, ok := producer.(*convolution)
	if !ok || !c.hasConstantWeights() || !original.hasConstantWeights() {
		return nil, false
	}
	fused := *c
	fused.producer = new(*original)
	fused.params.ThreadCount = c.n.Threads
	return &fused, conv.SelectPlanner(c.n.ISA).FuseTiles(&fused.producer.params, &fused.params, maxIntermediateBytes)
}

func (c *convolution) ShareLayout(producer Convolution) (SharedLayout, bool) {
	original, ok := producer.(*convolution)
	if !ok {
		return SharedLayout{}, false
	}
	writer, reader := *original, *c
	if !conv.SelectPlanner(c.n.ISA).ShareLayout(&writer.params, &reader.params) {
		return SharedLayout{}, false
	}
	return SharedLayout{Producer: &writer, Consumer: &reader, IntermediateBytes: writer.params.OutputLayout.Bytes}, true
}

func (c *convolution) ShareResidualLayout(producer Convolution) (Convolution, bool) {
	writer, ok := producer.(*convolution)
	reader := *c
	return &reader, ok && reader.params.ShareResidualLayout(&writer.params)
}

func (c *convolution) hasConstantWeights() bool { return !c.weights.isDynamic() && !c.bias.isDynamic() }

func (c *convolution) Plan(n *Node, budget *ScratchBudget) (Eval, error) {
	plan, err := c.planWithinBudget(n.Threads, budget)
	if err != nil {
		return nil, err
	}
	scratch := n.ReserveWorkerScratch(plan.ScratchBytes())
	n.Traits.OverlapDistance = new(plan.OverlapDistance())
	if plan.CanOverwriteResidual() {
		n.Traits.InPlace = []int{c.residualInput}
	}
	if !c.hasConstantWeights() {
		return c.newDynamicWeightsEval(n, plan, scratch), nil
	}
	packedWeights, err := c.packWithProducers(plan)
	if err != nil {
		return nil, err
	}
	residualInput := c.residualInput // a plan without a residual ignores that argument
	run := Parallel(plan.ItemCount(), plan.CyclesPerItem(), func(f *Frame, worker, begin, end int) {
		if f.ChainTimes != nil {
			plan.RunTimed(f.Out[0], f.In[0], f.In[residualInput], packedWeights, f.WorkerScratch(scratch, worker), begin, end, f.ChainTimes[worker])
			return
		}
		plan.RunWithResidual(f.Out[0], f.In[0], f.In[residualInput], packedWeights, f.WorkerScratch(scratch, worker), begin, end)
	})
	if c.producer == nil {
		return run, nil
	}
	return func(f *Frame) error {
		for worker := range f.PerWorkerScratch {
			plan.InvalidateLineBuffers(f.WorkerScratch(scratch, worker))
		}
		return run(f)
	}, nil
}

// computeExcessBytes returns by how much the scratch memory of plan exceeds the budget.
func (b *ScratchBudget) computeExcessBytes(plan *conv.Plan) int64 {
	excess := int64(plan.ScratchBytes()) - b.Bytes
	if b.OutputOverlapsInput {
		excess -= int64(plan.OverlapBytes())
	}
	return excess
}

// planWithinBudget returns the fastest plan within budget, or else the fastest within its tolerance. If there is neither,
// the arena grows anyway, so it returns the fastest plan.
func (c *convolution) planWithinBudget(threadCount int, budget *ScratchBudget) (*conv.Plan, error) {
	var best *conv.Plan
	for shrinkLevel := 0; ; shrinkLevel++ {
		plan, err := c.planWithProducers(threadCount, shrinkLevel)
		if err != nil || budget == nil {
			return plan, err
		}
		excess := budget.computeExcessBytes(plan)
		switch {
		case excess <= 0:
			return plan, nil
		case best == nil || excess <= budget.ToleranceBytes && budget.computeExcessBytes(best) > budget.ToleranceBytes:
			best = plan
		}
		if shrinkLevel == conv.MaxShrinkLevel || !plan.CanShrink() {
			return best, nil
		}
	}
}

func (c *convolution) planWithProducers(threadCount, shrinkLevel int) (*conv.Plan, error) {
	params := c.params
	params.ThreadCount, params.ShrinkLevel = threadCount, shrinkLevel
	if c.producer != nil {
		producerPlan, err := c.producer.planWithProducers(threadCount, shrinkLevel)
		if err != nil {
			return nil, err
		}
		params.Producer = &conv.Producer{Plan: producerPlan}
	}
	return planConvolution(c.n, params)
}

// packWithProducers returns the packed constant weights of plan, and sets those of its producers.
func (c *convolution) packWithProducers(plan *conv.Plan) (packedWeights []byte, err error) {
	if c.producer != nil {
		producer := plan.Producer()
		if producer.PackedWeights, err = c.producer.packWithProducers(producer.Plan); err != nil {
			return nil, err
		}
	}
	matrices, err := packConstantWeights(c.n, plan, constantWeights{
		id: c.weightsID, matrixCount: 1, matrices: slices.Values([][]byte{c.weights.data}), bias: c.bias.data,
	})
	if err != nil {
		return nil, err
	}
	return matrices[0], nil
}

// newDynamicWeightsEval returns an Eval that packs the weights and the bias before it runs plan.
func (c *convolution) newDynamicWeightsEval(n *Node, plan *conv.Plan, scratch Region) Eval {
	packedWeights, packScratch := n.ReserveScratch(plan.PackedBytes()), n.ReserveScratch(plan.PackScratchBytes())
	run := Parallel(plan.ItemCount(), plan.CyclesPerItem(), func(f *Frame, worker, begin, end int) {
		plan.Run(f.Out[0], f.In[0], f.Scratch(packedWeights), f.WorkerScratch(scratch, worker), begin, end)
	})
	weights, bias := c.weights, c.bias
	return func(f *Frame) error {
		plan.Pack(f.Scratch(packedWeights), weights.getBytes(f), bias.getBytes(f), f.Scratch(packScratch))
		return run(f)
	}
}

// ComposeLUTs returns the lookup table that applies first and then second. first may be nil.
func ComposeLUTs(first, second *[256]byte) *[256]byte {
	if first == nil {
		return second
	}
	var chained [256]byte
	for i, b := range first {
		chained[i] = second[b]
	}
	return &chained
}
