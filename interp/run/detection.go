package run

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// DetectionRole is what an output of an object detector holds. It is 0 for any other output.
type DetectionRole int

// The roles, in the order of the outputs of TFLite_Detection_PostProcess.
const (
	DetectionBoxes DetectionRole = iota + 1
	DetectionClasses
	DetectionScores
	DetectionCount
)

// rolesByName has the names of TFLite's metadata writer, and those of the TensorFlow Object Detection API's signature.
var rolesByName = map[string]DetectionRole{
	"location": DetectionBoxes, "category": DetectionClasses, "score": DetectionScores, "number of detections": DetectionCount,
	"detection_boxes": DetectionBoxes, "detection_classes": DetectionClasses, "detection_scores": DetectionScores, "num_detections": DetectionCount,
}

// Box is a bounding box in pixels of the upright image, from its top left corner.
type Box struct {
	Left   float32 `json:"left"`
	Top    float32 `json:"top"`
	Right  float32 `json:"right"`
	Bottom float32 `json:"bottom"`
}

// Detection is a detected object.
type Detection struct {
	Class
	Box Box `json:"box"`
}

// detectorLayout describes the four outputs of an object detector.
type detectorLayout struct {
	// positions is indexed by DetectionRole minus 1.
	positions [DetectionCount]int
	boxes     schema.BoxProperties
	// classCount is 0 if it is unknown. classesPerBox is the number of entries for each object that the count output counts.
	classCount, classesPerBox int
}

// findDetectorLayout returns nil unless the model has exactly one output of each role.
func findDetectorLayout(model *interp.Model, metadata map[int]schema.TensorMetadata) *detectorLayout {
	graph := model.Schema().Subgraphs[model.Subgraph()]
	layout := &detectorLayout{
		positions:     [DetectionCount]int{-1, -1, -1, -1},
		boxes:         schema.BoxProperties{Order: []uint32{1, 0, 3, 2}, Format: schema.BoxBoundaries},
		classesPerBox: 1,
	}
	for position, info := range model.Outputs() {
		described := metadata[info.Index]
		role := cmp.Or(rolesByName[described.Name], rolesByName[info.SignatureName], rolesByName[info.Name])
		// Metadata matches outputs by position, which converters reorder, so the operator takes precedence.
		if op, outputIndex := classes.FindProducer(graph, info.Index); op != nil && op.CustomName == "TFLite_Detection_PostProcess" {
			role = DetectionBoxes + DetectionRole(outputIndex)
			layout.readOptions(op)
		} else if role == DetectionBoxes && described.Boxes != nil && described.Boxes.Format != 0 {
			layout.boxes = *described.Boxes
		}
		if role == 0 {
			continue
		}
		if role > DetectionCount || layout.positions[role-1] >= 0 {
			return nil
		}
		layout.positions[role-1] = position
	}
	if slices.Contains(layout.positions[:], -1) {
		return nil
	}
	return layout
}

// readOptions ignores errors, since compiling the operator has reported them.
func (l *detectorLayout) readOptions(op *schema.Operator) {
	attributes, err := schema.ParseAttributes(op.CustomOptions)
	if err != nil {
		return
	}
	l.classCount, _ = attributes.Int("num_classes", 0)
	if isPerClass, _ := attributes.Bool("use_regular_nms", false); !isPerClass {
		l.classesPerBox, _ = attributes.Int("max_classes_per_detection", 1)
	}
}

// matchLabels rejects the labels of another class list, such as COCO's 80 names for a model with its 90 identifiers.
func (l *detectorLayout) matchLabels(labels Labels) (Labels, error) {
	switch {
	case l.classCount == 0 || len(labels) == l.classCount:
		return labels, nil
	case len(labels) == l.classCount+1:
		// Published label maps often start with the background, which the class indices do not count.
		return labels[1:], nil
	}
	return nil, fmt.Errorf("the file has %d labels, but the detector has %d classes", len(labels), l.classCount)
}

// getRole accepts a nil layout.
func (l *detectorLayout) getRole(position int) DetectionRole {
	if l == nil {
		return 0
	}
	return DetectionRole(slices.Index(l.positions[:], position) + 1)
}

// DetectionDecoder reads the results of an object detector that ends in non-maximum suppression. It is safe for
// concurrent use.
type DetectionDecoder struct {
	layout *detectorLayout
	labels Labels
}

