package quantize

import (
	"math/rand/v2"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp/quantize/internal/layerwise"
	"github.com/tflrun/tflrun/interp/quantize/internal/linalg"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/interp/quantize/internal/weights"
	"github.com/tflrun/tflrun/schema"
)

// allowsFitting reports whether the algorithm of config includes weights.Fit.
func allowsFitting(config recipe.Config) bool {
	return config.Algorithm == recipe.Auto || config.Algorithm == recipe.GPTQ
}

// canFit reports whether weights.Fit applies to n.
func (r *rewriter) canFit(n *node) bool {
	config := n.config
	if n.hasFloatWeights() {
		// Such a layer has no rounding error, but corrects the errors of the layers before it.
		if !r.hasIntegerTensors {
			return false
		}
		config = r.recipe.GetBaseConfig()
	}
	if r.tracker == nil || !allowsFitting(config) || !r.isFloat(n.getInput(0)) {
		return false
	}
	switch o := n.Options.(type) {
	case *schema.Conv2DOptions, *schema.DepthwiseConv2DOptions, *schema.FullyConnectedOptions:
		return n.Code != schema.OpCustom
	case *schema.BatchMatMulOptions:
		shape := r.graph.Tensors[n.weights].Shape
		return !o.AdjX && shape[:len(shape)-2].Elements() == 1
	}
	return false
}

// fitWeights replaces the values and parameters of w by those that weights.Fit finds for n, whose input is the tensor with
// index input in r.out. It reports false, and changes nothing, if the samples give too few rows or any that is not finite.
func (r *rewriter) fitWeights(n *node, input int, w *layerWeights) (ok bool, err error) {
	if err := r.tracker.advance(n); err != nil {
		return false, err
	}
	// matrix has a row for each output channel.
	channelCount := r.countOutputChannels(n)
	depth := len(w.values) / channelCount
	isChannelsLast := r.rules.ChannelAxis(n.Operator, r.graph.Tensors[n.weights]) == len(w.shape)-1
	matrix := linalg.Matrix{RowCount: channelCount, ColumnCount: depth, Values: w.values}
	if isChannelsLast {
		matrix = linalg.Matrix{RowCount: depth, ColumnCount: channelCount, Values: w.values}.Transpose()
	}
	rows, err := r.gatherRows(n, input, depth, channelCount)
	if err != nil || rows == nil {
		return false, err
	}
	template := weights.Problem{Format: w.format, HasBias: r.hasFloatBias(n), KeepsWeights: w.isFixed, TrainingRowCount: rows.trainingRowCount}
	template.IsInDetector = slices.Contains(r.calibration.isScoreOutput, true)
	if w.format.Axis != schema.Absent {
		template.Format.Axis = 0
	} else if !n.hasFloatWeights() {
		template.SharedParams = weights.ChooseParams(w.values, w.shape, w.format, weights.Search, r.Workers)
	}
	// Each group of a depthwise or grouped convolution is a separate problem.
	groupCount := rows.inputs.ColumnCount / depth
	template.WorkerCount = max(r.Workers/groupCount, 1)
	inputs, inputErrors := splitGroups(rows.inputs, rows.tapCount, groupCount), splitGroups(rows.inputErrors, rows.tapCount, groupCount)
	logits := make([]linalg.Matrix, groupCount)
	if rows.logits.RowCount > 0 {
		logits = splitGroups(rows.logits, 1, groupCount)
	}
	solutions := make([]weights.Solution, groupCount)
	parallel.ForEachRange(r.Workers, groupCount, 1, func(group, _ int) {
		problem := template
		problem.Weights = matrix.SliceRows(group*channelCount/groupCount, (group+1)*channelCount/groupCount)
		problem.Inputs = inputs[group]
		problem.InputErrors = inputErrors[group]
		problem.Logits = logits[group]
		solutions[group] = weights.Fit(problem)
	})
	fitted := linalg.Matrix{RowCount: channelCount, ColumnCount: depth}
	var params weights.Params
	var biasOffsets []float32
	for _, s := range solutions {
		fitted.Values = append(fitted.Values, s.Weights.Values...)
		params.Scales = append(params.Scales, s.Params.Scales...)
		params.ZeroPoints = append(params.ZeroPoints, s.Params.ZeroPoints...)
		biasOffsets = append(biasOffsets, s.BiasOffsets...)
	}
	if calculator := ranges.NewCalculator(); !calculator.ComputeStats(fitted.Values).IsBounded() || !calculator.ComputeStats(biasOffsets).IsBounded() {
		return false, nil
	}
	if isChannelsLast {
		fitted = fitted.Transpose()
	}
	if w.format.Axis == schema.Absent {
		params = template.SharedParams
	}
	w.values, w.params, w.biasOffsets = fitted.Values, params, biasOffsets
	r.hasFittedWeights = true
	return true, nil
}

