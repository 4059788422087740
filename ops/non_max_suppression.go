package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/nms"
	"github.com/tflrun/tflrun/schema"
)

// The non-maximum suppression operators. V5 can also lower scores instead of dropping boxes (soft NMS).
var (
	NonMaxSuppressionV4 = &Operator{
		Code: schema.OpNonMaxSuppressionV4, Inputs: 5, Outputs: 2, Types: Float32, Prepare: prepareSuppression,
	}
	NonMaxSuppressionV5 = &Operator{
		Code: schema.OpNonMaxSuppressionV5, Inputs: 6, Outputs: 3, Types: Float32, Prepare: prepareSuppression,
	}
)

// cornerBox is a rectangle, with its fields in the order of the tensors.
type cornerBox struct {
	top, left, bottom, right float32
}

// newCornerBox returns the box with the given opposite corners.
func newCornerBox(c []float32) cornerBox {
	return cornerBox{min(c[0], c[2]), min(c[1], c[3]), max(c[0], c[2]), max(c[1], c[3])}
}

func (b *cornerBox) area() float32 { return float32((b.bottom - b.top) * (b.right - b.left)) }

// computeIoU returns the area of the intersection over that of the union.
func (b *cornerBox) computeIoU(c *cornerBox) float32 {
	height := min(b.bottom, c.bottom) - max(b.top, c.top)
	width := min(b.right, c.right) - max(b.left, c.left)
	intersection := float32(height * width)
	if height > 0 && intersection > 0 {
		return intersection / (b.area() + c.area() - intersection)
	}
	return 0
}

// The inputs of NON_MAX_SUPPRESSION.
const (
	suppressionBoxes = iota
	suppressionScores
	suppressionLimit
	suppressionIoUThreshold
	suppressionScoreThreshold
	suppressionSigma
)

// suppressionState is a box's current score, and the number of selected boxes that it has been compared with.
type suppressionState struct {
	score        float32
	checkedCount int32
}

type suppression struct {
	soft     bool
	queue    workerArray[heapEntry]
	states   workerArray[suppressionState]
	selected workerArray[cornerBox]
	// coordinates holds the selected boxes again, as four arrays, for the microkernel.
	coordinates workerArray[float32]
	kernels     *nms.Kernels
}

func prepareSuppression(n *Node) (Eval, error) {
	boxes, scores := n.Inputs[suppressionBoxes], n.Inputs[suppressionScores]
	if boxes.Rank() != 2 || boxes.Shape[1] != 4 || scores.Rank() != 1 || scores.Shape[0] != boxes.Shape[0] {
		return nil, schema.Invalidf("the boxes have the shape %v and the scores %v, but need [N,4] and [N]", boxes.Shape, scores.Shape)
	}
	soft, total := len(n.Inputs) > suppressionSigma, len(n.Outputs)-1
	err := cmp.Or(scores.WantType(Float32), n.Outputs[0].WantType(Int32), n.Outputs[total].WantType(Int32))
	for _, t := range n.Inputs[suppressionIoUThreshold:] {
		err = cmp.Or(err, t.WantType(Float32), t.checkSingleElement())
	}
	if err != nil {
		return nil, err
	}
	limit, err := n.readScalarInt(suppressionLimit)
	if err != nil {
		return nil, err
	}
	if limit < 0 {
		return nil, schema.Invalidf("max_output_size is %d, but must not be negative", limit)
	}
	err = cmp.Or(n.SetShape(0, schema.Shape{limit}), n.SetShape(total, schema.Shape{}))
	if soft {
		err = cmp.Or(err, n.Outputs[1].WantType(Float32), n.SetShape(1, schema.Shape{limit}))
	}
	count := boxes.Shape[0]
	s := &suppression{
		soft:        soft,
		queue:       newWorkerArray[heapEntry](n, count),
		states:      newWorkerArray[suppressionState](n, count),
		selected:    newWorkerArray[cornerBox](n, min(count, limit)),
		coordinates: newWorkerArray[float32](n, 4*min(count, limit)),
		kernels:     nms.Select(n.ISA),
	}
	return s.eval, err
}

func (s *suppression) eval(f *Frame) error {
	rule := suppressionRule{In[float32](f, suppressionIoUThreshold)[0], In[float32](f, suppressionScoreThreshold)[0], 0}
	if s.soft {
		sigma := In[float32](f, suppressionSigma)[0]
		if sigma < 0 {
			return schema.Invalidf("soft_nms_sigma is %g, but must not be negative", sigma)
		} else if sigma > 0 {
			rule.decay = max(-0.5/sigma, -math.MaxFloat32)
		}
	}
	queue, states := maxHeap(s.queue.get(f, 0)[:0]), s.states.get(f, 0)
	for i, score := range In[float32](f, suppressionScores) {
		if score > rule.scoreThreshold {
			queue, states[i] = queue.push(heapEntry{key: computeSortKey(score), index: int32(i)}), suppressionState{score, 0}
		}
	}
	for _, out := range f.Out {
		clear(out)
	}
	selected, limit := s.selected.get(f, 0)[:0], min(len(queue), s.selected.count)
	coordinates, usesMicrokernel := s.coordinates.get(f, 0), s.kernels.HasOverlapsAny() && rule.decay == 0 && rule.iouThreshold > 0
	for len(selected) < limit && len(queue) > 0 {
		var next heapEntry
		queue, next = queue.pop()
		state, box := &states[next.index], newCornerBox(In[float32](f, suppressionBoxes)[4*int(next.index):])
		score, survives := state.score, false
		if usesMicrokernel && state.checkedCount == 0 {
			survives = !s.kernels.OverlapsAny(coordinates, limit, len(selected), box.top, box.left, box.bottom, box.right, rule.iouThreshold)
		} else {
			score, survives = rule.rescore(score, &box, selected[state.checkedCount:])
		}
		if !survives {
			continue
		}
		unchanged := score == state.score
		*state = suppressionState{score, int32(len(selected))}
		if unchanged {
			Out[int32](f, 0)[len(selected)] = next.index
			if s.soft {
				Out[float32](f, 1)[len(selected)] = score
			}
			for coordinate, x := range [...]float32{box.top, box.left, box.bottom, box.right} {
				coordinates[coordinate*limit+len(selected)] = x
			}
			selected = append(selected, box)
		}
		// As in TFLite, even a chosen box returns to the queue, to be dropped for overlapping itself.
		if score > rule.scoreThreshold {
			queue = queue.push(heapEntry{key: computeSortKey(score), index: next.index})
		}
	}
	Out[int32](f, len(f.Out)-1)[0] = int32(len(selected))
	return nil
}

// suppressionRule drops a box whose IoU reaches iouThreshold, and otherwise multiplies its score by exp(decay * IoU^2).
type suppressionRule struct {
	iouThreshold, scoreThreshold, decay float32
}

// rescore compares a box with chosen ones, the latest first.
func (r *suppressionRule) rescore(score float32, box *cornerBox, selected []cornerBox) (lowered float32, survives bool) {
	for i := len(selected) - 1; i >= 0 && score > r.scoreThreshold; i-- {
		overlap := box.computeIoU(&selected[i])
		if overlap >= r.iouThreshold {
			return 0, false
		}
		if r.decay != 0 && overlap != 0 {
			score *= float32(pal.Exp(float64(r.decay * overlap * overlap)))
		}
	}
	return score, true
}