// ErrNotDetector is the error of NewDetectionDecoder.
var ErrNotDetector = errors.New("the model is not a known kind of object detector: it lacks an output for the boxes, classes, scores or count")

// NewDetectionDecoder takes the result of DescribeOutputs.
func NewDetectionDecoder(outputs []Output) (*DetectionDecoder, error) {
	position := slices.IndexFunc(outputs, func(o Output) bool { return o.DetectionRole == DetectionClasses })
	if position < 0 {
		return nil, ErrNotDetector
	}
	return &DetectionDecoder{layout: outputs[position].detector, labels: outputs[position].ValueLabels}, nil
}

// ReadDetections returns the objects of the last invocation whose score is at least minScore, in descending order.
// It maps their boxes to the image that filled the input, and clips them to it.
func (d *DetectionDecoder) ReadDetections(it *interp.Interpreter, mapping inputs.ImageMapping, minScore float32) ([]Detection, error) {
	var values [DetectionCount][]float32
	for i, position := range d.layout.positions {
		var err error
		if values[i], err = it.Output(position).Floats(nil); err != nil {
			return nil, err
		}
	}
	boxes, classIndices, scores, counts := values[0], values[1], values[2], values[3]
	if len(counts) != 1 || len(classIndices) != len(scores) || len(boxes) != 4*len(scores) {
		return nil, fmt.Errorf("the detector's outputs do not describe one image: they hold %d box coordinates, %d classes, %d scores and %d counts",
			len(boxes), len(classIndices), len(scores), len(counts))
	}
	detections := []Detection{}
	for i, score := range scores {
		if !(float32(i/d.layout.classesPerBox) < counts[0]) {
			break
		}
		isUnusedEntry := d.layout.classCount > 0 && i%d.layout.classesPerBox >= d.layout.classCount
		if !(score >= minScore) || isUnusedEntry {
			continue
		}
		box, err := decodeBox(boxes[4*i:][:4], d.layout.boxes, mapping)
		if err != nil {
			return nil, err
		}
		// A box may lie in the padding of a letterbox, or be NaN.
		if box.Left < box.Right && box.Top < box.Bottom {
			index := int(pal.RoundAway(classIndices[i]))
			detections = append(detections, Detection{Class{Index: index, Label: d.labels.Lookup(index), Score: score}, box})
		}
	}
	slices.SortStableFunc(detections, func(a, b Detection) int { return cmp.Compare(b.Score, a.Score) })
	return detections, nil
}

func decodeBox(values []float32, properties schema.BoxProperties, mapping inputs.ImageMapping) (Box, error) {
	order := properties.Order
	if len(order) == 0 {
		order = []uint32{0, 1, 2, 3}
	}
	if len(order) != 4 || slices.Max(order) > 3 || properties.Format > schema.BoxCenter {
		return Box{}, schema.Invalidf("the metadata has invalid bounding box order %v or type %d", order, properties.Format)
	}
	// decodeAxis returns the bounds along x for axis 0, and along y for axis 1.
	decodeAxis := func(axis, inputSize, imageSize int, offset, length float64) (float32, float32) {
		start, end := float64(values[order[axis]]), float64(values[order[axis+2]])
		switch properties.Format {
		case schema.BoxUpperLeft:
			end += start
		case schema.BoxCenter:
			start, end = start-end/2, start+end/2
		}
		if properties.IsInPixels {
			length /= float64(inputSize)
		}
		mapToImage := func(x float64) float32 { return float32(max(0, min(math.FMA(x, length, offset), float64(imageSize)))) }
		return mapToImage(start), mapToImage(end)
	}
	var box Box
	box.Left, box.Right = decodeAxis(0, mapping.InputSize.X, mapping.ImageSize.X, mapping.Left, mapping.Width)
	box.Top, box.Bottom = decodeAxis(1, mapping.InputSize.Y, mapping.ImageSize.Y, mapping.Top, mapping.Height)
	return box, nil
}

// ReadSampleDetections is ReadDetections for an interpreter that a sample filled.
func (d *DetectionDecoder) ReadSampleDetections(sample *inputs.Sample, it *interp.Interpreter, minScore float32) ([]Detection, error) {
	mapping, err := sample.ImageMapping()
	if err != nil {
		return nil, err
	}
	return d.ReadDetections(it, mapping, minScore)
}
