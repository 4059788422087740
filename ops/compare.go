package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

const orderedTypes = floatsUpTo32Bits | Quantized | Int32 | Int64

// The six comparisons give a bool for each pair of values.
var (
	Equal = &Operator{
		Code: schema.OpEqual, Inputs: 2, Outputs: 1, Types: orderedTypes | Bool | String,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareComparison,
	}
	NotEqual = &Operator{
		Code: schema.OpNotEqual, Inputs: 2, Outputs: 1, Types: orderedTypes | Bool | String,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareComparison,
	}
	Greater      = &Operator{Code: schema.OpGreater, Inputs: 2, Outputs: 1, Types: orderedTypes, Prepare: prepareComparison}
	GreaterEqual = &Operator{Code: schema.OpGreaterEqual, Inputs: 2, Outputs: 1, Types: orderedTypes, Prepare: prepareComparison}
	Less         = &Operator{Code: schema.OpLess, Inputs: 2, Outputs: 1, Types: orderedTypes, Prepare: prepareComparison}
	LessEqual    = &Operator{Code: schema.OpLessEqual, Inputs: 2, Outputs: 1, Types: orderedTypes, Prepare: prepareComparison}
)

var comparisonRelations = [...]pal.Relation{
	schema.OpEqual: pal.Equal, schema.OpNotEqual: pal.NotEqual, schema.OpGreater: pal.Greater,
	schema.OpGreaterEqual: pal.GreaterEqual, schema.OpLess: pal.Less, schema.OpLessEqual: pal.LessEqual,
}

func prepareComparison(n *Node) (Eval, error) {
	a, b, relation := n.Inputs[0], n.Inputs[1], comparisonRelations[n.Op.Code]
	if err := checkSameType(a, b); err != nil {
		return nil, err
	}
	if err := n.Outputs[0].WantType(Bool); err != nil {
		return nil, err
	}
	if a.Type == schema.String {
		return prepareStringEquality(n)
	}
	if !a.isQuantized() && !b.isQuantized() || !n.getElementwiseRules().RescalesComparison(relation, a.Type) {
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewComparison(relation, a.Type))
	}
	c, err := getQuantizationParams(a, b)
	if err != nil {
		return nil, err
	}
	if a.Type == schema.Int16 && c[0] == c[1] && !n.Numerics.Elementwise.CoarseInt16Comparisons { // the common scale is lossless
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewComparison(relation, a.Type))
	}
	left, right := n.Numerics.Elementwise.NewComparisonRescales(c[0], c[1])
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewQuantizedComparison(relation, left, right, a.Type))
}
