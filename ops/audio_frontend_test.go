package ops_test

import (
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// encodeOption returns a FlexBuffers map with one small number.
func encodeOption(name string, value int8) []byte {
	size := byte(len(name) + 1)
	return append([]byte(name), 0, 1, size+1, 1, 1, 1, byte(value), 4, 2, 0x24, 1)
}

func TestFrontEndRejectsInvalidInput(t *testing.T) {
	const i16, u32, u64 = schema.Int16, schema.Uint32, schema.Uint64
	newUnquantized := func(typ schema.Type, shape ...int) schema.Tensor {
		tensor := newZeroTensor(typ, shape...)
		tensor.Quantization = nil
		return tensor
	}
	call := func(name string, options []byte, output schema.Type, inputs ...schema.Tensor) modelCall {
		return modelCall{schema.OpCustom, customOptions{name, options}, schema.Tensor{Type: output}, inputs}
	}
	bank := func(bands ...int16) modelCall {
		band := newTensor("bands", i16, 0, bands, len(bands))
		return call("SignalFilterBank", encodeOption("num_channels", 1), u64, newUnquantized(u32, 4), newUnquantized(i16, 4), newUnquantized(i16, 4), band, band, band)
	}
	for _, c := range []struct {
		call     modelCall
		expected string
	}{
		{call("SignalWindow", nil, i16, newUnquantized(i16, 4), newUnquantized(i16, 4)), "shift is missing"},
		{call("SignalWindow", encodeOption("shift", 32), i16, newUnquantized(i16, 4), newUnquantized(i16, 4)), "from 0 to 31"},
		{call("SignalWindow", encodeOption("shift", 1), i16, newUnquantized(i16, 4), newUnquantized(i16, 3)), "must hold 4"},
		{call("SignalWindow", encodeOption("shift", 1), i16, newUnquantized(i16), newUnquantized(i16, 3)), "out of range"},
		{call("SignalRfft", encodeOption("fft_length", 12), i16, newUnquantized(i16, 4)), "power of two"},
		{call("SignalRfft", encodeOption("fft_length", 4), i16, newUnquantized(i16, 5)), "not from 5"},
		{call("SignalEnergy", encodeOption("start_index", 3), u32, newUnquantized(i16, 4)), "from 0 to 2"},
		{bank(0), "must hold 2"},
		{bank(0, 3), "band 1 lies outside"},
		{bank(-1, 0), "band 0 lies outside"},
		{call("SignalFilterBankSquareRoot", nil, u32, newUnquantized(u64, 2), newShapeTensor(-1)), "shift -1"},
		{call("SignalPCAN", encodeOption("snr_shift", 6), u32, newUnquantized(u32, 2), newUnquantized(u32, 2), newUnquantized(i16, 9)), "must hold 125"},
	} {
		if _, err := c.call.run(t); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("the error is %v, expected one with %q", err, c.expected)
		}
	}
}
