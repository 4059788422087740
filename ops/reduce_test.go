package ops

import (
	"encoding/binary"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func withShape(t schema.Tensor, shape ...int) schema.Tensor {
	t.Shape = shape
	return t
}

func newFilledTensor[T schema.Element](typ schema.Type, value T, shape ...int) schema.Tensor {
	count := schema.Shape(shape).Elements()
	return withShape(newVector(typ, slices.Repeat([]T{value}, count+1)[:count]...), shape...)
}

func newOnesTensor(shape ...int) schema.Tensor {
	return newFilledTensor[float32](schema.Float32, 1, shape...)
}

func newQuantizationTemplate(scale float32, zeroPoint int64) schema.Tensor {
	return withScale(schema.Tensor{}, scale, zeroPoint)
}

// newDetectionCall returns a call of TFLite_Detection_PostProcess with valid options, except that option is set to value.
func newDetectionCall(option string, value float32, inputs ...schema.Tensor) *kernelCall {
	options := map[string]float32{
		"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2, "nms_iou_threshold": 0.5,
		"y_scale": 1, "x_scale": 1, "h_scale": 1, "w_scale": 1,
	}
	options[option] = value
	op := *DetectionPostProcess
	op.Prepare = func(n *Node) (Eval, error) {
		n.Op.CustomOptions = encodeFlexBuffersMap(options)
		return prepareDetection(n)
	}
	return newKernelCall(&op, nil, inputs...).withOutputTypes(schema.Float32, schema.Float32, schema.Float32, schema.Float32)
}

// encodeFlexBuffersMap encodes values as a FlexBuffers map with 32-bit offsets.
func encodeFlexBuffersMap(values map[string]float32) []byte {
	const float32Type, map32Type = 3<<2 | 2, 9<<2 | 2
	var data []byte
	appendUint32 := func(v int) { data = binary.LittleEndian.AppendUint32(data, uint32(v)) }
	names := slices.Sorted(maps.Keys(values))
	var keyOffsets []int
	for _, name := range names {
		keyOffsets = append(keyOffsets, len(data))
		data = append(append(data, name...), 0)
	}
	appendUint32(len(names))
	keysOffset := len(data)
	for _, start := range keyOffsets {
		appendUint32(len(data) - start)
	}
	appendUint32(len(data) - keysOffset)
	appendUint32(4)
	appendUint32(len(names))
	root := len(data)
	for _, name := range names {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(values[name]))
	}
	data = append(data, slices.Repeat([]byte{float32Type}, len(names))...)
	appendUint32(len(data) - root)
	return append(data, map32Type, 4)
}

