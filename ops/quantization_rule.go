package ops

// QuantizationRule says how an operator's tensors are quantized. The quantizer applies it, and the inspector checks
// models against it. The zero value means that the operator has no quantized form.
type QuantizationRule struct {
	Scales ScaleRule
	// Operands lists the inputs that carry real values, weights and bias aside; nil means all of them. The others
	// (indices, axes, shapes, paddings, conditions) are never quantized.
	Operands []int
	// Weights is nil for an operator without any.
	Weights *WeightRule
	// Only8Bits keeps the quantizer from the int16 form, which LiteRT lacks, gets wrong, or computes to far fewer bits.
	Only8Bits bool
}

// ScaleRule relates the scales of an operator's inputs and outputs.
type ScaleRule uint8

const (
	// NotQuantized marks an operator that stays in float.
	NotQuantized ScaleRule = iota
	// FreeScales lets every tensor have its own scale.
	FreeScales
	// OutputTakesInputScale gives the outputs the scale and zero point of the first operand.
	OutputTakesInputScale
	// WideOutputTakesInputScale is FreeScales for 8-bit tensors and OutputTakesInputScale for wider ones.
	WideOutputTakesInputScale
	// InputsTakeOutputScale gives the operands the scale and zero point of the output.
	InputsTakeOutputScale
	// OutputZeroToOne fixes the output's range at [0, 1).
	OutputZeroToOne
	// OutputMinusOneToOne fixes the output's range at [-1, 1).
	OutputMinusOneToOne
)

// WeightRule locates an operator's weights and bias.
type WeightRule struct {
	// Input and Bias are input positions; Bias is schema.Absent if the operator has none.
	Input, Bias int
	// ChannelAxis is the weights' axis of output channels. For BATCH_MATMUL it is -1: the last, or with adj_y the one before.
	ChannelAxis int
}
