package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
)

// Engine is how a model was run.
type Engine struct {
	ISA          string `json:"isa"`
	Threads      int    `json:"threads"`
	Interpreters int    `json:"interpreters"`
}

// Timing is one measurement.
type Timing struct {
	Engine
	Latency
	MACs int64 `json:"macs"`
}

// Record holds the measurements of one model on one machine. It is a subset of the JSON document of `tflrun bench`.
type Record struct {
	// ModelHash is the result of HashModel, or empty if it is unknown.
	ModelHash string `json:"model_hash"`
	Numerics  string `json:"numerics"`
	CPU
	Timings []Timing `json:"sweep"`
}

// HashModel returns a checksum of a model's graphs and constants, and of the signature and input shapes that it was
// compiled for. It does not depend on the file's name, format or metadata.
func HashModel(model *interp.Model) string {
	hash := crc32.NewIEEE()
	_, _ = fmt.Fprintln(hash, model.Subgraph())
	for _, input := range model.Inputs() {
		_, _ = fmt.Fprintln(hash, input.Shape)
	}
	for _, graph := range model.Schema().Subgraphs {
		for _, tensor := range graph.Tensors {
			_, _ = fmt.Fprintln(hash, tensor.Type, tensor.Shape)
			_, _ = hash.Write(tensor.Data)
		}
		for _, op := range graph.Operators {
			_, _ = fmt.Fprintln(hash, op.Name(), op.Inputs, op.Outputs)
		}
	}
	return fmt.Sprintf("%08x", hash.Sum32())
}

// maxRecordBytes is far above the size of a sweep with a profile of each configuration.
const maxRecordBytes = 256 << 20

// ReadRecord reads a file that `tflrun bench --json` wrote.
func ReadRecord(path string) (*Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var document struct {
		Record
		Timing
	}
	if err := json.NewDecoder(text.NewReader(io.LimitReader(file, maxRecordBytes))).Decode(&document); err != nil {
		return nil, fmt.Errorf("%s is not the JSON of a benchmark: %w", path, err)
	}
	if len(document.Timings) == 0 {
		document.Timings = []Timing{document.Timing}
	}
	if slices.ContainsFunc(document.Timings, func(t Timing) bool { return t.Median <= 0 || t.Min < 0 }) {
		return nil, fmt.Errorf("%s is not the JSON of a benchmark: median_us is missing or not positive", path)
	}
	return &document.Record, nil
}

// ErrNotComparable reports records of different models or CPUs.
var ErrNotComparable = errors.New("the baseline is not comparable")

// CheckComparable returns an error that wraps ErrNotComparable unless r has the model and the CPU of baseline. If a
// record has no ModelHash, the models need only have the same number of multiply-accumulates.
func (r *Record) CheckComparable(baseline *Record) error {
	isSameModel := r.ModelHash == baseline.ModelHash
	if r.ModelHash == "" || baseline.ModelHash == "" {
		isSameModel = r.Timings[0].MACs == baseline.Timings[0].MACs
	}
	// Virtual machines give several generations one name. The core count depends on the process, and shows in the thread count.
	identifyCPU := func(c CPU) string {
		return fmt.Sprintf("%s (%s; %d KiB of L2)", c.Name, c.ListInferenceFeatures(), c.L2Bytes>>10)
	}
	switch {
	case !isSameModel:
		return fmt.Errorf("%w: it measured another model, signature or input shape", ErrNotComparable)
	case identifyCPU(r.CPU) != identifyCPU(baseline.CPU):
		return fmt.Errorf("%w: it ran on another CPU, %s, and this is %s", ErrNotComparable, identifyCPU(baseline.CPU), identifyCPU(r.CPU))
	}
	return nil
}

// minNoise covers the differences between processes, such as memory placement, that the runs of one do not show.
const minNoise = 0.05

// Change compares the measurements of one engine with a baseline's.
type Change struct {
	Engine
	BaselineEngine Engine `json:"baseline_engine"`
	// Median and BaselineMedian are the lowest medians of the repeated measurements, in microseconds.
	Median         float64 `json:"median_us"`
	BaselineMedian float64 `json:"baseline_median_us"`
	// Noise is a fraction of the time: the larger of the two sides' distances from the minimum to the typical median.
	Noise float64 `json:"noise"`
	// IsRegression is set if both the median and the minimum grew by more than Noise.
	IsRegression bool `json:"regression"`
}

// timingSummary describes the repeated measurements of one engine.
type timingSummary struct{ minTime, median, noise float64 }

// summarizeTimings reports false if engine was not measured.
func (r *Record) summarizeTimings(engine Engine) (summary timingSummary, isMeasured bool) {
	var minTimes, medians []float64
	for _, timing := range r.Timings {
		if timing.Engine == engine {
			minTimes = append(minTimes, min(cmp.Or(timing.Min, timing.Median), timing.Median))
			medians = append(medians, timing.Median)
		}
	}
	if medians == nil {
		return timingSummary{}, false
	}
	summary = timingSummary{minTime: slices.Min(minTimes), median: slices.Min(medians)}
	if summary.minTime > 0 {
		summary.noise = computeMedian(medians)/summary.minTime - 1
	}
	return summary, true
}

func (r *Record) findFastestEngine() Engine {
	return slices.MinFunc(r.Timings, func(a, b Timing) int { return cmp.Compare(a.Median, b.Median) }).Engine
}

// Compare returns a Change for each engine that both records measured or, if there is none, for the fastest of each.
func (r *Record) Compare(baseline *Record) (changes []Change) {
	addChange := func(engine, baselineEngine Engine) {
		current, _ := r.summarizeTimings(engine)
		previous, isMeasured := baseline.summarizeTimings(baselineEngine)
		if !isMeasured || slices.ContainsFunc(changes, func(c Change) bool { return c.Engine == engine }) {
			return
		}
		noise := max(minNoise, current.noise, previous.noise)
		changes = append(changes, Change{
			Engine: engine, BaselineEngine: baselineEngine, Median: current.median, BaselineMedian: previous.median, Noise: noise,
			IsRegression: current.median > previous.median*(1+noise) && current.minTime > previous.minTime*(1+noise),
		})
	}
	for _, timing := range r.Timings {
		addChange(timing.Engine, timing.Engine)
	}
	if changes == nil {
		addChange(r.findFastestEngine(), baseline.findFastestEngine())
	}
	return changes
}