func TestReductionsRejectInvalidOperands(t *testing.T) {
	matrix := newOnesTensor(2, 3)
	featureMap := newOnesTensor(1, 3, 4, 2)
	scalar := newOnesTensor()
	logits := withScale(newSequenceTensor(2, 3), 0.1, 0)
	minusOne := newVector[float32](schema.Float32, -1)
	newPoolOptions := func(filter, stride int, padding schema.Padding) *schema.Pool2DOptions {
		return &schema.Pool2DOptions{Padding: padding, FilterH: filter, FilterW: filter, StrideH: stride, StrideW: stride}
	}
	newNMSCall := func(op *Operator, inputs ...schema.Tensor) *kernelCall {
		if op == NonMaxSuppressionV4 {
			return newKernelCall(op, nil, inputs...).withOutputTypes(schema.Int32, schema.Int32)
		}
		return newKernelCall(op, nil, inputs...).withOutputTypes(schema.Int32, schema.Float32, schema.Int32)
	}
	boxes := newOnesTensor(1, 3, 4)
	scores := newOnesTensor(1, 3, 2)
	anchors := newOnesTensor(3, 4)
	for _, c := range []struct {
		call          *kernelCall
		expectedError string
	}{
		{newKernelCall(MaxPool2D, newPoolOptions(2, 1, schema.PaddingSame), matrix), "needs 4 dimensions"},
		{newKernelCall(MaxPool2D, newPoolOptions(2, 0, schema.PaddingSame), featureMap), "stride 0"},
		{newKernelCall(AveragePool2D, newPoolOptions(9, 1, schema.PaddingValid), featureMap), "does not fit"},
		{newKernelCall(L2Pool2D, newPoolOptions(2, 1, schema.PaddingSame), featureMap).withOutputTypes(schema.Int8), "is int8"},
		{newKernelCall(Mean, nil, matrix, newConstantInts(2)), "axis 2 is out of range"},
		{newKernelCall(Mean, nil, newSequenceTensor(2), newConstantInts(0)), "no quantization parameters"},
		{newKernelCall(Sum, nil, matrix, scalar), "type float32 is not supported"},
		{newKernelCall(ReduceMax, nil, logits, newConstantInts(0)).withOutputQuantization(newQuantizationTemplate(0.2, 0)), "same scale"},
		{newKernelCall(Softmax, nil, scalar), "is a scalar"},
		{newKernelCall(Softmax, nil, logits).withOutputQuantization(logits), "expected 0.00390625 and -128"},
		{newKernelCall(Softmax, &schema.SoftmaxOptions{Beta: -1}, logits).withOutputQuantization(newQuantizationTemplate(0x1p-8, -128)), "beta is -1"},
		{newKernelCall(LogSoftmax, nil, logits).withOutputQuantization(logits), "expected 0.0625 and 127"},
		{newKernelCall(L2Normalization, nil, logits).withOutputQuantization(logits), "expected 0.0078125 and 0"},
		{newKernelCall(L2Normalization, &schema.L2NormOptions{Activation: schema.ActivationRelu}, matrix), "fused activation"},
		{newKernelCall(LocalResponseNormalization, &schema.LocalResponseNormalizationOptions{Radius: -1}, featureMap), "negative"},
		{newKernelCall(ArgMax, nil, matrix, newConstantInts(0)), "type float32 is not supported"},
		{newKernelCall(ArgMax, nil, newOnesTensor(2, 0), newConstantInts(1)).withOutputTypes(schema.Int32), "is empty"},
		{newKernelCall(TopKV2, nil, matrix, newVector[int32](schema.Int32, 4)).withOutputTypes(schema.Float32, schema.Int32), "k is 4"},
		{newKernelCall(TopKV2, nil, newOnesTensor(40000), newVector[int32](schema.Int32, 1)).withOutputTypes(schema.Float32, schema.Int16), "cannot index"},
		{newKernelCall(Cumsum, nil, matrix, newConstantInts(-3)), "axis -3 is out of range"},
		{newKernelCall(SegmentSum, nil, matrix, newInputInts(0, 2)), "segment id 2 at index 1"},
		{newKernelCall(SegmentSum, nil, matrix, newInputInts(-1, 0)), "segment id -1 at index 0"},
		{newKernelCall(ResizeBilinear, nil, featureMap, newConstantInts(0, 2)), "cannot be resized"},
		{newKernelCall(ResizeBilinear, nil, featureMap, newConstantInts(1, 1<<24)), "too much memory"},
		{newKernelCall(ResizeBilinear, &schema.ResizeBilinearOptions{AlignCorners: true, HalfPixelCenters: true}, featureMap, newConstantInts(2, 2)), "both"},
		{newKernelCall(RFFT2D, nil, matrix, newConstantInts(2, 3)).withOutputTypes(schema.Complex64), "not powers of two"},
		{newKernelCall(RFFT2D, nil, matrix, newConstantInts(1, 1<<24)).withOutputTypes(schema.Complex64), "too much memory"},
		{newKernelCall(Real, nil, newVector[complex64](schema.Complex64, 1)).withOutputTypes(schema.Float64), "type float64 is not supported"},
		{newNMSCall(NonMaxSuppressionV4, matrix, newOnesTensor(2), newConstantInts(1), scalar, scalar), "need [N,4] and [N]"},
		{newNMSCall(NonMaxSuppressionV4, anchors, newOnesTensor(3), newConstantInts(-1), scalar, scalar), "max_output_size is -1"},
		{newNMSCall(NonMaxSuppressionV5, anchors, newOnesTensor(3), newConstantInts(1), scalar, scalar, minusOne), "soft_nms_sigma is -1"},
		{newDetectionCall("num_classes", 3, boxes, scores, anchors), "with 3 classes"},
		{newDetectionCall("num_classes", 2, boxes, scores, newOnesTensor(2, 4)), "do not describe one image"},
		{newDetectionCall("max_detections", -1, boxes, scores, anchors), "max_detections is -1"},
		{newDetectionCall("nms_iou_threshold", 0, boxes, scores, anchors), "nms_iou_threshold is 0"},
		{newDetectionCall("h_scale", 0, boxes, scores, anchors), "h_scale is missing or zero"},
		{newDetectionCall("h_scale", 1, boxes, scores, newFilledTensor[float32](schema.Float32, -1, 3, 4)), "negative size"},
	} {
		if _, err := c.call.run(); err == nil || !strings.Contains(err.Error(), c.expectedError) {
			t.Errorf("%s gave the error %v, expected one with %q", c.call.op.Name(), err, c.expectedError)
		}
	}
}

