package schema

import "slices"

// Circle is Samsung's fork of the format. It numbers its additional operators and types downward from -1.

// The operators of Circle that have kernels.
const (
	OpInstanceNorm OpCode = -2
	OpGRU          OpCode = -5
	OpRMSNorm      OpCode = -6
	OpRoPE         OpCode = -7
)

var circleOpNames = map[OpCode]string{
	-2: "INSTANCE_NORM", -3: "BCQ_FULLY_CONNECTED", -4: "BCQ_GATHER", -5: "GRU", -6: "RMS_NORM", -7: "ROPE",
	-8: "RUN_MODEL", -9: "ATTENTION",
}

const (
	circleUint4           = 0xff
	circleBlockwiseMember = 3
	circleChannelsFirst   = 1
)

// IsCircleOnly reports whether the operator exists only in Circle files.
func (c OpCode) IsCircleOnly() bool { return c < 0 }

// convertFromCircle rewrites the fields that Circle uses differently into their TFLite form.
func (w *wireModel) convertFromCircle() error {
	w.Version = formatVersion
	for i := range w.OperatorCodes {
		code := &w.OperatorCodes[i]
		circleCode := min(OpCode(code.DeprecatedCode), code.Code)
		if circleCode.IsCircleOnly() {
			code.DeprecatedCode = int8(max(circleCode, -128))
			code.Code = circleCode
		}
	}
	for i := range w.Subgraphs {
		graph := &w.Subgraphs[i]
		if uint8(graph.DebugIndex) == circleChannelsFirst {
			return Unsupportedf("subgraph %d has Circle's channels-first layout, which is not supported", i)
		}
		graph.DebugIndex = -1
		for j := range graph.Tensors {
			if err := graph.Tensors[j].convertFromCircle(); err != nil {
				return wrapTensorError(i, j, graph.Tensors[j].Name, err)
			}
		}
	}
	return nil
}

func (w *wireTensor) convertFromCircle() error {
	if uint8(w.ExternalBuffer) != 0 {
		return Unsupportedf("Circle's compressed weights are not supported")
	}
	w.ExternalBuffer = 0
	if w.Type == circleUint4 {
		w.Type = Uint4
	}
	q := w.Quantization
	if q != nil {
		switch q.Details.Member {
		case circleBlockwiseMember:
			q.Details.Member = blockwiseMember
		case blockwiseMember:
			return Unsupportedf("Circle's MX quantization is not supported")
		}
	}
	return nil
}

// needsCircleFormat reports whether a .tflite file cannot express the model: it has an operator of Circle's own, or a uint8
// SOFTMAX, whose output scale Circle applies and TFLite's reference kernel ignores.
func (m *Model) needsCircleFormat() bool {
	return slices.ContainsFunc(m.Subgraphs, func(graph *Subgraph) bool {
		return slices.ContainsFunc(graph.Operators, func(op *Operator) bool {
			isUint8Softmax := op.Code == OpSoftmax && len(op.Outputs) == 1 && graph.Tensors[op.Outputs[0]].Type == Uint8
			return op.Code.IsCircleOnly() || op.Circle && isUint8Softmax
		})
	})
}

// convertToCircle is the inverse of convertFromCircle.
func (w *wireModel) convertToCircle() {
	w.Version = 0
	for i := range w.Subgraphs {
		graph := &w.Subgraphs[i]
		graph.DebugIndex = -1
		for j := range graph.Tensors {
			t := &graph.Tensors[j]
			if t.Type == Uint4 {
				t.Type = circleUint4
			}
			if t.Quantization != nil && t.Quantization.Details.Member == blockwiseMember {
				t.Quantization.Details.Member = circleBlockwiseMember
			}
		}
	}
}
