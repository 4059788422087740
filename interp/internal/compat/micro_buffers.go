package compat

import "github.com/tflrun/tflrun/schema"

// bufferRequests holds the sizes, in bytes, of the buffers that a kernel requests, in the order of its requests.
type bufferRequests struct {
	persistent []int64
	scratch    []int64
}

func (r *bufferRequests) addPersistent(sizes ...int64) { r.persistent = append(r.persistent, sizes...) }
func (r *bufferRequests) addScratch(sizes ...int64)    { r.scratch = append(r.scratch, sizes...) }

// getElementBytes returns the bytes that the allocator counts for one element, or 0 for a type that it rejects.
func getElementBytes(elementType schema.Type) int64 {
	switch elementType {
	case schema.Int4:
		return 1
	case schema.String:
		return 0
	}
	return int64(elementType.Size())
}

func countElements(t *schema.Tensor) int64 { return int64(t.Shape.Elements()) }
func getRank(t *schema.Tensor) int64       { return int64(len(t.Shape)) }

// getIntArrayBytes returns the size of a TfLiteIntArray, which stores its length before its elements.
func getIntArrayBytes(length int) int64 { return int32Bytes * (1 + int64(length)) }

func reserveInt8State(stateBytes int64) func(node, *bufferRequests) {
	return func(n node, r *bufferRequests) {
		if n.input(0).Type == schema.Int8 {
			r.addPersistent(stateBytes)
		}
	}
}

func reserveAddN(n node, r *bufferRequests) {
	reserveInt8State(40)(n, r)
	r.addScratch(pointerBytes * int64(len(n.Inputs)))
}

// reserveMultipliers adds the arrays of per-channel multipliers and shifts.
func reserveMultipliers(channelCount int, r *bufferRequests) {
	r.addPersistent(int32Bytes*int64(channelCount), int32Bytes*int64(channelCount))
}

// reserveUnpackedWeights adds the scratch buffer into which int4 weights are unpacked.
func reserveUnpackedWeights(weights *schema.Tensor, r *bufferRequests) {
	if weights.Type == schema.Int4 {
		r.addScratch(countElements(weights))
	}
}

func reserveConvolution(n node, r *bufferRequests) {
	output := n.output()
	weights := n.input(1)
	channelAxis := 0
	if n.Code == schema.OpDepthwiseConv2D {
		channelAxis = len(weights.Shape) - 1
	}
	reserveMultipliers(getDimension(weights, channelAxis), r)
	reserveUnpackedWeights(weights, r)
	if n.Code != schema.OpTransposeConv || output.Type == schema.Float32 {
		return
	}
	// An accumulator has 32 bits for an int8 output and 64 for an int16 output. An int16 bias is widened to 64 bits.
	r.addScratch(4 * getElementBytes(output.Type) * countElements(output))
	if bias := n.input(3); bias.Type == schema.Int16 {
		r.addScratch(int64Bytes * countElements(bias))
	}
}

func reserveFullyConnected(n node, r *bufferRequests) {
	weights := n.input(1)
	reserveUnpackedWeights(weights, r)
	if weights.Type != schema.Float32 && isPerChannel(weights) {
		reserveMultipliers(len(weights.Quantization.Scales), r)
	}
}

// reserveBatchMatMul adds a persistent transposed copy of each operand that is not in the kernel's layout.
func reserveBatchMatMul(n node, r *bufferRequests) {
	const quantizationStateBytes = 28
	if n.input(0).Type != schema.Float32 {
		r.addPersistent(quantizationStateBytes)
	}
	options := getOptions[schema.BatchMatMulOptions](n)
	for position, isTransposed := range []bool{options.AdjX, !options.AdjY} {
		if t := n.input(position); isTransposed {
			r.addPersistent(evalTensorBytes, getIntArrayBytes(len(t.Shape)), countElements(t)*getElementBytes(t.Type))
		}
	}
}

// reserveReduction adds the accumulators, the index of the current element and the normalized axes.
func reserveReduction(n node, r *bufferRequests) {
	input := n.input(0)
	if (n.Code == schema.OpMean || n.Code == schema.OpSum) && input.Type != schema.Float32 {
		r.addScratch(int32Bytes * countElements(n.output()))
	}
	r.addScratch(int32Bytes*getRank(input), int32Bytes*countElements(n.input(1)))
}

func reserveMirrorPad(n node, r *bufferRequests) {
	strideBytes := int32Bytes * getRank(n.input(0))
	r.addScratch(strideBytes, strideBytes)
}

// reserveSoftmax adds the two lookup tables of the int16 kernel, each with 513 entries.
func reserveSoftmax(n node, r *bufferRequests) {
	if n.input(0).Type == schema.Int16 {
		r.addPersistent(513*2, 513*2)
	}
}

func reserveSVDF(n node, r *bufferRequests) {
	batchSize := int64(getDimension(n.input(0), 0))
	filterCount := int64(getDimension(n.input(1), 0))
	r.addScratch(int32Bytes * batchSize * filterCount)
	if n.input(0).Type == schema.Int8 {
		r.addScratch(int32Bytes * countElements(n.output()))
	}
}

// reserveLSTM adds four buffers of the cell state's size.
func reserveLSTM(n node, r *bufferRequests) {
	cellState := n.input(lstmCellState)
	stateBytes := countElements(cellState) * getElementBytes(cellState.Type)
	r.addScratch(stateBytes, stateBytes, stateBytes, stateBytes)
}

func reserveDetection(n node, r *bufferRequests) {
	boxCount := int64(getDimension(n.input(0), 1))
	maxDetections := int64(getIntAttribute(n, "max_detections"))
	classCount := int64(getIntAttribute(n, "num_classes"))
	// One byte for each box marks it as active. Each other buffer has a number of 32-bit values for each box.
	r.addScratch(boxCount)
	for _, valuesPerBox := range []int64{
		4, int64(getDimension(n.input(1), 2)), 1, 1, maxDetections, maxDetections, 1, maxDetections,
		max(classCount, maxDetections), min(boxCount, maxDetections),
	} {
		r.addScratch(int32Bytes * boxCount * valuesPerBox)
	}
}

func reserveFilterBank(n node, r *bufferRequests) {
	r.addPersistent(int64Bytes * (int64(getIntAttribute(n, "num_channels")) + 1))
}

func reserveNoiseEstimate(n node, r *bufferRequests) {
	r.addPersistent(int32Bytes * int64(getIntAttribute(n, "num_channels")))
}
