package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// The custom operators with which MediaPipe's face mesh crops a region around some landmarks, and maps the refined
// landmarks back. They exchange a 4x4 matrix, whose first two rows map the region's coordinates to the image's.
var (
	Landmarks2TransformMatrix = &Operator{
		Code: schema.OpCustom, CustomName: "Landmarks2TransformMatrix", Inputs: 1, Outputs: 1, Types: Float32,
		Prepare: prepareLandmarksToMatrix, Notes: "version 2",
	}
	TransformTensorBilinear = &Operator{
		Code: schema.OpCustom, CustomName: "TransformTensorBilinear", Inputs: 2, Outputs: 1, Types: Float32,
		Prepare: prepareTransformTensor, Notes: "version 2",
	}
	TransformLandmarks = &Operator{
		Code: schema.OpCustom, CustomName: "TransformLandmarks", Inputs: 2, Outputs: 1, Types: Float32,
		Prepare: prepareTransformLandmarks, Notes: "version 2",
	}
)

// affineTransform holds the first two rows of a transformation matrix.
type affineTransform [2][4]float32

func readAffineTransform(matrix []float32) affineTransform {
	return affineTransform{[4]float32(matrix), [4]float32(matrix[4:])}
}

func (t *affineTransform) apply(x, y float32) (float32, float32) {
	return float32(t[0][0]*x) + float32(t[0][1]*y) + t[0][3], float32(t[1][0]*x) + float32(t[1][1]*y) + t[1][3]
}

func newRotation(radians float32) affineTransform {
	sin, cos := math.Sincos(float64(radians))
	return affineTransform{{float32(cos), float32(-sin)}, {float32(sin), float32(cos)}}
}

// validateTransformOperands checks the version, the types, the matrix if there is one, and that input 0 has the given rank
// and a batch size of 1.
func validateTransformOperands(n *Node, rank int) error {
	in := n.Inputs[0]
	if n.Op.Version != 2 {
		return schema.Unsupportedf("version %d is not supported, only version 2", n.Op.Version)
	}
	if err := cmp.Or(in.CheckRank(rank), checkSameType(n.Outputs[0], n.Inputs...)); err != nil {
		return err
	}
	if in.Shape[0] != 1 {
		return schema.Invalidf("tensor %q has the batch size %d, expected 1", in.Name, in.Shape[0])
	}
	if len(n.Inputs) > 1 && n.Inputs[1].Elements() < 8 {
		return schema.Invalidf("matrix %q of shape %v lacks two rows of four values", n.Inputs[1].Name, n.Inputs[1].Shape)
	}
	return nil
}

func prepareTransformLandmarks(n *Node) (Eval, error) {
	if err := validateTransformOperands(n, 3); err != nil {
		return nil, err
	}
	in := n.Inputs[0]
	coordinateCount := in.Shape[2]
	if coordinateCount != 2 && coordinateCount != 3 {
		return nil, schema.Invalidf("the landmarks %q have %d coordinates, expected 2 or 3", in.Name, coordinateCount)
	}
	return func(f *Frame) error {
		transform, landmarks := readAffineTransform(In[float32](f, 1)), Out[float32](f, 0)
		copy(f.Out[0], f.In[0])
		for i := 0; i < len(landmarks); i += coordinateCount {
			landmarks[i], landmarks[i+1] = transform.apply(landmarks[i], landmarks[i+1])
		}
		return nil
	}, n.SetShape(0, slices.Clone(in.Shape))
}

// prepareTransformTensor takes the size of the output from the file, as MediaPipe does. Points outside the input are 0.
func prepareTransformTensor(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if err := cmp.Or(validateTransformOperands(n, 4), out.CheckRank(4)); err != nil {
		return nil, err
	}
	height, width, channelCount := in.Shape[1], in.Shape[2], in.Shape[3]
	outputHeight, outputWidth := out.Shape[1], out.Shape[2]
	return Parallel(outputHeight, float64(outputWidth)*float64(20+4*channelCount), func(f *Frame, _, begin, end int) {
		src, transform := In[float32](f, 0), readAffineTransform(In[float32](f, 1))
		for i, row := range transform { // The matrix maps pixel centers.
			transform[i][3] = float32(float64(row[3]) + (float64(row[0])/2 + float64(row[1])/2 - 0.5))
		}
		for pixel := begin * outputWidth; pixel < end*outputWidth; pixel++ {
			dst := Out[float32](f, 0)[pixel*channelCount:][:channelCount]
			x, y := transform.apply(float32(pixel%outputWidth), float32(pixel/outputWidth))
			if !(x >= 0 && y >= 0 && float64(x) <= float64(width-1) && float64(y) <= float64(height-1)) {
				clear(dst)
				continue
			}
			left, top := int(x), int(y)
			right, bottom := min(left+1, width-1), min(top+1, height-1)
			rightWeight, bottomWeight := x-float32(left), y-float32(top)
			topLeft, topRight := src[(top*width+left)*channelCount:][:len(dst)], src[(top*width+right)*channelCount:][:len(dst)]
			bottomLeft, bottomRight := src[(bottom*width+left)*channelCount:][:len(dst)], src[(bottom*width+right)*channelCount:][:len(dst)]
			for i := range dst {
				upper := (1-rightWeight)*topLeft[i] + rightWeight*topRight[i]
				lower := (1-rightWeight)*bottomLeft[i] + rightWeight*bottomRight[i]
				dst[i] = (1-bottomWeight)*upper + bottomWeight*lower
			}
		}
	}), n.SetShape(0, schema.Shape{1, outputHeight, outputWidth, channelCount})
}

