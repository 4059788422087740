package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/schema"
)

// DetectionPostProcess turns the raw outputs of an SSD detector into boxes, classes, scores and their number.
var DetectionPostProcess = &Operator{
	Code: schema.OpCustom, CustomName: "TFLite_Detection_PostProcess", Inputs: 3, Outputs: 4, Types: Float32 | Uint8,
	Prepare: prepareDetection,
}

// The inputs and outputs of TFLite_Detection_PostProcess.
const (
	detectionOffsets, detectedBoxes = iota, iota
	detectionScores, detectedClasses
	detectionAnchors, detectedScores
	_, detectedCount
)

type detectionOptions struct {
	maxDetections, classesPerDetection, detectionsPerClass, classCount int
	perClass                                                           bool
	scoreThreshold, iouThreshold                                       float32
	// scales divide the offsets of the center's y and x, the height and the width.
	scales [4]float32
}

func parseDetectionOptions(data []byte) (o detectionOptions, err error) {
	attributes, err := schema.ParseAttributes(data)
	if err != nil {
		return o, err
	}
	o.perClass, err = attributes.Bool("use_regular_nms", false)
	count := func(name string, fallback, minimum int) int {
		value, readErr := attributes.Int(name, fallback)
		err = cmp.Or(err, readErr)
		if err == nil && value < minimum {
			err = schema.Invalidf("the option %s is %d, but must be at least %d", name, value, minimum)
		}
		return value
	}
	readFloat := func(name string) float32 {
		value, readErr := attributes.Float(name, 0)
		err = cmp.Or(err, readErr)
		return float32(value)
	}
	o.maxDetections, o.classCount = count("max_detections", 0, 0), count("num_classes", 0, 1)
	o.classesPerDetection = count("max_classes_per_detection", 0, 1)
	if o.perClass {
		o.detectionsPerClass = count("detections_per_class", 100, 1)
	}
	for i, name := range []string{"y_scale", "x_scale", "h_scale", "w_scale"} {
		o.scales[i] = readFloat(name)
		if err == nil && o.scales[i] == 0 {
			err = schema.Invalidf("the option %s is missing or zero", name)
		}
	}
	o.scoreThreshold, o.iouThreshold = readFloat("nms_score_threshold"), readFloat("nms_iou_threshold")
	if err == nil && !(o.iouThreshold > 0 && o.iouThreshold <= 1) {
		err = schema.Invalidf("the option nms_iou_threshold is %g, but must be above 0 and at most 1", o.iouThreshold)
	}
	return o, err
}

// detection is a box that suppression kept.
type detection struct {
	cornerBox
	anchor, class int
	key           int64
}

// detector is a prepared post-processing of scores of type T. It ranks the raw scores, and decodes only the few boxes that
// it has to compare.
type detector[T uint8 | float32] struct {
	detectionOptions
	// scoreColumnCount is the number of scores for each anchor, the first of which may be the background.
	anchorCount, scoreColumnCount, offsetColumnCount int
	quantization                                     [3]*pal.QuantizationParams
	// minRawScore is the lowest raw score that reaches the threshold.
	minRawScore float32

	maxReducer  *reduce.Reducer
	maxScores   workerArray[T]
	queue       workerArray[heapEntry]
	kept, final workerArray[detection]
}

