package passes

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func hasCode(code schema.OpCode) func(*graph.Node) bool {
	return func(n *graph.Node) bool { return n.Op.Code == code }
}

// mergeAttentionNodes replaces softmax(query * transpose(key) [* scale] [+ mask]) * value by one node, for matrices.
var mergeAttentionNodes = rule{
	pattern: &operation{accepts: hasCode(schema.OpBatchMatMul), inputs: []pattern{
		&operation{accepts: hasCode(schema.OpSoftmax), inputs: []pattern{
			optional(&operation{accepts: hasCode(schema.OpAdd), isCommutative: true, inputs: []pattern{
				optional(&operation{accepts: hasCode(schema.OpMul), isCommutative: true, inputs: []pattern{
					&operation{name: "scores", accepts: hasCode(schema.OpBatchMatMul), inputs: []pattern{capture("query"), capture("key")}},
					capture("scale"),
				}}),
				capture("mask"),
			}}),
		}},
		capture("value"),
	}},
	condition: func(m *match) bool {
		scale := m.getValue("scale")
		isKeyTransposed := ops.Options[schema.BatchMatMulOptions](&m.getNode("scores").Prepared).AdjY
		return isKeyTransposed && (scale == nil || scale.Elements() == 1)
	},
	replace: func(m *match) []*graph.Node {
		inputs := []*graph.Value{m.getValue("query"), m.getValue("key"), m.getValue("value"), m.getValue("scale"), m.getValue("mask")}
		attention := m.graph.PrepareReplacement(m.root, &ops.Operator{Prepare: prepareAttention}, inputs, ops.Fusion{})
		if attention != nil {
			attention.Op = &schema.Operator{Code: schema.OpCustom, CustomName: "ATTENTION"}
		}
		return m.withRootOutput(attention)
	},
}

const sequenceLength, headSize = 5, 3

// prepareAttention is a scalar float64 kernel for the inputs that mergeAttentionNodes lists.
func prepareAttention(n *ops.Node) (ops.Eval, error) {
	return func(f *ops.Frame) error {
		query, key, value := ops.In[float32](f, 0), ops.In[float32](f, 1), ops.In[float32](f, 2)
		for row := range sequenceLength {
			var weightSum float64
			var accumulators [headSize]float64
			for column := range sequenceLength {
				var score float64
				for k := range headSize {
					score += float64(query[row*headSize+k]) * float64(key[column*headSize+k])
				}
				if f.In[3] != nil {
					score *= float64(ops.In[float32](f, 3)[0])
				}
				if f.In[4] != nil {
					score += float64(ops.In[float32](f, 4)[row*sequenceLength+column])
				}
				weightSum += math.Exp(score)
				for k := range headSize {
					accumulators[k] += math.Exp(score) * float64(value[column*headSize+k])
				}
			}
			for k, accumulator := range accumulators {
				ops.Out[float32](f, 0)[row*headSize+k] = float32(accumulator / weightSum)
			}
		}
		return nil
	}, n.SetShape(0, schema.Shape{sequenceLength, headSize})
}

type attentionVariant struct {
	// scaleLength is the number of elements of the scale, or 0 for no MUL.
	scaleLength                    int
	hasMask, swapsOperands         bool
	isSelfAttention, exposesScores bool
}

func buildAttention(variant attentionVariant) *schema.Model {
	b := newModelBuilder(schema.Float32)
	query := b.addInput(sequenceLength, headSize)
	key, value := query, query
	if !variant.isSelfAttention {
		key = b.addInput(sequenceLength, headSize)
		value = b.addInput(sequenceLength, headSize)
	}
	addCommutative := func(code schema.OpCode, inputs ...int) int {
		if variant.swapsOperands {
			slices.Reverse(inputs)
		}
		return b.addOperator(code, inputs...)
	}
	scores := b.AddOperator(schema.OpBatchMatMul, &schema.BatchMatMulOptions{AdjY: true}, b.newTensor(), query, key)
	logits := scores
	if variant.scaleLength > 0 {
		logits = addCommutative(schema.OpMul, logits, b.addRandomConstant(variant.scaleLength))
	}
	if variant.hasMask {
		logits = addCommutative(schema.OpAdd, logits, b.addInput(sequenceLength, sequenceLength))
	}
	probabilities := b.AddOperator(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 1}, b.newTensor(), logits)
	b.addOperator(schema.OpBatchMatMul, probabilities, value)
	if variant.exposesScores {
		b.Outputs = []int{b.Outputs[0], scores}
	}
	return b.Model()
}