// landmarkRegion describes the bounding box of a subset of the landmarks, in a frame that is rotated so that the line from
// the left to the right landmark has the target angle. Its pairs hold the x and y values.
type landmarkRegion struct {
	subset            []int
	left, right       int
	targetRadians     float32
	scale, outputSize [2]float32
}

func readLandmarkRegion(n *Node) (*landmarkRegion, error) {
	s, maxIndex := newSignalNode(n), n.Inputs[0].Shape[1]-1
	readFloat := func(name string) float32 {
		value, err := s.options.Float(name, 0)
		s.err = cmp.Or(s.err, err)
		return float32(value)
	}
	readSize := func(name string) float32 { return float32(s.readOption(name, 1, math.MaxInt32)) }
	r := &landmarkRegion{
		left: s.readOption("left_rotation_idx", 0, maxIndex), right: s.readOption("right_rotation_idx", 0, maxIndex),
		targetRadians: readFloat("target_rotation_radians"),
		scale:         [2]float32{readFloat("scale_x"), readFloat("scale_y")},
		outputSize:    [2]float32{readSize("output_width"), readSize("output_height")},
	}
	subset, _ := s.options["subset_idxs"].([]any)
	switch {
	case s.err != nil:
		return nil, s.err
	case !(r.scale[0] > 0 && r.scale[1] > 0):
		return nil, schema.Invalidf("the options scale_x and scale_y are %g and %g, but must be positive", r.scale[0], r.scale[1])
	case len(subset) == 0:
		return nil, schema.Invalidf("the option subset_idxs is missing or empty")
	}
	for position, value := range subset {
		index, ok := value.(int64)
		if !ok || index < 0 || index > int64(maxIndex) {
			return nil, schema.Invalidf("entry %d of the option subset_idxs is not an index from 0 to %d", position, maxIndex)
		}
		r.subset = append(r.subset, int(index))
	}
	return r, nil
}

func prepareLandmarksToMatrix(n *Node) (Eval, error) {
	if err := validateTransformOperands(n, 3); err != nil {
		return nil, err
	}
	if in := n.Inputs[0]; in.Shape[2] != 3 {
		return nil, schema.Invalidf("the landmarks %q have %d coordinates, expected 3", in.Name, in.Shape[2])
	}
	region, err := readLandmarkRegion(n)
	return func(f *Frame) error {
		t := region.computeTransform(In[float32](f, 0))
		matrix := Out[float32](f, 0)
		clear(matrix)
		copy(matrix, t[0][:])
		copy(matrix[4:], t[1][:])
		matrix[10], matrix[15] = 1, 1
		return nil
	}, cmp.Or(err, n.SetShape(0, schema.Shape{1, 4, 4}))
}

func (r *landmarkRegion) computeTransform(landmarks []float32) affineTransform {
	left, right := landmarks[3*r.left:], landmarks[3*r.right:]
	radians := r.targetRadians - float32(math.Atan2(float64(right[1]-left[1]), float64(right[0]-left[0])))
	rotation := newRotation(radians)
	infinity := float32(math.Inf(1))
	minX, minY, maxX, maxY := infinity, infinity, -infinity, -infinity
	for _, index := range r.subset {
		x, y := rotation.apply(landmarks[3*index], landmarks[3*index+1])
		minX, maxX = min(minX, x), max(maxX, x)
		minY, maxY = min(minY, y), max(maxY, y)
	}
	// The result moves the output's center to the origin, scales, rotates back, and moves the origin to the box's center.
	t := newRotation(-radians)
	t[0][3], t[1][3] = t.apply((minX+maxX)/2, (minY+maxY)/2)
	for column, boxSize := range [2]float32{maxX - minX, maxY - minY} {
		scale := r.scale[column] * boxSize / r.outputSize[column]
		t[0][column] *= scale
		t[1][column] *= scale
	}
	t[0][3], t[1][3] = t.apply(-r.outputSize[0]/2, -r.outputSize[1]/2)
	return t
}
