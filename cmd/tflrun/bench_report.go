package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp/bench"
)

// benchDocument is the document of bench --json. The embedded measurement is the fastest one.
type benchDocument struct {
	Model     string `json:"model"`
	ModelHash string `json:"model_hash"`
	Version   string `json:"version"`
	Numerics  string `json:"numerics"`
	*measurement
	PeakMemory int64 `json:"peak_memory_bytes,omitempty"`
	bench.CPU
	Sweep    []*measurement `json:"sweep,omitempty"`
	Baseline []bench.Change `json:"baseline,omitempty"`
}

func (b *benchCommand) printReport(results []*measurement) error {
	cpu := bench.DetectCPU()
	fastest := slices.MinFunc(results, func(a, b *measurement) int { return cmp.Compare(a.Median, b.Median) })
	switch {
	case b.json:
		if len(results) == 1 && !b.sweep {
			results = nil
		}
		return b.printJSON(benchDocument{
			Model: b.modelPath, ModelHash: b.modelHash, Version: formatVersion(), Numerics: b.model.numerics,
			measurement: fastest, PeakMemory: b.peakMemoryBytes, CPU: cpu, Sweep: results, Baseline: b.changes,
		})
	case b.benchstat:
		b.printBenchstat(cpu, results)
		return nil
	}
	b.printf("model     %s, %sMAC, %s numerics\n", b.modelPath, formatWithUnit(float64(fastest.MACs), 1000, " ", " k", " M", " G"), b.model.numerics)
	b.printf("cpu       %s\n", describeCPU(cpu))
	if len(results) == 1 {
		b.printMeasurement(fastest)
	} else {
		b.printSweep(results)
	}
	for _, change := range b.changes {
		b.printf("change    %s\n", describeChange(change))
	}
	for _, m := range results {
		if m.layerProfile != nil {
			b.printLayers(m)
		}
	}
	return nil
}

func describeCPU(cpu bench.CPU) string {
	parts := []string{cpu.Name, text.FormatCount(cpu.CoreCount, "core", "cores")}
	for level, size := range []int{cpu.L1Bytes, cpu.L2Bytes, cpu.L3Bytes} {
		if size > 0 {
			parts = append(parts, fmt.Sprintf("L%d %s", level+1, formatBytes(int64(size))))
		}
	}
	if features := cpu.ListInferenceFeatures(); features != "" {
		parts = append(parts, features)
	}
	return strings.Join(parts, ", ")
}

func (b *benchCommand) printMeasurement(m *measurement) {
	b.printf("engine    %s\n", formatEngine(m.Engine))
	b.printf("latency   median %s, p90 %s, p99 %s\n", formatDuration(m.Median), formatDuration(m.P90), formatDuration(m.P99))
	b.printf("          min %s, mean %s, max %s\n", formatDuration(m.Min), formatDuration(m.Mean), formatDuration(m.Max))
	b.printf("runs      %d, %.1f a second", m.RunCount, m.RunsPerSecond)
	if m.BatchSize > 1 {
		b.printf(", timed %d at a time", m.BatchSize)
	}
	b.printf("\nstart     load %s, first run %s\n", formatDuration(m.Load), formatDuration(m.FirstRun))
	b.printf("memory    arena %s", formatBytes(m.ArenaBytes))
	if b.peakMemoryBytes > 0 {
		b.printf(", process peak %s", formatBytes(b.peakMemoryBytes))
	}
	b.printf("\noutputs   crc32 %s\n", m.OutputHash)
}

func (b *benchCommand) printSweep(results []*measurement) {
	rows := [][]any{nil, {"isa", "threads", "median", "p90", "p99", "runs/s", "load", "first run", "arena", "outputs"}}
	for _, m := range results {
		rows = append(rows, []any{
			m.ISA, m.Threads, formatDuration(m.Median), formatDuration(m.P90), formatDuration(m.P99), fmt.Sprintf("%.1f", m.RunsPerSecond),
			formatDuration(m.Load), formatDuration(m.FirstRun), formatBytes(m.ArenaBytes), m.OutputHash,
		})
	}
	b.printColumns("<>>>>>>>><", rows)
}

func (b *benchCommand) printBenchstat(cpu bench.CPU, results []*measurement) {
	b.printf("goos: %s\ngoarch: %s\ncpu: %s\n", runtime.GOOS, runtime.GOARCH, cpu.Name)
	name := strings.TrimSuffix(filepath.Base(b.modelPath), filepath.Ext(b.modelPath))
	if absolutePath, err := filepath.Abs(b.modelPath); err == nil && name == "model" {
		name = filepath.Base(filepath.Dir(absolutePath)) // A case is named after its directory.
	}
	// A space would end the name, and a slash would split it.
	name = strings.Join(strings.FieldsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || r == '/' }), "_")
	for _, m := range results {
		b.printf("BenchmarkInvoke/model=%s/isa=%s/threads=%d", name, m.ISA, m.Threads)
		if m.Interpreters > 1 {
			b.printf("/parallel=%d", m.Interpreters)
		}
		b.printf(" %d %.1f ns/op %.1f p99-ns/op %.0f load-ns %d arena-B\n", m.RunCount, m.Median*1e3, m.P99*1e3, m.Load*1e3, m.ArenaBytes)
	}
}