func TestAttentionPattern(t *testing.T) {
	for name, test := range map[string]struct {
		variant  attentionVariant
		expected string
	}{
		"no optional nodes":       {attentionVariant{}, "ATTENTION"},
		"scale":                   {attentionVariant{scaleLength: 1}, "ATTENTION"},
		"mask":                    {attentionVariant{hasMask: true}, "ATTENTION"},
		"scale and mask":          {attentionVariant{scaleLength: 1, hasMask: true}, "ATTENTION"},
		"swapped operands":        {attentionVariant{scaleLength: 1, hasMask: true, swapsOperands: true}, "ATTENTION"},
		"shared input":            {attentionVariant{scaleLength: 1, isSelfAttention: true}, "ATTENTION"},
		"condition does not hold": {attentionVariant{scaleLength: sequenceLength}, "BATCH_MATMUL MUL SOFTMAX BATCH_MATMUL"},
		"second consumer":         {attentionVariant{exposesScores: true}, "BATCH_MATMUL SOFTMAX BATCH_MATMUL"},
	} {
		t.Run(name, func(t *testing.T) {
			model := buildAttention(test.variant)
			fused := compileAndRun(t, model, simd.Best(), func(g *graph.Graph) { runPasses(g, []pass{{&mergeAttentionNodes}}) })
			fused.checkSchedule(t, test.expected)
			expected := schema.View[float32](compileAndRun(t, model, simd.Best(), skipOptimization).outputs[0])
			for i, actual := range schema.View[float32](fused.outputs[0]) {
				// The test's kernel computes in float64, and the unfused operators in float32.
				if !(math.Abs(float64(actual-expected[i])) < 1e-5) {
					t.Errorf("element %d is %g, expected %g", i, actual, expected[i])
				}
			}
		})
	}
}

// An intermediate value may have several consumers if all of them are part of the match.
func TestDiamondPattern(t *testing.T) {
	source := &operation{accepts: hasCode(schema.OpAbs)}
	diamond := &operation{accepts: hasCode(schema.OpSub), inputs: []pattern{
		&operation{accepts: hasCode(schema.OpExp), inputs: []pattern{source}},
		&operation{accepts: hasCode(schema.OpTanh), inputs: []pattern{source}},
	}}
	for name, test := range map[string]struct {
		hasTwoSources, exposesSource bool
		expectedMatchCount           int
	}{
		"one source":       {expectedMatchCount: 1},
		"two sources":      {hasTwoSources: true},
		"outside consumer": {exposesSource: true},
	} {
		b := newModelBuilder(schema.Float32)
		x := b.addInput(8)
		left := b.addOperator(schema.OpAbs, x)
		right := left
		if test.hasTwoSources {
			right = b.addOperator(schema.OpAbs, x)
		}
		difference := b.addOperator(schema.OpSub, b.addOperator(schema.OpExp, left), b.addOperator(schema.OpTanh, right))
		if test.exposesSource {
			b.Outputs = []int{difference, left}
		}
		matchCount := 0
		countMatches := &rule{pattern: diamond, replace: func(*match) []*graph.Node {
			matchCount++
			return nil
		}}
		compileAndRun(t, b.Model(), simd.Best(), func(g *graph.Graph) { runPasses(g, []pass{{countMatches}}) })
		if matchCount != test.expectedMatchCount {
			t.Errorf("%s: %d matches, expected %d", name, matchCount, test.expectedMatchCount)
		}
	}
}
