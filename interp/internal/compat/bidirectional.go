package compat

import "github.com/tflrun/tflrun/schema"

// The inputs of BIDIRECTIONAL_SEQUENCE_RNN that hold the auxiliary input and its forward weights.
const (
	rnnAuxiliaryInput   = 9
	rnnAuxiliaryWeights = 10
)

const lstmAuxiliaryInput = 39

func misreadsAuxiliaryLSTMInput(n node) bool {
	return n.hasInput(lstmAuxiliaryInput) && getDimension(n.input(lstmAuxiliaryInput), 2) != getDimension(n.input(0), 2)
}

func overrunsMergedLSTMState(n node) bool {
	options := getOptions[schema.BidirectionalSequenceLSTMOptions](n)
	return options.MergeOutputs && !options.TimeMajor && getDimension(n.input(0), 0) > 1
}

func isTimeMajorRNN(n node) bool {
	return getOptions[schema.BidirectionalSequenceRNNOptions](n).TimeMajor
}

func repeatsHybridRNNSequence(n node) bool {
	return isHybrid(n) && isTimeMajorRNN(n) && getDimension(n.input(0), 0) > 1
}

func ignoresBackwardRNNInput(n node) bool {
	return !isTimeMajorRNN(n) && n.hasInput(rnnAuxiliaryInput) && !n.hasInput(rnnAuxiliaryWeights)
}

func misreadsAuxiliaryRNNInput(n node) bool {
	return n.hasInput(rnnAuxiliaryWeights) && (isTimeMajorRNN(n) || isHybrid(n)) &&
		getDimension(n.input(rnnAuxiliaryInput), 2) != getDimension(n.input(0), 2)
}
