package strided

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
)

const (
	maxTapCount = 8
	// unusedIndex plus a byte's position leaves that byte to another tap: 128-bit shuffles zero it, and VBMI permutes keep
	// it.
	unusedIndex = 0xc0
	// noSource marks a byte of the destination that needs no further tap.
	noSource = math.MaxInt
)

// shuffler holds the kernels for one vector width, indexed by their tap count minus one.
type shuffler struct {
	bytes   int
	kernels [maxTapCount]func(dst, src *byte, s *shuffle, lines, iterationCount int)
}

// hasLaneMasks reports whether the kernels can load and store a partial vector.
func (v *shuffler) hasLaneMasks() bool { return v.bytes == cacheLineBytes }

// shuffle produces one destination vector per iteration from the bytes of a few source vectors, its taps. It serves short
// runs in a periodic pattern: interleaving and deinterleaving a few channels, reversal, and subsampling or upsampling by
// two.
type shuffle struct {
	// indices holds, for each tap, the index of its byte that goes to each destination byte.
	indices [maxTapCount][cacheLineBytes]byte
	// taps and dst are byte offsets within one iteration.
	taps                            [maxTapCount]int
	dst, dstIncrement, srcIncrement int
	lines                           Axis
	// read and written have a bit for each byte of the first tap and of the destination that a masked kernel accesses.
	read, written uint64
	kernel        func(dst, src *byte, s *shuffle, lines, iterationCount int)
}

// shufflePlan copies a grid as lines of positions, each of which holds a group of runs.
type shufflePlan struct {
	lines, positions, group Axis
	runBytes                int
	// period is the number of positions in one iteration.
	period, vectorBytes int
	shuffles            []shuffle
}

func (t *Kernels) planShuffle(g grid) gridKernel {
	// Planning costs as much as copying this many runs.
	const minRunCount = 64
	if g.rows.Count*g.columns.Count < minRunCount {
		return nil
	}
	one := Axis{Count: 1}
	for i := range slices.Backward(t.shufflers) {
		for _, s := range []shufflePlan{
			{lines: one, positions: g.rows, group: g.columns, runBytes: g.runBytes},
			{lines: g.rows, positions: g.columns, group: one, runBytes: g.runBytes},
		} {
			v := &t.shufflers[i]
			if s.choosePeriod(v) && s.plan(v) {
				return func(dst, src unsafe.Pointer, _ grid) { s.copy(dst, src) }
			}
		}
	}
	return nil
}

// sourceExtent returns the number of source bytes from the first to the last that one iteration reads.
func (s *shufflePlan) sourceExtent() int {
	return (s.period-1)*max(s.positions.SrcStride, -s.positions.SrcStride) + (s.group.Count-1)*max(s.group.SrcStride, -s.group.SrcStride) + s.runBytes
}

func (s *shufflePlan) choosePeriod(v *shuffler) bool {
	stride := s.positions.DstStride
	switch {
	case s.positions.Count == 1:
		return false
	case v.hasLaneMasks():
		s.period = min(v.bytes/stride, s.positions.Count)
		return s.period > 0
	case s.runBytes >= v.bytes/2 || s.group.Count > maxTapCount || stride != s.group.Count*s.runBytes:
		return false
	}
	// An iteration writes full vectors, and covers enough of the source that no tap reads beyond it.
	for s.period = 1; s.period <= min(s.positions.Count, v.bytes); s.period *= 2 {
		if s.period*s.positions.DstStride%v.bytes == 0 && s.sourceExtent() >= v.bytes {
			return true
		}
	}
	return false
}

// computeSourceOffsets returns the source offset of each byte of the vectors that one iteration writes.
func (s *shufflePlan) computeSourceOffsets(vectorBytes int) []int {
	sources := slices.Repeat([]int{noSource}, intmath.RoundUp(s.period*s.positions.DstStride, vectorBytes))
	for position := range s.period {
		for c := range s.group.Count {
			for i := range s.runBytes {
				sources[position*s.positions.DstStride+c*s.group.DstStride+i] = position*s.positions.SrcStride + c*s.group.SrcStride + i
			}
		}
	}
	return sources
}

// plan reports false if moving each run on its own is quicker.
func (s *shufflePlan) plan(v *shuffler) bool {
	maxProfitableTapCount := v.bytes / s.runBytes
	if v.hasLaneMasks() {
		maxProfitableTapCount = (s.period*s.group.Count - 4) / 2 // a masked store costs four runs, and a wide load two
	}
	if maxProfitableTapCount <= 0 {
		return false
	}
	sources, read := s.computeSourceOffsets(v.bytes), min(s.sourceExtent(), v.bytes)
	lastTap := slices.Min(sources) + s.sourceExtent() - read
	s.shuffles, s.vectorBytes = make([]shuffle, len(sources)/v.bytes), v.bytes
	for i := range s.shuffles {
		current := &s.shuffles[i]
		current.dst, current.dstIncrement, current.srcIncrement = i*v.bytes, s.period*s.positions.DstStride, s.period*s.positions.SrcStride
		current.lines, current.read = s.lines, 1<<read-1
		taps := current.chooseTaps(sources[current.dst:][:v.bytes], lastTap)
		if taps > min(maxTapCount, maxProfitableTapCount) {
			return false
		}
		current.kernel = v.kernels[taps-1]
	}
	return true
}

// chooseTaps covers the source offsets with taps that start at or before lastTap, and returns their number, or more than
// maxTapCount. It clobbers sources.
func (v *shuffle) chooseTaps(sources []int, lastTap int) int {
	for tap := range maxTapCount {
		v.taps[tap] = min(slices.Min(sources), lastTap)
		for i, source := range sources {
			v.indices[tap][i] = unusedIndex + byte(i)
			if source < v.taps[tap]+len(sources) {
				v.indices[tap][i], sources[i] = byte(source-v.taps[tap]), noSource
				v.written |= 1 << i
			}
		}
		if slices.Min(sources) == noSource {
			return tap + 1
		}
	}
	return maxTapCount + 1
}

func (s *shufflePlan) copy(dst, src unsafe.Pointer) {
	// Every shuffle passes over a batch while it is in cache. So does every line, since lines may share their source.
	batchIterationCount := 8 << 10 / s.vectorBytes
	batch := batchIterationCount * s.period
	for position, count := 0, 0; position < s.positions.Count; position += count {
		count = chooseBlockLength(s.positions.Count-position, batch, s.period)
		iterationCount := count / s.period
		for line, batchLines := 0, batchIterationCount/iterationCount; line < s.lines.Count; line += batchLines {
			lines := min(batchLines, s.lines.Count-line)
			s.runShuffles(dst, src, line, position, lines, iterationCount)
			if iterationCount*s.period < count {
				s.runShuffles(dst, src, line, position+count-s.period, lines, 1) // it overlaps the iteration before it
			}
		}
	}
}

func (s *shufflePlan) runShuffles(dst, src unsafe.Pointer, line, position, lines, iterationCount int) {
	to, from := offsetPointer(dst, line*s.lines.DstStride+position*s.positions.DstStride), offsetPointer(src, line*s.lines.SrcStride+position*s.positions.SrcStride)
	for i := range s.shuffles {
		s.shuffles[i].kernel(to, from, &s.shuffles[i], lines, iterationCount)
	}
}