func prepareDetection(n *Node) (Eval, error) {
	options, err := parseDetectionOptions(n.Op.CustomOptions)
	offsets, scores, anchors := n.Inputs[detectionOffsets], n.Inputs[detectionScores], n.Inputs[detectionAnchors]
	if err := cmp.Or(err, offsets.CheckRank(3), scores.CheckRank(3), anchors.CheckRank(2)); err != nil {
		return nil, err
	}
	count, background := anchors.Shape[0], scores.Shape[2]-options.classCount
	leadingShape := (schema.Shape{1, count})
	if !slices.Equal(offsets.Shape[:2], leadingShape) || !slices.Equal(scores.Shape[:2], leadingShape) ||
		offsets.Shape[2] < 4 || anchors.Shape[1] != 4 || background < 0 || background > 1 {
		return nil, schema.Invalidf("the boxes %v, scores %v and anchors %v do not describe one image with %d classes",
			offsets.Shape, scores.Shape, anchors.Shape, options.classCount)
	}
	slots := toDimension(int64(min(options.maxDetections, math.MaxInt32)) * int64(min(options.classesPerDetection, math.MaxInt32)))
	for i, shape := range []schema.Shape{{1, slots, 4}, {1, slots}, {1, slots}, {1}} {
		if err := cmp.Or(n.Outputs[i].WantType(Float32), n.SetShape(i, shape)); err != nil {
			return nil, err
		}
	}
	var quantization [3]*pal.QuantizationParams
	for i, t := range n.Inputs {
		if t.Type == schema.Float32 {
			continue
		}
		params, err := t.Coding()
		if err := cmp.Or(t.WantType(Uint8), err); err != nil {
			return nil, err
		}
		quantization[i] = &params
	}
	if scores.Type == schema.Uint8 {
		return newDetector[uint8](n, options, quantization).eval, nil
	}
	return newDetector[float32](n, options, quantization).eval, nil
}

func newDetector[T uint8 | float32](n *Node, options detectionOptions, quantization [3]*pal.QuantizationParams) *detector[T] {
	scores := n.Inputs[detectionScores]
	d := &detector[T]{
		detectionOptions: options, anchorCount: scores.Shape[1], scoreColumnCount: scores.Shape[2], offsetColumnCount: n.Inputs[detectionOffsets].Shape[2],
		quantization: quantization, minRawScore: options.scoreThreshold,
	}
	if params := quantization[detectionScores]; params != nil {
		for d.minRawScore = 0; d.minRawScore <= math.MaxUint8 && !(params.Dequantize(int32(d.minRawScore)) >= d.scoreThreshold); {
			d.minRawScore++
		}
	}
	d.maxReducer = reduce.Select(n.ISA).NewReducer(reduce.Max, scores.Type, scores.Type, reduce.Strides{Src: d.scoreColumnCount * scores.Type.Size()})
	d.maxScores, d.queue = newWorkerArray[T](n, d.anchorCount), newWorkerArray[heapEntry](n, max(d.anchorCount, min(d.classCount, d.classesPerDetection)))
	d.kept = newWorkerArray[detection](n, min(d.maxDetections, d.anchorCount))
	if d.perClass {
		d.final = newWorkerArray[detection](n, d.maxDetections)
	}
	return d
}

// readFloat returns element i of an input, dequantized.
func (d *detector[T]) readFloat(f *Frame, input, i int) float32 {
	if params := d.quantization[input]; params != nil {
		return params.Dequantize(int32(f.In[input][i]))
	}
	return In[float32](f, input)[i]
}

// decode moves and scales an anchor by its offsets.
func (d *detector[T]) decode(f *Frame, anchor int) cornerBox {
	edges := func(axis int) (low, high float32) {
		offset := func(i int) float64 {
			return float64(d.readFloat(f, detectionOffsets, anchor*d.offsetColumnCount+i)) / float64(d.scales[i])
		}
		middle, size := float64(d.readFloat(f, detectionAnchors, 4*anchor+axis)), float64(d.readFloat(f, detectionAnchors, 4*anchor+axis+2))
		center, half := float32(float64(offset(axis)*size)+middle), float32(0.5*pal.Exp(offset(axis+2))*size)
		return center - half, center + half
	}
	var box cornerBox
	box.top, box.bottom = edges(0)
	box.left, box.right = edges(1)
	return box
}