// LiteRT and TFLite Micro abort, overflow or leave outputs uninitialized on these inputs, so the expected values come from
// arithmetic.
func TestReductionsBeyondUpstreamLimits(t *testing.T) {
	newInt8Tensor := func(value int8, shape ...int) schema.Tensor {
		return withScale(newFilledTensor(schema.Int8, value, shape...), 1, 0)
	}
	newInt16Tensor := func(value int16, shape ...int) schema.Tensor {
		return withScale(newFilledTensor(schema.Int16, value, shape...), 1, 0)
	}
	beta := &schema.SoftmaxOptions{Beta: 1}
	global := &schema.Pool2DOptions{Padding: schema.PaddingValid, FilterH: 300, FilterW: 300, StrideH: 1, StrideW: 1}
	for name, c := range map[string]struct {
		call     *kernelCall
		expected int64
	}{
		"512 equal logits":      {newKernelCall(Softmax, beta, newInt8Tensor(7, 512)).withOutputTypes(schema.Int16).withOutputQuantization(newQuantizationTemplate(0x1p-16, -32768)), 128 - 32768},
		"16384 equal logits":    {newKernelCall(Softmax, beta, newInt8Tensor(7, 16384)).withOutputTypes(schema.Int16).withOutputQuantization(newQuantizationTemplate(0x1p-16, -32768)), 4 - 32768},
		"600 equal logits":      {newKernelCall(Softmax, beta, newInt8Tensor(7, 600)).withOutputQuantization(newQuantizationTemplate(0x1p-8, -128)), -128},
		"a beta of zero":        {newKernelCall(Softmax, nil, withScale(newSequenceTensor(4), 1, 0)).withOutputQuantization(newQuantizationTemplate(0x1p-8, -128)), 64 - 128},
		"logarithm of 1/16384":  {newKernelCall(LogSoftmax, nil, newInt8Tensor(7, 16384)).withOutputQuantization(newQuantizationTemplate(0x1p-4, 127)), 127 - 155},
		"a long int8 mean":      {newElementwiseCall(Mean, nil, newInt8Tensor(-128, 128*6, 20), newConstantInts(0)), -128},
		"a wide uint8 pool":     {newElementwiseCall(AveragePool2D, global, withScale(newFilledTensor[uint8](schema.Uint8, 255, 1, 300, 300, 3), 1, 0)), 255},
		"an int16 sum":          {newElementwiseCall(Sum, nil, newInt16Tensor(30000, 3), newConstantInts(0)), math.MaxInt16},
		"a negative int8 sum":   {newElementwiseCall(Sum, nil, newInt8Tensor(-5, 3), newConstantInts(0)), -15},
		"an empty int8 sum":     {newKernelCall(Sum, nil, newInt8Tensor(0, 2, 0), newConstantInts(1)).withOutputQuantization(newQuantizationTemplate(1, 9)), 9},
		"an empty int8 product": {newKernelCall(ReduceProd, nil, newInt8Tensor(0, 2, 0), newConstantInts(1)).withOutputQuantization(newQuantizationTemplate(0.25, 9)), 13},
		"a long L2 norm":        {newKernelCall(L2Normalization, nil, withScale(newInt8Tensor(127, 40000), 1, -128)).withOutputQuantization(newQuantizationTemplate(0x1p-7, 0)), 1},
		"a wide resize":         {newElementwiseCall(ResizeBilinear, nil, newInt8Tensor(9, 1, 1, 3, 1), newConstantInts(1, 2000)), 9},
	} {
		out, err := c.call.run()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for i := range c.call.node.Outputs[0].Elements() {
			actual := selectIntegerLoader(c.call.outputs[0])(out[0], i)
			if actual != c.expected {
				t.Fatalf("%s: output %d is %d, expected %d", name, i, actual, c.expected)
			}
		}
	}
}

// These shapes need several passes, tiles and batches. The recorded test cases are too small for that.
func TestMultiPassReductions(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		var shape schema.Shape
		var axes []int64
		for axis := 0; axis < 5 && shape.Elements() < 300; axis++ {
			shape = append(shape, []int{1, 2, 3, 8, 96, 257, 1100}[r.IntN(7)])
			if r.IntN(2) == 0 {
				axes = append(axes, int64(axis))
			}
		}
		values := make([]int32, shape.Elements())
		sums := map[int]int64{}
		for i := range values {
			values[i] = r.Int32() >> 8
			output, remaining, stride := 0, i, 1
			for axis, size := range slices.Backward(shape) {
				if !slices.Contains(axes, int64(axis)) {
					output += remaining % size * stride
					stride *= size
				}
				remaining /= size
			}
			sums[output] += int64(values[i])
		}
		for op, divisor := range map[*Operator]int{Sum: 1, Mean: len(values) / len(sums)} {
			out, err := newKernelCall(op, nil, withShape(newVector(schema.Int32, values...), shape...), newConstantInts(axes...)).run()
			if err != nil {
				t.Fatal(err)
			}
			for i, actual := range schema.View[int32](out[0]) {
				expected := int32(sums[i] / int64(divisor))
				if actual != expected {
					t.Fatalf("%s of %v over %v: output %d is %d, expected %d", op.Name(), shape, axes, i, actual, expected)
				}
			}
		}
	}
}

