package gemm

import (
	"math"
	"slices"
	"sync"

	"github.com/tflrun/tflrun/internal/intmath"
)

// Without a dot product, x86 multiplies bytes with VPMADDUBSW, which adds two products of unsigned inputs and signed
// weights and saturates the sum to int16. Kernels.int8NonSaturating uses it only on constant weights for which no input can
// saturate: both weights of a pair fit int8, and either have opposite signs or magnitudes that add up to at most 128.
//
// A pair of large weights of equal sign is given opposite signs: x*w equals (255-x)*(-w) plus a constant, which joins the
// zero-point correction. The microkernel complements such inputs with a mask. The two vectors of a panel share one mask,
// unless a lane has a large pair of equal signs in one and of opposite signs in the other. An iteration with a weight whose
// magnitude exceeds 127, after subtracting the zero point, is repeated with a fraction of its weights each time.

// maxMaskCount is the largest number of complement masks of an iteration: one for each vector of a panel.
const maxMaskCount = 2

// schedule lists the iterations of the k loop of each panel. Iterations whose weights are all zero are omitted.
type schedule struct {
	// kernels and shape are the arguments for which the schedule was computed.
	kernels *Kernels
	shape   Shape
	// offsets holds the byte offset of each k iteration within the padded weights of a channel, ordered by panel and then by
	// mask count. It ends with one more entry, for the microkernel to load ahead.
	offsets []int32
	// bounds has an entry for each panel. Its iterations with i masks are offsets[bounds[i]:bounds[i+1]].
	bounds [][maxMaskCount + 2]int32
	// hasRepeats says that some iterations are repeated, each time with a part of their weights.
	hasRepeats bool
	// instructionCount estimates the number of instructions that multiply one row.
	instructionCount int
}

// HasNonSaturatingKernels reports whether Uint8 inputs are faster than those of PreferredInputType, if the weights are
// Constants and there are more than MaxMemoryBoundRowCount rows.
func (k *Kernels) HasNonSaturatingKernels() bool { return k.int8 == nil && k.int8NonSaturating != nil }

// getSchedule returns the schedule of the constant weights of o, which it computes on the first call.
func (k *Kernels) getSchedule(o *Operands, shape Shape) *schedule {
	c := o.Constants
	c.scheduleMutex.Lock()
	defer c.scheduleMutex.Unlock()
	if c.schedule == nil || c.schedule.kernels != k || c.schedule.shape != shape {
		c.schedule = k.computeSchedule(o, shape)
	}
	return c.schedule
}

// withSchedule returns a copy of k.int8NonSaturating for the layer that has the schedule s.
func (k *Kernels) withSchedule(s *schedule) *Microkernels {
	microkernels := *k.int8NonSaturating
	microkernels.schedule = s
	return &microkernels
}

func (k *Kernels) computeSchedule(o *Operands, shape Shape) *schedule {
	s := &schedule{kernels: k, shape: shape}
	p := &Plan{kernels: k, microkernels: k.withSchedule(s), shape: shape, params: params{arithmetic: &o.Arithmetic}}
	p.panels = p.listPanels(o.ChannelCount)
	channelBytes := shape.SegmentCount * p.paddedSegmentBytes()
	s.offsets = make([]int32, 0, (len(p.panels)+1)*channelBytes/4) // appendOffsets needs the capacity of one more panel
	s.bounds = make([][maxMaskCount + 2]int32, 0, len(p.panels))
	c := k.getPairClassifier(&o.Arithmetic, channelBytes)
	defer pairClassifierPool.Put(c)
	for i := range p.panels {
		panel := &p.panels[i]
		weights := o.Constants.Weights[panel.firstChannel*o.Depth:]
		if panel.channelCount < 2*c.laneCount || len(weights) < len(c.converted) || p.needsConversion(panel.channelCount) {
			p.convertSegments(c.converted, weights, panel.channelCount*shape.SegmentCount)
			clear(c.converted[panel.channelCount*channelBytes:])
			weights = c.converted
		}
		s.addPanel(c, weights, panel.vectorCount)
	}
	s.offsets = append(s.offsets, 0)
	return s
}

// addPanel appends the iterations of a panel. weights has the format of c.converted.
func (s *schedule) addPanel(c *pairClassifier, weights []byte, vectorCount int) {
	// Setting up the loops of a register tile costs about this many instructions for each row.
	const setupInstructionCount = 5
	s.instructionCount += setupInstructionCount
	classes := c.classifyIterations(weights)
	var bounds [maxMaskCount + 2]int32
	bounds[0] = int32(len(s.offsets))
	for i, class := range classes {
		if class >= classExceedsInt8 {
			s.hasRepeats = true
			for range c.countParts(weights, 4*i) {
				s.offsets = append(s.offsets, int32(4*i))
			}
		}
	}
	for maskCount := range maxMaskCount + 1 {
		s.offsets = appendOffsets(s.offsets, classes, classNoMasks+int32(maskCount))
		bounds[maskCount+1] = int32(len(s.offsets))
		// A row takes a broadcast, an XOR for each mask, and two multiplications and an addition for each vector.
		s.instructionCount += int(bounds[maskCount+1]-bounds[maskCount]) * (1 + maskCount + 3*vectorCount)
	}
	s.bounds = append(s.bounds, bounds)
}