// suppress returns up to limit boxes in order of descending score, none of which overlaps an earlier one by more than the
// IoU threshold. The anchors' scores are stride elements apart, and only those with a key above floor are candidates.
func (d *detector[T]) suppress(f *Frame, scores []T, stride, limit int, floor int64) ([]detection, error) {
	queue := maxHeap(d.queue.get(f, 0)[:0])
	for anchor := range d.anchorCount {
		score := scores[anchor*stride]
		if float32(score) >= d.minRawScore && computeSortKey(score) > floor {
			queue = append(queue, heapEntry{computeSortKey(score), int32(-anchor), int32(anchor)})
		}
	}
	queue.heapify()
	kept := d.kept.get(f, 0)[:0]
	for len(kept) < limit && len(queue) > 0 {
		var next heapEntry
		queue, next = queue.pop()
		box := d.decode(f, int(next.index))
		if box.top > box.bottom || box.left > box.right {
			return nil, schema.Invalidf("anchor %d has a negative size", next.index)
		}
		if !slices.ContainsFunc(kept, func(better detection) bool { return box.computeIoU(&better.cornerBox) > d.iouThreshold }) {
			kept = append(kept, detection{box, int(next.index), 0, next.key})
		}
	}
	return kept, nil
}

func (d *detector[T]) eval(f *Frame) error {
	for _, out := range f.Out {
		clear(out)
	}
	if d.anchorCount == 0 || d.maxDetections == 0 {
		return nil
	}
	scores := In[T](f, detectionScores)[d.scoreColumnCount-d.classCount:]
	if d.perClass {
		return d.suppressEachClass(f, scores)
	}
	maxScores := d.maxScores.get(f, 0)
	d.maxReducer.ReduceRows(schema.BytesOf(maxScores), schema.BytesOf(scores), d.anchorCount, d.classCount)
	kept, err := d.suppress(f, maxScores, 1, d.maxDetections, math.MinInt64)
	for i, box := range kept {
		classes := d.queue.get(f, 0)[:min(d.classCount, d.classesPerDetection)]
		selectTopK(classes, scores[box.anchor*d.scoreColumnCount:][:d.classCount], false)
		for rank, class := range classes {
			box.class = int(class.index)
			d.writeDetection(f, i*d.classesPerDetection+rank, &box)
		}
	}
	Out[float32](f, detectedCount)[0] = float32(len(kept))
	return err
}

func (d *detector[T]) suppressEachClass(f *Frame, scores []T) error {
	final, floor := d.final.get(f, 0)[:0], int64(math.MinInt64)
	for class := range d.classCount {
		kept, err := d.suppress(f, scores[class:], d.scoreColumnCount, min(d.detectionsPerClass, d.maxDetections), floor)
		if err != nil {
			return err
		}
		final = mergeDetections(final, kept, class)
		// A box that cannot enter a full list could only suppress others that cannot.
		if len(final) == d.maxDetections {
			floor = final[len(final)-1].key
		}
	}
	for i := range final {
		d.writeDetection(f, i, &final[i])
	}
	Out[float32](f, detectedCount)[0] = float32(len(final))
	return nil
}

// mergeDetections merges the boxes of a class into a sorted list, as far as its capacity allows. Earlier classes win ties.
func mergeDetections(list, boxes []detection, class int) []detection {
	merged := list[:min(len(list)+len(boxes), cap(list))]
	for len(boxes) > 0 {
		at, worst := len(list)+len(boxes)-1, boxes[len(boxes)-1]
		worst.class = class
		if len(list) > 0 && list[len(list)-1].key < worst.key {
			worst, list = list[len(list)-1], list[:len(list)-1]
		} else {
			boxes = boxes[:len(boxes)-1]
		}
		if at < len(merged) {
			merged[at] = worst
		}
	}
	return merged
}

func (d *detector[T]) writeDetection(f *Frame, slot int, box *detection) {
	*(*[4]float32)(Out[float32](f, detectedBoxes)[4*slot:]) = [4]float32{box.top, box.left, box.bottom, box.right}
	Out[float32](f, detectedClasses)[slot] = float32(box.class)
	Out[float32](f, detectedScores)[slot] = d.readFloat(f, detectionScores, (box.anchor+1)*d.scoreColumnCount-d.classCount+box.class)
}
