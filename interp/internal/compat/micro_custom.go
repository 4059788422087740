package compat

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// getQueueBytes returns the size of a circular buffer of the signal library, which stores each int16 twice.
func getQueueBytes(capacity int64) int64 {
	const headerBytes = 48
	return headerBytes + 4*capacity
}

// countRows returns the product of the dimensions of input 0 before the last innerRank.
func countRows(n node, innerRank int) int {
	shape := n.input(0).Shape
	return shape[:max(len(shape)-innerRank, 0)].Elements()
}

// reserveRowBuffers adds pointerArrayCount arrays with a pointer for each row, and a buffer of rowBytes for each row.
func reserveRowBuffers(r *bufferRequests, rowCount, pointerArrayCount int, rowBytes int64) {
	for range pointerArrayCount {
		r.addPersistent(pointerBytes * int64(rowCount))
	}
	r.addPersistent(int64(rowCount) * alignUp(rowBytes, bufferAlignment))
}

func reserveDelay(n node, r *bufferRequests) {
	frameSize := getDimension(n.input(0), len(n.input(0).Shape)-1)
	reserveRowBuffers(r, countRows(n, 1), 2, getQueueBytes(int64(frameSize)+int64(getIntAttribute(n, "delay_length"))))
}

func reserveFramer(n node, r *bufferRequests) {
	capacity := alignUp(int64(getIntAttribute(n, "frame_size")), int64(max(getIntAttribute(n, "frame_step"), 1)))
	reserveRowBuffers(r, countRows(n, 1), 2, getQueueBytes(capacity))
}

func reserveStacker(n node, r *bufferRequests) {
	r.addPersistent(getQueueBytes(countElements(n.output())))
}

func reserveOverlapAdd(n node, r *bufferRequests) {
	input := n.input(0)
	reserveRowBuffers(r, countRows(n, 2), 1, int64(getDimension(input, len(input.Shape)-1))*getElementBytes(input.Type))
}

// reserveInverseRFFT adds the state of KISS FFT, which has 1.25 complex twiddle factors and temporaries for each sample.
func reserveInverseRFFT(n node, r *bufferRequests) {
	const headerBytes, floatHeaderBytes = 288, 16
	sampleType := n.input(0).Type
	stateBytes := headerBytes + 5*int64(getIntAttribute(n, "fft_length"))*getElementBytes(sampleType)/2
	if sampleType == schema.Float32 {
		stateBytes += floatHeaderBytes
	}
	r.addPersistent(stateBytes)
}

// reserveRFFT also adds a zero-padded copy of the input.
func reserveRFFT(n node, r *bufferRequests) {
	reserveInverseRFFT(n, r)
	r.addScratch(int64(getIntAttribute(n, "fft_length")) * getElementBytes(n.input(0).Type))
}

// reserveDecode adds the largest of the decoders' states for each output, with the zero points that pruning copies.
func reserveDecode(n node, r *bufferRequests) {
	const decoderBytes = 80
	r.addPersistent(pointerBytes * int64(len(n.Outputs)))
	for position := range n.Outputs {
		r.addPersistent(decoderBytes)
		if output := n.getOperand(n.Outputs, position); isPerChannel(output) && hasZeroPoint(output) {
			r.addPersistent(int64(len(output.Quantization.Scales)))
		}
	}
}

// checkDecodeAxes rejects the outputs whose channels the decoders cannot find.
func checkDecodeAxes(n node) string {
	for position := range n.Outputs {
		output := n.getOperand(n.Outputs, position)
		if hasInnerChannelAxis(output) {
			return fmt.Sprintf("cannot decode output %d, which is quantized along axis %d", position, output.Quantization.Axis)
		}
	}
	return ""
}

func hasInnerChannelAxis(t *schema.Tensor) bool {
	return isPerChannel(t) && t.Quantization.Axis != 0 && t.Quantization.Axis != len(t.Shape)-1
}

// decompressingOperators lists the kernels that decode the constants in the compression metadata.
const decompressingOperators = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED CONCATENATION ASSIGN_VARIABLE"

func checkCompressedInputs(n node) string {
	for position := range n.Inputs {
		switch input := n.input(position); {
		case !input.WasCompressed:
		case n.profile.RejectsCompressionMetadata:
			return fmt.Sprintf("no longer reads %s; compress the model again to get TFLM_DECODE", schema.CompressionMetadataName)
		case !containsWord(decompressingOperators, n.Name()) || hasInnerChannelAxis(input):
			return fmt.Sprintf("does not decode the compressed input %d", position)
		}
	}
	return ""
}

// reserveDecompression adds the scratch buffer into which a kernel decodes each compressed input.
func reserveDecompression(n node, r *bufferRequests) {
	for position := range n.Inputs {
		if input := n.input(position); input.WasCompressed {
			r.addScratch(int64(len(input.Data)))
		}
	}
}

// computeCompressionTableBytes returns the size of the structs that describe the compressed tensors of graph.
func computeCompressionTableBytes(graph *schema.Subgraph) (bytes int64) {
	const descriptorBytes = 32
	if !slices.ContainsFunc(graph.Tensors, func(t *schema.Tensor) bool { return t.WasCompressed }) {
		return 0
	}
	for _, t := range graph.Tensors {
		bytes += pointerBytes
		if t.WasCompressed {
			bytes += descriptorBytes
		}
	}
	return bytes
}