// hasFloatWeights reports whether n keeps floating-point weights, of either width.
func (n *node) hasFloatWeights() bool {
	return n.form == Float || n.config.WeightType == schema.Float16
}

// fitFloatLayer corrects the weights and the bias of a layer that stays in float for the errors of its input. Without that,
// the layer could be less accurate than its quantized form. op is its operator in the rewritten graph.
func (r *rewriter) fitFloatLayer(n *node, op *schema.Operator) (err error) {
	if n.form != Float || n.weights == schema.Absent || r.constants[n.weights] == nil || !r.canFit(n) {
		return nil
	}
	if err := r.measureConstants(n); err != nil || !r.constants[n.weights].IsFloat() || r.checkWeightSupport(n) != "" {
		return err
	}
	constant := r.constants[n.weights]
	w := &layerWeights{shape: constant.Source.Shape, format: weights.Format{Type: constant.Source.Type, Axis: schema.Absent}}
	// A corrected copy of shared or sparse weights would enlarge the file.
	w.isFixed = r.bufferUseCounts[constant.GetBuffer()] > 1 || constant.Source.Sparsity != nil || constant.Source.Type == schema.BFloat16
	if w.values, err = constant.LoadValues(r.ctx); err != nil {
		return err
	}
	if isFitted, err := r.fitWeights(n, op.Inputs[0], w); err != nil || !isFitted {
		return err
	}
	if !w.isFixed {
		w.data = weights.EncodeFloats(w.values, w.format.Type)
		if op.Inputs[n.rule.Weights.Input], err = r.addExpandedWeights(n, w); err != nil {
			return err
		}
	}
	if w.biasOffsets == nil {
		return nil
	}
	return r.replaceFloatBias(n, op, w)
}

func (p *plan) hasFloatBias(n *node) bool {
	c := p.constants[n.bias]
	return c != nil && c.IsFloat() && p.isFloat(n.bias) && c.Source.Shape.Elements() == p.countOutputChannels(n)
}

// inputRows holds sampled rows of the input of a linear operator, as weights.Problem describes them.
type inputRows struct {
	inputs, inputErrors, logits linalg.Matrix
	trainingRowCount            int
	tapCount                    int
}

// chooseRowCount returns how many input rows to sample for a layer. More rows per weight reduce overfitting.
func chooseRowCount(depth, channelCount, rowLength int) int {
	const maxMACs, maxElementCount = 3e9, 1 << 24
	rowCount := min(max(24*depth, 768), 12288)
	affordableCount := int(maxMACs / (int64(depth) * int64(depth+2*channelCount)))
	return max(min(rowCount, max(affordableCount, 4*depth), maxElementCount/max(rowLength, channelCount)), 1)
}

