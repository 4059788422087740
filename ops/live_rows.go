package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/schema"
)

// A row of a transformer's activations is live if it can affect an output of the graph. The rows of padding tokens are
// not, if attention masks them and the pooling ignores them. A kernel with Fusion.SkipsRows leaves such rows undefined.

// RowMarker sets the elements of isLive to 1 for the rows that a consumer reads, given one input of that consumer.
type RowMarker func(isLive, input []byte)

// hasLiveRow reports whether a kernel must compute any of the given rows. skipsRows is its Fusion.SkipsRows.
func hasLiveRow(f *Frame, skipsRows bool, firstRow, rowCount int) bool {
	return !skipsRows || slices.Contains(f.In[len(f.In)-1][firstRow:][:rowCount], 1)
}

// MaskedAttention describes which rows of its inputs a fused attention kernel with a mask reads. Inputs 0, 1 and 2 are
// the queries, the keys and the values.
type MaskedAttention struct {
	n       *Node
	kernel  *attentionKernel
	queries stridedRows
	mask    *attentionMask
}

// MaskInput returns the position of the mask among the inputs.
func (a *MaskedAttention) MaskInput() int { return a.mask.input }

// KeepsQueryRows reports whether each row of the output depends only on the same row of the queries, if both tensors are
// divided into rowCount rows.
func (a *MaskedAttention) KeepsQueryRows(rowCount int) bool {
	output := &a.kernel.output
	for row := range output.starts.ElementCount() {
		queryRow, isQueryInRow := findRow(a.n.Inputs[queryInput], rowCount, 4*a.queries.starts.Locate(row), a.queries.columnCount, a.queries.columnStride)
		outputRow, isOutputInRow := findRow(a.n.Outputs[0], rowCount, 4*output.starts.Locate(row), output.columnCount, output.columnStride)
		if !isQueryInRow || !isOutputInRow || queryRow != outputRow {
			return false
		}
	}
	return true
}

// findRow returns which of rowCount rows of t contains the byte offset, and whether it contains all of count elements that
// are stride bytes apart.
func findRow(t *Tensor, rowCount, offset, count, stride int) (row int, ok bool) {
	if t.Elements()%rowCount != 0 {
		return 0, false
	}
	rowBytes := t.Bytes() / rowCount
	return offset / rowBytes, offset%rowBytes+(count-1)*stride < rowBytes
}

// NewKeyMarker returns the RowMarker, for the mask, of the rows of the keys and the values that the kernel reads. It
// returns nil unless each key and each value is one of rowCount rows of its tensor.
func (a *MaskedAttention) NewKeyMarker(rowCount int) RowMarker {
	// The queries of a sequence read its rows of the mask, and their keys start at firstRow.
	type sequence struct {
		firstRow int
		maskRows indexRange
	}
	var sequences []sequence
	keys, values, mask := &a.kernel.keys, &a.kernel.values, a.mask
	keyTensor, valueTensor := a.n.Inputs[keyInput], a.n.Inputs[valueInput]
	if keys.columnStride*rowCount != keyTensor.Bytes() || values.rowStride*rowCount != valueTensor.Bytes() {
		return nil
	}
	groupRowCount := intmath.GCD(keys.groupRowCount, values.groupRowCount)
	for firstQuery := 0; firstQuery < mask.rowIndices.ElementCount(); firstQuery += groupRowCount {
		keyRow, isKeyInRow := findRow(keyTensor, rowCount, keys.locateMatrix(firstQuery), keys.depth, keys.rowStride)
		valueRow, isValueInRow := findRow(valueTensor, rowCount, values.locateMatrix(firstQuery), values.columnCount, values.columnStride)
		if !isKeyInRow || !isValueInRow || keyRow != valueRow {
			return nil
		}
		s := sequence{keyRow, indexRange{mask.distinctRows.ElementCount(), 0}}
		for query := firstQuery; query < firstQuery+groupRowCount; query++ {
			index := mask.rowIndices.Locate(query)
			s.maskRows = s.maskRows.findHull(indexRange{index, index + 1})
		}
		sequences = append(sequences, s)
	}
	sequences = slices.Compact(sequences) // the heads of a sequence
	return func(isLive, maskValues []byte) {
		for _, s := range sequences {
			visible := indexRange{mask.keyCount, 0}
			for index := s.maskRows.begin; index < s.maskRows.end; index++ {
				visible = visible.findHull(mask.trimKeys(mask.getRow(maskValues, index), indexRange{0, mask.keyCount}, strictMaskThreshold))
			}
			fillBytes(isLive[s.firstRow+visible.begin:s.firstRow+visible.end], 1)
		}
	}
}

// MarkNonzeroRows is the RowMarker of a product whose input holds a float32 factor for each row.
func MarkNonzeroRows(isLive, factors []byte) {
	for row, factor := range schema.View[float32](factors) {
		if factor != 0 {
			isLive[row] = 1
		}
	}
}

// ClearRowsOfZeroFactor wraps the Eval of such a product, so that its output is zero where the other operand is undefined.
func ClearRowsOfZeroFactor(product Eval, factorInput int) Eval {
	return func(f *Frame) error {
		err := product(f)
		factors := In[float32](f, factorInput)
		rowBytes := len(f.Out[0]) / len(factors)
		for row, factor := range factors {
			if factor == 0 {
				clear(f.Out[0][row*rowBytes:][:rowBytes])
			}
		}
		return err
	}
}
