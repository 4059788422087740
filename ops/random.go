package ops

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sort"

	"github.com/tflrun/tflrun/internal/counterrng"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

const randomNotes = "LiteRT's stream for the same seeds; a new stream in each interpreter if both seeds are 0"

// The random operators continue their stream in each invocation, and restart it after a reset.
var (
	RandomUniform = &Operator{
		Code: schema.OpRandomUniform, Inputs: 1, Outputs: 1, Types: Int32 | Int64, Stateful: true,
		Notes: "float32 output; " + randomNotes, Prepare: prepareRandomUniform,
	}
	RandomStandardNormal = &Operator{
		Code: schema.OpRandomStandardNormal, Inputs: 1, Outputs: 1, Types: Int32 | Int64, Stateful: true,
		Notes: "float32 output; " + randomNotes, Prepare: prepareRandomNormal,
	}
	Multinomial = &Operator{
		Code: schema.OpMultinomial, Inputs: 2, Outputs: 1, Types: Float32, Stateful: true,
		Notes: randomNotes, Prepare: prepareMultinomial,
	}
)

// philoxStream is a position in the sequence of Philox blocks of two seeds.
type philoxStream struct {
	seed, seed2, blockIndex uint64
	isSeeded                bool
}

func (s *philoxStream) nextBlock() [4]uint32 {
	s.blockIndex++
	return counterrng.Philox(s.seed, s.blockIndex-1, s.seed2)
}

// prepareStream returns an Eval that calls generate with the interpreter's stream for the node.
func prepareStream(n *Node, generate func(f *Frame, stream *philoxStream)) (Eval, error) {
	options := Options[schema.RandomOptions](n)
	seed, seed2 := int32(options.Seed), int32(options.Seed2) // TFLite truncates the seeds.
	state, err := newNodeState[philoxStream](n, 0)
	return func(f *Frame) error {
		stream, _, err := state.get(f)
		switch {
		case err != nil:
			return err
		case stream.isSeeded:
		case seed == 0 && seed2 == 0:
			*stream = philoxStream{seed: rand.Uint64(), seed2: rand.Uint64(), isSeeded: true}
		default:
			*stream = philoxStream{seed: uint64(seed), seed2: uint64(seed2), isSeeded: true}
		}
		generate(f, stream)
		return nil
	}, err
}

// prepareRandomFloats fills an output of the shape in input 0. convert turns each pair of random words into two values.
func prepareRandomFloats(n *Node, convert func(x, y uint32) (float32, float32)) (Eval, error) {
	shape, err := n.readShape(0)
	if err := cmp.Or(err, n.Outputs[0].WantType(Float32), n.SetShape(0, shape)); err != nil {
		return nil, err
	}
	return prepareStream(n, func(f *Frame, stream *philoxStream) {
		var values [4]float32
		for out := Out[float32](f, 0); len(out) > 0; out = out[copy(out, values[:]):] {
			block := stream.nextBlock()
			values[0], values[1] = convert(block[0], block[1])
			values[2], values[3] = convert(block[2], block[3])
		}
	})
}

// convertToUnitInterval returns a value in [0, 1) from the low 23 bits of x.
func convertToUnitInterval(x uint32) float32 { return float32(x%(1<<23)) / (1 << 23) }

func prepareRandomUniform(n *Node) (Eval, error) {
	return prepareRandomFloats(n, func(x, y uint32) (float32, float32) { return convertToUnitInterval(x), convertToUnitInterval(y) })
}

// prepareRandomNormal uses the Box-Muller transform.
func prepareRandomNormal(n *Node) (Eval, error) {
	return prepareRandomFloats(n, func(x, y uint32) (float32, float32) {
		const minUniform = 1e-7
		radius := math.Sqrt(-2 * math.Log(float64(max(convertToUnitInterval(x), minUniform))))
		sine, cosine := math.Sincos(float64(float32(2 * math.Pi * float64(convertToUnitInterval(y)))))
		return float32(radius * sine), float32(radius * cosine)
	})
}

func prepareMultinomial(n *Node) (Eval, error) {
	logits := n.Inputs[0]
	sampleCount, err := n.readScalarInt(1)
	if err := cmp.Or(err, logits.CheckRank(2), n.Outputs[0].WantType(Int32|Int64)); err != nil {
		return nil, err
	}
	batchSize, classCount := logits.Shape[0], logits.Shape[1]
	if classCount == 0 {
		return nil, schema.Invalidf("tensor %q of shape %v has no classes", logits.Name, logits.Shape)
	}
	if err := n.SetShape(0, schema.Shape{batchSize, sampleCount}); err != nil {
		return nil, err
	}
	// TensorFlow skips this many blocks in each invocation, however few it uses.
	const blocksPerSample, sampleAlignment = 512, 4
	skippedBlockCount := uint64(batchSize) * ((uint64(sampleCount) + sampleAlignment - 1) &^ (sampleAlignment - 1)) * blocksPerSample
	scratch, store := newWorkerArray[float64](n, classCount), selectIntegerStorer(n.Outputs[0].Type)
	return prepareStream(n, func(f *Frame, stream *philoxStream) {
		reserved, cumulative := *stream, scratch.get(f, 0)
		stream.blockIndex += skippedBlockCount
		var block [4]uint32
		for row := range batchSize {
			total := accumulateProbabilities(cumulative, In[float32](f, 0)[row*classCount:][:classCount])
			for i := row * sampleCount; i < (row+1)*sampleCount; i++ {
				if i%2 == 0 {
					block = reserved.nextBlock()
				}
				mantissa := (uint64(block[i%2*2])<<32 | uint64(block[i%2*2+1])) % (1 << 52)
				threshold := float64(mantissa) / (1 << 52) * total
				store(f.Out[0], i, int64(sort.Search(classCount, func(class int) bool { return cumulative[class] > threshold })))
			}
		}
	})
}

// accumulateProbabilities writes the unnormalized cumulative distribution, in which a logit that is not finite has probability
// 0, and returns its last value.
func accumulateProbabilities(cumulative []float64, logits []float32) (total float64) {
	isFinite := func(x float32) bool { return math.Abs(float64(x)) <= math.MaxFloat32 }
	maxLogit := float32(-math.MaxFloat32)
	for _, logit := range logits {
		if isFinite(logit) {
			maxLogit = max(maxLogit, logit)
		}
	}
	for class, logit := range logits {
		if isFinite(logit) {
			total += pal.Exp(float64(logit) - float64(maxLogit))
		}
		cumulative[class] = total
	}
	return total
}