// appendOffsets appends the offset of each iteration of selectedClass. The loop has no branch, since classes are unpredictable.
func appendOffsets(offsets, classes []int32, selectedClass int32) []int32 {
	count := len(offsets)
	offsets = slices.Grow(offsets, len(classes))[:count+len(classes)]
	for i, class := range classes {
		offsets[count] = int32(4 * i)
		count += intmath.FromBool(class == selectedClass)
	}
	return offsets[:count]
}

// scheduleKernels analyzes and packs weights for Kernels.int8NonSaturating. A pair of weights is large if their magnitudes
// add up to more than 128.
type scheduleKernels struct {
	// subtractFromBytes subtracts value from each element of bytes, modulo 256.
	subtractFromBytes func(bytes []byte, value byte)
	// classifyIterations reads two vectors' worth of channels, which are channelBytes apart, in full vectors, and writes the class
	// of each iteration. A weight is within int8 if it exceeds minWeight by at most weightSpan, modulo 256. The function
	// prefetches the channels that follow.
	classifyIterations func(classes []int32, weights []byte, channelBytes int, minWeight, weightSpan byte)
	// gatherIterations is indexed by the vector count minus 1, and by the mask count. For each of offsets it writes the weights
	// of that iteration and then their masks, and negates the weights whose inputs a mask complements: the second of each
	// large pair of equal signs. It prefetches as many bytes as it gathers, from the address prefetched on.
	gatherIterations [2][maxMaskCount + 1]func(dst, interleaved []byte, offsets []int32, prefetched *byte)
}

// The classes of iterations. The zero value says that all weights are zero, and classNoMasks+i that they need i masks.
const (
	classNoMasks = 1
	// A class of at least classExceedsInt8 has a weight whose magnitude exceeds 127.
	classExceedsInt8 = 4
)

// weightDecoder interprets a byte that holds a weight minus its zero point, modulo 256.
type weightDecoder struct{ minWeight int }

func newWeightDecoder(a *Arithmetic) weightDecoder {
	minWeight, _ := computeValueRange(a.Weights, a.WeightZeroPoint)
	return weightDecoder{minWeight: int(minWeight)}
}

func (d weightDecoder) decode(b byte) int { return int(b-byte(d.minWeight)) + d.minWeight }

// pairClassifier determines what each iteration of a panel needs in order not to saturate.
type pairClassifier struct {
	weightDecoder
	kernels                 *scheduleKernels
	laneCount, channelBytes int
	// converted has space for the output of convertSegments for two vectors of channels, and for an overread.
	converted []byte
	classes   []int32
}

// pairClassifierPool saves the page faults of new buffers for each layer of a model.
var pairClassifierPool = sync.Pool{New: func() any { return new(pairClassifier) }}

func (k *Kernels) getPairClassifier(a *Arithmetic, channelBytes int) *pairClassifier {
	c, _ := pairClassifierPool.Get().(*pairClassifier)
	laneCount := k.int8NonSaturating.LaneCount
	convertedBytes, classCount := 2*laneCount*channelBytes+4*laneCount, intmath.RoundUp(channelBytes/4, laneCount)
	*c = pairClassifier{
		weightDecoder: newWeightDecoder(a), kernels: &k.scheduleKernels, laneCount: laneCount, channelBytes: channelBytes,
		converted: slices.Grow(c.converted[:0], convertedBytes)[:convertedBytes],
		classes:   slices.Grow(c.classes[:0], classCount)[:classCount],
	}
	return c
}

// classifyIterations returns the class of each iteration of weights, which has the format of c.converted.
func (c *pairClassifier) classifyIterations(weights []byte) []int32 {
	minWeight, maxWeight := max(c.minWeight, -math.MaxInt8), min(c.minWeight+math.MaxUint8, math.MaxInt8)
	c.kernels.classifyIterations(c.classes, weights, c.channelBytes, byte(minWeight), byte(maxWeight-minWeight))
	return c.classes[:c.channelBytes/4]
}

// countParts returns into how many nearly equal parts the weights of the iteration at offset must be divided, so that the
// magnitudes of each pair add up to at most 128 in each part.
func (c *pairClassifier) countParts(weights []byte, offset int) int {
	maxMagnitude := 0
	for channel := range 2 * c.laneCount {
		for pair := range slices.Chunk(weights[channel*c.channelBytes+offset:][:4], 2) {
			first, second := c.decode(pair[0]), c.decode(pair[1])
			maxMagnitude = max(maxMagnitude, max(first, -first)+max(second, -second))
		}
	}
	return intmath.DivideRoundUp(maxMagnitude, math.MaxInt8)
}
