// Package bench measures models: their latency, the time of each layer, and the machine that they run on.
package bench

import (
	"context"
	"errors"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tflrun/tflrun/interp"
)

// Budget bounds a measurement: at least Runs times and for MinTime. If MaxTime is set, no run starts after it.
type Budget struct {
	RunCount         int64
	MinTime, MaxTime time.Duration
}

func (b Budget) isExhausted(runCount int64, elapsed time.Duration) bool {
	return runCount >= b.RunCount && elapsed >= b.MinTime || b.MaxTime > 0 && elapsed >= b.MaxTime
}

// Latency describes the time of one invocation, in microseconds.
type Latency struct {
	Median float64 `json:"median_us"`
	P90    float64 `json:"p90_us"`
	P99    float64 `json:"p99_us"`
	Min    float64 `json:"min_us"`
	Mean   float64 `json:"mean_us"`
	Max    float64 `json:"max_us"`
	// RunCount counts the timed invocations of all interpreters, and RunsPerSecond is their rate.
	RunCount      int64   `json:"runs"`
	RunsPerSecond float64 `json:"runs_per_second"`
	// BatchSize is the number of invocations per sample. It is above 1 if one is too short for the clock's resolution.
	BatchSize int64 `json:"runs_per_sample"`
}

// Microseconds converts a duration without rounding it.
func Microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// Measure warms up each interpreter on the inputs that it holds, and then times them concurrently.
// At least one invocation of each is timed. Disposable inputs are restored after each, outside the measured time.
func Measure(ctx context.Context, warmup, budget Budget, interpreters ...*interp.Interpreter) (Latency, error) {
	if len(interpreters) == 0 {
		return Latency{}, errors.New("bench.Measure requires at least one interpreter")
	}
	snapshots := make([]*inputSnapshot, len(interpreters))
	for i, it := range interpreters {
		var err error
		if snapshots[i], err = snapshotInputs(it); err != nil {
			return Latency{}, err
		}
	}
	capacity := max(1, maxSampleCount/len(interpreters))
	samplers := make([]sampler, len(interpreters))
	errs := make([]error, len(interpreters))
	var warmedUp, done sync.WaitGroup
	warmedUp.Add(len(interpreters))
	for i, it := range interpreters {
		done.Go(func() {
			invoke := func() error { return it.Invoke(ctx) }
			inputs := snapshots[i]
			var discarded sampler
			if !warmup.isExhausted(0, 0) {
				errs[i] = discarded.collectSamples(warmup, invoke, inputs)
			}
			warmedUp.Done()
			warmedUp.Wait()
			if errs[i] == nil {
				samplers[i] = sampler{capacity: capacity, batchSize: discarded.batchSize}
				errs[i] = samplers[i].collectSamples(budget, invoke, inputs)
			}
		})
	}
	done.Wait()
	for _, err := range errs {
		if err != nil {
			return Latency{}, err
		}
	}
	return computeLatency(samplers), nil
}

const (
	// minTicksPerSample keeps the clock's overhead and quantization error near 1% of a sample.
	minTicksPerSample = 100
	// maxSampleCount bounds the samples that are kept of all interpreters together.
	maxSampleCount = 1 << 17
)

// measureClock returns the overhead of reading the clock, and its resolution.
var measureClock = sync.OnceValue(func() (c struct{ overhead, resolution time.Duration }) {
	start := time.Now()
	var overheads, ticks []time.Duration
	for range 15 {
		first := time.Since(start)
		next := time.Since(start)
		overheads = append(overheads, next-first)
		for next == first {
			next = time.Since(start)
		}
		ticks = append(ticks, next-first)
	}
	c.overhead, c.resolution = computeMedian(overheads), computeMedian(ticks)
	return c
})

// sampler collects the times of one interpreter's invocations, in microseconds.
type sampler struct {
	// reservoir holds up to capacity of the sampleCount samples (reservoir sampling), so that memory is bounded.
	reservoir                        []float64
	capacity                         int
	sampleCount, runCount, batchSize int64
	minTime, maxTime, totalTime      float64
	elapsed                          time.Duration
}

func (s *sampler) collectSamples(budget Budget, invoke func() error, inputs *inputSnapshot) error {
	minSampleTime := minTicksPerSample * measureClock().resolution
	getRestoreTime := sync.OnceValue(inputs.measureRestoreTime)
	s.batchSize = max(s.batchSize, 1)
	s.minTime = math.Inf(1)
	start := time.Now()
	for s.runCount == 0 || !budget.isExhausted(s.runCount, s.elapsed) {
		batchSize := s.batchSize
		if budget.MinTime == 0 {
			batchSize = max(1, min(batchSize, budget.RunCount-s.runCount))
		}
		begin := time.Since(start)
		for run := range batchSize {
			if run > 0 {
				inputs.restore()
			}
			if err := invoke(); err != nil {
				return err
			}
		}
		s.elapsed = time.Since(start)
		batchTime := s.elapsed - begin
		inputs.restore()
		netTime := Microseconds(batchTime - measureClock().overhead)
		if batchSize > 1 {
			netTime -= float64(batchSize-1) * getRestoreTime()
		}
		s.addSample(max(0, netTime)/float64(batchSize), batchSize)
		if batchTime < minSampleTime && batchSize == s.batchSize {
			s.batchSize *= 2
		}
	}
	return nil
}

func (s *sampler) addSample(runTime float64, runCount int64) {
	s.sampleCount++
	s.runCount += runCount
	s.totalTime += runTime * float64(runCount)
	s.minTime, s.maxTime = min(s.minTime, runTime), max(s.maxTime, runTime)
	if len(s.reservoir) < s.capacity {
		s.reservoir = append(s.reservoir, runTime)
		return
	}
	index := rand.Int64N(s.sampleCount)
	if index < int64(s.capacity) {
		s.reservoir[index] = runTime
	}
}

func computeLatency(samplers []sampler) Latency {
	l := Latency{Min: math.Inf(1)}
	var times []float64
	var maxElapsed time.Duration
	for _, s := range samplers {
		times = append(times, s.reservoir...)
		l.RunCount += s.runCount
		l.BatchSize = max(l.BatchSize, min(s.batchSize, s.runCount))
		l.Min, l.Max = min(l.Min, s.minTime), max(l.Max, s.maxTime)
		l.Mean += s.totalTime
		maxElapsed = max(maxElapsed, s.elapsed)
	}
	l.Mean = min(max(l.Mean/float64(l.RunCount), l.Min), l.Max)
	l.RunsPerSecond = float64(l.RunCount) / max(maxElapsed, measureClock().resolution).Seconds()
	l.Median = computeMedian(times)
	l.P90, l.P99 = getPercentile(times, 90), getPercentile(times, 99)
	return l
}

// computeMedian sorts its argument.
func computeMedian[T ~int64 | ~float64](values []T) T {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// getPercentile returns the nearest-rank percentile of sorted values.
func getPercentile(sorted []float64, percent int64) float64 {
	return sorted[(int64(len(sorted))*percent+99)/100-1]
}

// HashOutputs returns the CRC-32 (IEEE) of the bytes of all outputs, in order. The strings of an output are joined by NUL.
func HashOutputs(it *interp.Interpreter) (hash uint32) {
	for position := range it.NumOutputs() {
		data := it.Output(position).Bytes()
		if values, err := it.Output(position).Strings(); err == nil {
			data = []byte(strings.Join(values, "\x00"))
		}
		hash = crc32.Update(hash, crc32.IEEETable, data)
	}
	return hash
}