// gatherRows returns nil if the input of n is constant or empty.
func (r *rewriter) gatherRows(n *node, input, depth, channelCount int) (*inputRows, error) {
	t := r.tracker
	floatValues, quantizedValues := t.float.Values[n.Inputs[0]], t.quantized.Values[input]
	if len(floatValues) != len(t.samples) || len(quantizedValues) != len(t.samples) {
		return nil, nil
	}
	patches := make([]layerwise.Patches, len(t.samples))
	for sample, value := range floatValues {
		// A shape that depends on the data may differ between the two models.
		if value.Shape.Elements() == 0 || !slices.Equal(value.Shape, quantizedValues[sample].Shape) {
			return nil, nil
		}
		patches[sample] = layerwise.NewPatches(n.Operator, value.Shape, r.graph.Tensors[n.weights].Shape, depth)
	}
	rowLength := patches[0].TapCount * patches[0].ChannelCount
	rowsPerSample := intmath.DivideRoundUp(chooseRowCount(depth, channelCount, rowLength), t.trainingCount)
	if r.isScoreLogits[n.Outputs[0]] {
		if err := t.float.Run(r.ctx, r.graph, []*schema.Operator{n.Operator}, func(int) bool { return true }); err != nil {
			return nil, err
		}
	}
	random := rand.New(rand.NewPCG(uint64(n.index), 0))
	selections, firstRows := make([][]int, len(patches)), []int{0}
	for sample, p := range patches {
		if sample == t.trainingCount {
			// The held-out rows only choose a factor and one of two solutions, so a large layer gets few.
			const minRowCount, maxMACs = 512, 2e8
			maxHeldOutRowCount := max(minRowCount, maxMACs/(depth*channelCount))
			rowsPerSample = min(rowsPerSample, intmath.DivideRoundUp(maxHeldOutRowCount, len(patches)-sample))
		}
		selections[sample] = p.SelectRows(rowsPerSample, random)
		if r.isScoreLogits[n.Outputs[0]] {
			selections[sample] = selectTopScores(t.float.Values[n.Outputs[0]][sample], p.RowCount, rowsPerSample)
		}
		firstRows = append(firstRows, firstRows[sample]+len(selections[sample]))
	}
	rowCount, trainingRowCount := firstRows[len(patches)], firstRows[t.trainingCount]
	if trainingRowCount == 0 || trainingRowCount == rowCount {
		return nil, nil
	}
	hessianSize := int64(min(depth, weights.MaxCompensatedDepth))
	elementCount := int64(rowCount)*int64(4*rowLength+2*channelCount) + 5*hessianSize*hessianSize + 8*int64(depth)*int64(channelCount)
	if err := memlimit.Check(int64(schema.Float32.Size()) * elementCount); err != nil {
		return nil, err
	}
	rows := &inputRows{
		inputs: linalg.NewMatrix(rowCount, rowLength), inputErrors: linalg.NewMatrix(rowCount, rowLength),
		trainingRowCount: trainingRowCount, tapCount: patches[0].TapCount,
	}
	if r.isScoreLogits[n.Outputs[0]] {
		rows.logits = linalg.NewMatrix(rowCount, channelCount)
	}
	params, rotationSize := getTensorParams(r.out.Tensors[input]), r.getRotationSize(n)
	parallel.ForEachRange(r.Workers, len(patches), 1, func(sample, _ int) {
		for i, row := range selections[sample] {
			quantized, difference := rows.inputs.Row(firstRows[sample]+i), rows.inputErrors.Row(firstRows[sample]+i)
			patches[sample].ReadRow(quantized, quantizedValues[sample].Data, params, row)
			patches[sample].ReadRow(difference, floatValues[sample].Data, floatParams, row)
			if rotationSize > 1 {
				weights.RotateHadamard(difference, rotationSize)
			}
			linalg.Subtract(difference, quantized)
			if rows.logits.RowCount > 0 {
				copy(rows.logits.Row(firstRows[sample]+i), schema.View[float32](t.float.Values[n.Outputs[0]][sample].Data)[row*channelCount:])
			}
		}
	})
	return rows, r.ctx.Err()
}

// splitGroups returns the columns of m that belong to each group of a convolution. A row of m holds tapCount runs of channels.
func splitGroups(m linalg.Matrix, tapCount, groupCount int) (groups []linalg.Matrix) {
	columnCount := m.ColumnCount / groupCount
	values := weights.GatherGroups(m.Values, columnCount/tapCount, groupCount)
	for groupValues := range slices.Chunk(values, m.RowCount*columnCount) {
		groups = append(groups, linalg.Matrix{RowCount: m.RowCount, ColumnCount: columnCount, Values: groupValues})
	}
	return groups
}