func TestArgMinMaxWithManyRows(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, width := range []int{1, 2, 21, 64, 65, 300} {
		values := make([]float32, 1100*width)
		for i := range values {
			values[i] = float32(r.IntN(9))
		}
		for op, findExtremum := range map[*Operator]func([]float32) float32{ArgMax: slices.Max[[]float32], ArgMin: slices.Min[[]float32]} {
			out, err := newElementwiseCall(op, nil, withShape(newVector(schema.Float32, values...), 1100, width), newConstantInts(1)).withOutputTypes(schema.Int64).run()
			if err != nil {
				t.Fatal(err)
			}
			for i, actual := range schema.View[int64](out[0]) {
				row := values[i*width:][:width]
				expected := slices.Index(row, findExtremum(row))
				if int(actual) != expected {
					t.Fatalf("%s of %v is %d, expected %d", op.Name(), row, actual, expected)
				}
			}
		}
	}
}

func TestComplex128Components(t *testing.T) {
	for op, expected := range map[*Operator][]float64{Real: {3, -5}, Imag: {-4, 12}, ComplexAbs: {5, 13}} {
		out, err := newElementwiseCall(op, nil, newVector(schema.Complex128, 3-4i, -5+12i)).withOutputTypes(schema.Float64).run()
		if err != nil || !slices.Equal(schema.View[float64](out[0]), expected) {
			t.Errorf("%s gave %v, %v, expected %v", op.Name(), out, err, expected)
		}
	}
}

func TestReductionsNeverPanic(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	operators := []*Operator{
		AveragePool2D, MaxPool2D, L2Pool2D, Mean, Sum, ReduceProd, ReduceMax, ReduceMin, ReduceAny, ReduceAll, Softmax, LogSoftmax,
		L2Normalization, LocalResponseNormalization, Cumsum, SegmentSum, ArgMax, TopKV2, ResizeBilinear, RFFT2D, ComplexAbs, Imag,
	}
	randomSize := func() int { return []int{0, 1, 1, 1, 2, 2, 2, 3, 4, -1, math.MaxInt32}[r.IntN(11)] }
	randomScale := func() float32 { return []float32{1e-44, 1e-9, 0.1, 1, 1e9, 3e38}[r.IntN(6)] }
	succeeded := map[*Operator]bool{}
	for range 60_000 {
		op, typ := operators[r.IntN(len(operators))], schema.Type(r.IntN(12))
		if !op.Types.Has(typ) {
			continue
		}
		in := schema.Tensor{Type: typ, Shape: make(schema.Shape, []int{0, 1, 2, 4, 4}[r.IntN(5)])}
		for axis := range in.Shape {
			in.Shape[axis] = r.IntN(4)
		}
		in.Data = newPoisonedBuffer(typ.Bytes(in.Shape.Elements()))
		inputs := []schema.Tensor{withScale(in, randomScale(), 0), newVector(schema.Int32, []int32{int32(randomSize()), int32(randomSize())}[:1+r.IntN(2)]...)}
		options := []any{
			&schema.Pool2DOptions{Padding: schema.Padding(r.IntN(2)), FilterH: randomSize(), FilterW: randomSize(), StrideH: randomSize(), StrideW: randomSize()},
			&schema.SoftmaxOptions{Beta: randomScale()}, &schema.LocalResponseNormalizationOptions{Radius: randomSize()},
			&schema.CumsumOptions{Reverse: true}, &schema.ResizeBilinearOptions{AlignCorners: true},
		}[r.IntN(5)]
		outputs := []schema.Type{[]schema.Type{typ, typ, schema.Int32, schema.Float32, schema.Complex64}[r.IntN(5)], schema.Int32}
		outputQuantization := []schema.Tensor{inputs[0], newQuantizationTemplate(randomScale(), 0), newQuantizationTemplate(0x1p-8, -128), newQuantizationTemplate(0x1p-15, 0), newQuantizationTemplate(0x1p-7, 0)}[r.IntN(5)]
		call := newKernelCall(op, options, inputs[:op.Inputs]...).withOutputTypes(outputs[:op.Outputs]...).withOutputQuantization(outputQuantization)
		prepare := call.op.Prepare
		call.op.Prepare = func(n *Node) (Eval, error) {
			n.Numerics = pal.Profiles()[r.IntN(len(pal.Profiles()))]
			eval, err := prepare(n)
			if err == nil && n.Outputs[0].Elements() == 0 { // the interpreter skips a node without output elements
				eval = noOpEval
			}
			return eval, err
		}
		if _, err := call.run(); err == nil {
			succeeded[op] = true
		}
	}
	for _, op := range operators {
		if !succeeded[op] {
			t.Errorf("%s rejected every input, so its Eval was not tested", op.Name())
		}
	}
}
