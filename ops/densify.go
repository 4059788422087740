package ops

import "github.com/tflrun/tflrun/schema"

// Densify expands a sparse constant.
var Densify = &Operator{Code: schema.OpDensify, Inputs: 1, Outputs: 1, Types: Copyable, Prepare: prepareDensify}

func prepareDensify(n *Node) (Eval, error) {
	in := n.Inputs[0]
	if in.Sparsity == nil {
		return nil, schema.Invalidf("tensor %q is not sparse", in.Name)
	}
	return finishDataMovement(n, 0, in.Shape, func(f *Frame) error {
		densify(f.Out[0], in)
		return nil
	})
}

// densify writes the dense form of a sparse constant, whose structure the model's parser has checked, to dst.
func densify(dst []byte, t *Tensor) {
	clear(dst)
	if len(dst) == 0 {
		return
	}
	s := t.Sparsity
	// A blocked axis becomes two: one across blocks, and one within a block.
	strides := append(computeStrides(t.Shape), make([]int, len(s.BlockMap))...)
	for level, axis := range s.TraversalOrder {
		block := axis - t.Rank()
		if block >= 0 {
			strides[axis] = strides[s.BlockMap[block]]
			strides[s.BlockMap[block]] *= s.Dimensions[level].Size
		}
	}
	size := t.Type.Size()
	var visit func(level, entry, offset int)
	visit = func(level, entry, offset int) {
		if level == len(s.Dimensions) {
			copy(dst[offset*size:], t.Data[entry*size:][:size])
			return
		}
		d, stride := &s.Dimensions[level], strides[s.TraversalOrder[level]]
		if d.Compressed {
			for i := d.Segments[entry]; i < d.Segments[entry+1]; i++ {
				visit(level+1, i, offset+d.Indices[i]*stride)
			}
			return
		}
		for i := range d.Size {
			visit(level+1, entry*d.Size+i, offset+i*stride)
		}
	}
	visit(0, 0, 0)
}
