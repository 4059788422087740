package ops

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// prepareQuantizedProduct prepares a quantized REDUCE_PROD. It rounds after every factor, so it must multiply in input
// order.
func (r *reduceNode) prepareQuantizedProduct() (Eval, error) {
	in, out, err := getInputOutputParams(r.Node)
	if err != nil {
		return nil, err
	}
	if r.isEmpty() {
		return r.newEmptyInputEval(1, int64(out.Bounds().Apply(pal.RoundAway(1/out.Scale)))), nil
	}
	q := &quantizedProduct{params: pal.NewReduceProdParams(in, out, r.count)}
	if q.params.CanOverflow(in, r.count) {
		r.Traits.Overflow = fmt.Sprintf("the running product of %d large values exceeds 32 bits", r.count)
	}
	dstStride, srcStride := 1, 1
	for axis, size := range slices.Backward(r.in.Shape) {
		if size == 1 {
			continue
		}
		a := strided.Axis{Count: size, SrcStride: srcStride}
		if !r.reduced[axis] {
			a.DstStride, dstStride = dstStride, dstStride*size
		}
		q.axes = append(q.axes, a)
		srcStride = srcStride * size
	}
	compute := map[schema.Type]func(*quantizedProduct, []int32, []byte){
		schema.Int8: computeProducts[int8], schema.Uint8: computeProducts[uint8], schema.Int16: computeProducts[int16],
	}[in.Type]
	products := r.ReserveScratch(4 * r.out.Elements())
	finalize := newScalarFinalizer(out.Type, func(product int32, _ int) int32 { return q.params.Finalize(product) })
	return func(f *Frame) error {
		compute(q, schema.View[int32](f.Scratch(products)), f.In[0])
		finalize(f.Out[0], f.Scratch(products), 0)
		return nil
	}, nil
}

// quantizedProduct is a prepared REDUCE_PROD. axes starts at the innermost, and has strides in elements. The DstStride of a
// reduced axis is 0.
type quantizedProduct struct {
	params pal.ReduceProdParams
	axes   []strided.Axis
}

func computeProducts[T int8 | uint8 | int16](q *quantizedProduct, products []int32, src []byte) {
	multiplyAxes(&q.params, q.axes, products, schema.View[T](src), true)
}

func multiplyAxes[T int8 | uint8 | int16](p *pal.ReduceProdParams, axes []strided.Axis, products []int32, src []T, isFirstFactor bool) {
	a := strided.Axis{Count: 1}
	if len(axes) > 0 {
		axes, a = axes[:len(axes)-1], axes[len(axes)-1]
	}
	switch {
	case len(axes) > 0:
		for i := range a.Count {
			multiplyAxes(p, axes, products[i*a.DstStride:], src[i*a.SrcStride:], isFirstFactor && (i == 0 || a.DstStride > 0))
		}
	case a.DstStride == 0:
		product := p.Initialize(int32(src[0]))
		if !isFirstFactor {
			product = p.Accumulate(products[0], int32(src[0]))
		}
		for _, x := range src[1:a.Count] {
			product = p.Accumulate(product, int32(x))
		}
		products[0] = product
	case isFirstFactor:
		for i, x := range src[:a.Count] {
			products[i] = p.Initialize(int32(x))
		}
	default:
		for i, x := range src[:a.Count] {
			products[i] = p.Accumulate(products[i], int32(x))
		}
	}
}
