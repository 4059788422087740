package asm

// RowStrides holds the offsets of the second to the fourth row from the first.
type RowStrides [3]Reg

// NewRowStrides returns the RowStrides for the distance in stride, and allocates two registers.
func (k *Function) NewRowStrides(stride Reg) RowStrides {
	double, triple := k.LoadReg(stride), k.LoadReg(stride)
	k.Add(double, stride)
	k.Add(triple, double)
	return RowStrides{stride, double, triple}
}

// LoadTransposed reads four 32-bit elements from each of LaneCount rows, and sets v[i] to column i. It advances row past those
// rows.
func (k *Function) LoadTransposed(v Vecs, row Reg, strides RowStrides) {
	for block := range k.VectorBytes / 16 {
		for i, offset := range []Reg{"", strides[0], strides[1], strides[2]} {
			k.Load128(v[i], Mem{Base: row, Index: offset}, block)
		}
		k.AddScaled(row, strides[0], 4)
	}
	k.Scope(func() {
		low, high := k.AllocVec(), k.AllocVec()
		k.Op1(ZipLow32, low, v[0], v[1])
		k.Op1(ZipHigh32, high, v[0], v[1])
		k.Op1(ZipLow32, v[0], v[2], v[3])
		k.Op1(ZipHigh32, v[3], v[2], v[3])
		k.Op1(ZipHigh64, v[1], low, v[0])
		k.Op1(ZipLow64, v[0], low, v[0])
		k.Op1(ZipLow64, v[2], high, v[3])
		k.Op1(ZipHigh64, v[3], high, v[3])
	})
}
