package ops

import (
	"bytes"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/layout"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/pal/simd/rowwise"
	"github.com/tflrun/tflrun/schema"
)

const (
	// keyBlockSize is the granularity at which masked keys are skipped.
	keyBlockSize = rowwise.SoftmaxAlignment
	// A mask of at most strictMaskThreshold gives a key the probability zero, provided that beta is at least minMaskedBeta
	// and that the magnitudes of the scores are below a tenth of the threshold.
	strictMaskThreshold = -1e30
	minMaskedBeta       = 0x1p-20
	// A mask above strictMaskThreshold, such as BERT's -10000, does so if it exceeds a bound on the scores. That bound is
	// computed only for a mask of at most maxModerateMask.
	maxModerateMask = -1000
)

// attentionMask finds the leading and trailing keys that a mask excludes, such as the padding of a sentence or the unused
// part of a KV cache. Those add exact zeros to every sum unless their values are infinite or NaN.
type attentionMask struct {
	input, keyCount, elementBytes int
	// distinctRows locates the rows of the mask, and rowIndices maps each row of the scores to one of those.
	distinctRows, rowIndices layout.Layout
	// readValue returns what the first element of its argument adds to a score, or the constant that replaces the score.
	readValue func(elements []byte) float32
	beta      float32
	// scoreFactor is the magnitude of a score relative to that of one product of a query and a key, at most. It is infinite
	// if unknown.
	scoreFactor            float64
	maxReducer, minReducer *reduce.Reducer
	// ranges holds the first and the end index of the keys that are not skipped, for each distinct row.
	ranges intScratch
	// threshold holds the result of findThreshold.
	threshold Region
}

// findMask returns the mask of a float32 kernel whose last steps are an ADD or a SELECT and then the softmax, or nil.
func (k *attentionKernel) findMask(n *Node, s *Strided) *attentionMask {
	if len(k.steps) < 2 || k.keyCount <= keyBlockSize {
		return nil
	}
	step, softmax := &k.steps[len(k.steps)-2], k.steps[len(k.steps)-1].function
	if !softmax.IsSoftmax() || !(softmax.beta >= minMaskedBeta) ||
		slices.ContainsFunc(k.steps[:len(k.steps)-1], func(s scoreKernel) bool { return s.function.IsSoftmax() }) {
		return nil
	}
	m := &attentionMask{keyCount: k.keyCount, beta: softmax.beta}
	scoreIndex := slices.Index(step.inputs, scoreOperand)
	var maskIndex int
	switch step.function.kind {
	case additionRows:
		maskIndex = 1 - scoreIndex
		m.readValue = func(elements []byte) float32 { return schema.View[float32](elements)[0] }
	case selectionRows:
		// Operand 1 is selected where the condition, operand 0, is true.
		replacement := schema.View[float32](n.Inputs[step.inputs[3-scoreIndex]].Data)
		if len(replacement) != 1 || !(replacement[0] <= maxModerateMask) {
			return nil
		}
		m.readValue = func(conditions []byte) float32 {
			if (conditions[0] != 0) == (scoreIndex == 1) {
				return 0
			}
			return replacement[0]
		}
	default:
		return nil
	}
	rows := step.operands[maskIndex]
	if !rows.hasContiguousRows() {
		return nil
	}
	m.input, m.elementBytes = step.inputs[maskIndex], rows.elementBytes
	m.distinctRows, m.rowIndices = rows.starts.RemoveBroadcasts()
	m.scoreFactor = k.boundScoreFactor(n, s)
	m.maxReducer = reduce.Select(n.ISA).NewReducer(reduce.Max, schema.Float32, schema.Float32, reduce.Strides{})
	m.minReducer = reduce.Select(n.ISA).NewReducer(reduce.Min, schema.Float32, schema.Float32, reduce.Strides{})
	m.ranges, m.threshold = n.reserveIntScratch(2*m.distinctRows.ElementCount()), n.ReserveScratch(4)
	return m
}

// boundScoreFactor returns attentionMask.scoreFactor, which is known if every step before the mask scales by a constant.
func (k *attentionKernel) boundScoreFactor(n *Node, s *Strided) float64 {
	factor := []float32{float32(k.keys.depth)}
	for _, operand := range s.Inputs[:valueInput] {
		if operand.scale != nil {
			operand.scale(schema.BytesOf(factor))
		}
	}
	for _, step := range k.steps[:len(k.steps)-2] {
		if step.function.kind != productRows || len(n.Inputs[slices.Max(step.inputs)].Data) != 4 {
			return math.Inf(1)
		}
		factor[0] *= schema.View[float32](n.Inputs[slices.Max(step.inputs)].Data)[0]
	}
	return math.Abs(float64(factor[0]))
}

