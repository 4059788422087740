package schema

import "strconv"

// Padding is the padding scheme of a convolution or pooling window.
type Padding uint8

// The kinds of padding.
const (
	PaddingSame Padding = iota
	PaddingValid
)

// String returns the name in the file format.
func (p Padding) String() string { return formatEnum(p, "SAME", "VALID") }

// Activation is a function fused into an operator's output.
type Activation uint8

// The fused activations.
const (
	ActivationNone Activation = iota
	ActivationRelu
	ActivationReluN1To1
	ActivationRelu6
	ActivationTanh
	ActivationSignBit
)

// String returns the name in the file format.
func (a Activation) String() string {
	return formatEnum(a, "NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
}

// WeightsFormat is the layout of FULLY_CONNECTED's weights.
type WeightsFormat uint8

// The layouts of weights.
const (
	WeightsDefault WeightsFormat = iota
	WeightsShuffled4x16Int8
)

// String returns the name in the file format.
func (w WeightsFormat) String() string { return formatEnum(w, "DEFAULT", "SHUFFLED4x16INT8") }

// LSTMKernel selects the operands and arithmetic of LSTM.
type LSTMKernel uint8

// The kinds of LSTM.
const (
	LSTMFull LSTMKernel = iota
	LSTMBasic
)

// String returns the name in the file format.
func (k LSTMKernel) String() string { return formatEnum(k, "FULL", "BASIC") }

// MirrorPadMode selects whether MIRROR_PAD repeats the edge element.
type MirrorPadMode uint8

// The modes of MIRROR_PAD. Only the symmetric one repeats the edge.
const (
	MirrorPadReflect MirrorPadMode = iota
	MirrorPadSymmetric
)

// String returns the name in the file format.
func (m MirrorPadMode) String() string { return formatEnum(m, "REFLECT", "SYMMETRIC") }

func formatEnum[E ~uint8](value E, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return strconv.Itoa(int(value))
}
