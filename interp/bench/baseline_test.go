package bench

import (
	"errors"
	"testing"
)

func newRecord(isa string, minTime, median float64) *Record {
	timing := Timing{Engine: Engine{ISA: isa, Threads: 1}, Latency: Latency{Min: minTime, Median: median}, MACs: 100}
	return &Record{ModelHash: "1", CPU: CPU{Name: "A", Features: []string{"AVX2"}}, Timings: []Timing{timing}}
}

func TestRegressionMustExceedNoise(t *testing.T) {
	for name, c := range map[string]struct {
		baseline, current *Record
		isRegression      bool
	}{
		"within the minimum noise":  {newRecord("avx2", 100, 100), newRecord("avx2", 104, 104), false},
		"beyond it":                 {newRecord("avx2", 100, 100), newRecord("avx2", 106, 106), true},
		"faster":                    {newRecord("avx2", 100, 100), newRecord("avx2", 50, 50), false},
		"a noisy baseline":          {newRecord("avx2", 100, 130), newRecord("avx2", 125, 160), false},
		"beyond a noisy baseline":   {newRecord("avx2", 100, 130), newRecord("avx2", 140, 175), true},
		"a busy machine":            {newRecord("avx2", 100, 100), newRecord("avx2", 101, 300), false},
		"no instruction set shared": {newRecord("avx2", 100, 100), newRecord("portable", 900, 900), true},
	} {
		if changes := c.current.Compare(c.baseline); len(changes) != 1 || changes[0].IsRegression != c.isRegression {
			t.Errorf("%s: changes are %+v, expected IsRegression %t", name, changes, c.isRegression)
		}
	}
}

func TestOtherModelsAndCPUsAreNotComparable(t *testing.T) {
	for name, c := range map[string]struct {
		change       func(*Record)
		isComparable bool
	}{
		"another core count":        {func(r *Record) { r.CoreCount = 8 }, true},
		"an irrelevant feature":     {func(r *Record) { r.Features = []string{"AVX2", "IBPB"} }, true},
		"no hash":                   {func(r *Record) { r.ModelHash = "" }, true},
		"no hash, and another size": {func(r *Record) { r.ModelHash, r.Timings[0].MACs = "", 5 }, false},
		"another hash":              {func(r *Record) { r.ModelHash = "2" }, false},
		"another name":              {func(r *Record) { r.Name = "B" }, false},
		"another generation":        {func(r *Record) { r.Features = []string{"AVX2", "AVX512F"} }, false},
	} {
		baseline := newRecord("avx2", 1, 1)
		c.change(baseline)
		if err := newRecord("avx2", 1, 1).CheckComparable(baseline); errors.Is(err, ErrNotComparable) == c.isComparable {
			t.Errorf("%s: error is %v", name, err)
		}
	}
}