func (m *attentionMask) getRow(mask []byte, distinctRow int) []byte {
	return mask[m.distinctRows.Locate(distinctRow)*m.elementBytes:][:m.keyCount*m.elementBytes]
}

// findThreshold returns a mask that gives a key the probability zero if another key's mask is at least half of it.
func (m *attentionMask) findThreshold(f *Frame) float32 {
	// The ends of a few rows are sampled, since a miss only costs time.
	const sampleCount = 8
	hasModerateMask, rowCount := false, m.distinctRows.ElementCount()
	for row := 0; row < rowCount && !hasModerateMask; row += intmath.DivideRoundUp(rowCount, sampleCount) {
		elements := m.getRow(f.In[m.input], row)
		edge := min(m.readValue(elements), m.readValue(elements[len(elements)-m.elementBytes:]))
		hasModerateMask = edge > strictMaskThreshold && edge <= maxModerateMask
	}
	if !hasModerateMask {
		return strictMaskThreshold
	}
	maxScore, result := m.scoreFactor, f.Scratch(m.threshold)
	for _, values := range f.In[:valueInput] {
		m.maxReducer.ReduceRows(result, values, 1, len(values)/4)
		maximum := schema.View[float32](result)[0]
		m.minReducer.ReduceRows(result, values, 1, len(values)/4)
		maxScore *= float64(max(maximum, -schema.View[float32](result)[0]))
	}
	// Two scores differ by at most 2*maxScore, and the exponential of -104 is zero. Both terms have a margin for rounding.
	if threshold := -2 * (2.5*maxScore + 128/float64(m.beta)); threshold > strictMaskThreshold {
		return float32(threshold)
	}
	return strictMaskThreshold
}

// newScanEval returns the Eval that fills m.ranges.
func (m *attentionMask) newScanEval() Eval {
	scan := Parallel(m.distinctRows.ElementCount(), 50+float64(m.keyCount)/8, func(f *Frame, _, begin, end int) {
		ranges, threshold := m.ranges.get(f), schema.View[float32](f.Scratch(m.threshold))[0]
		for index := begin; index < end; index++ {
			row := m.getRow(f.In[m.input], index)
			keys := m.trimKeys(row, indexRange{0, m.keyCount}, strictMaskThreshold)
			if threshold != strictMaskThreshold {
				keys = m.trimKeys(row, keys, threshold)
			}
			ranges[2*index], ranges[2*index+1] = keys.begin, keys.end
		}
	})
	return func(f *Frame) error {
		schema.View[float32](f.Scratch(m.threshold))[0] = m.findThreshold(f)
		return scan(f)
	}
}

// trimKeys returns keys without the blocks at either end in which row repeats one mask of at most threshold.
func (m *attentionMask) trimKeys(row []byte, keys indexRange, threshold float32) indexRange {
	size, trimmed := m.elementBytes, keys
	isAllMasked := func(begin, end int) bool {
		elements := row[begin*size : end*size]
		return m.readValue(elements) <= threshold && bytes.Equal(elements[size:], elements[:len(elements)-size])
	}
	for _, blockSize := range [...]int{16 * keyBlockSize, 4 * keyBlockSize, keyBlockSize} {
		for trimmed.count() > blockSize && isAllMasked((trimmed.end-1)/blockSize*blockSize, trimmed.end) {
			trimmed.end = (trimmed.end - 1) / blockSize * blockSize
		}
		for trimmed.count() > blockSize && isAllMasked(trimmed.begin, trimmed.begin+blockSize) {
			trimmed.begin += blockSize
		}
	}
	for key := trimmed.begin; key < trimmed.end; key++ {
		if m.readValue(row[key*size:]) >= threshold/2 {
			return trimmed
		}
	}
	return keys // without a visible key, the masked ones share the probability
}

// findVisibleKeys returns a range outside which every key is masked, for rowCount rows of the scores.
func (m *attentionMask) findVisibleKeys(f *Frame, firstRow, rowCount int) indexRange {
	ranges, keys := m.ranges.get(f), indexRange{m.keyCount, 0}
	lastIndex := m.rowIndices.Locate(firstRow + rowCount - 1)
	for index := m.rowIndices.Locate(firstRow); index <= lastIndex; index++ {
		keys = keys.findHull(indexRange{ranges[2*index], ranges[2*index+1]})
	}
	return keys
}
