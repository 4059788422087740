package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/bench"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

const benchModel = digitsDirectory + "int8/model.tflite"

func runBenchJSON(t *testing.T, args ...string) (document map[string]any) {
	t.Helper()
	actual := runTflrun(t, append([]string{"bench", "--json", "--warmup", "1", "--runs", "7"}, args...)...).expect(t, statusOK)
	if err := json.Unmarshal([]byte(actual.stdout), &document); err != nil {
		t.Fatal(err)
	}
	return document
}

func TestBenchJSON(t *testing.T) {
	actual := runBenchJSON(t, benchModel, digitsDirectory+"int8/input_0.npy", "--threads", "2", "--isa", "portable", "--profile")
	for _, key := range []string{"median_us", "p90_us", "p99_us", "load_us", "first_run_us", "arena_bytes", "cpu"} {
		if actual[key] == nil {
			t.Errorf("there is no %s in %v", key, actual)
		}
	}
	reference, err := npy.ReadFile(digitsDirectory + "int8/reference/output_0.npy")
	if err != nil {
		t.Fatal(err)
	}
	const pixels, channels, classes = 8 * 8, 16, 10
	for key, expected := range map[string]any{
		"isa": "portable", "threads": 2.0, "runs": 7.0, "sweep": nil,
		"macs":        float64(pixels*channels*(9+9+channels) + pixels/4*channels*classes),
		"output_hash": fmt.Sprintf("%08x", crc32.ChecksumIEEE(reference.Data[:classes])),
	} {
		if actual[key] != expected {
			t.Errorf("%s is %v, expected %v", key, actual[key], expected)
		}
	}
	if first := actual["operators"].([]any)[0].(map[string]any); first["name"] != "CONV_2D" || first["macs"] != float64(pixels*channels*9) {
		t.Errorf("the first operator is %v", first)
	}
}

func TestBenchSweepsAndRunsInParallel(t *testing.T) {
	actual := runBenchJSON(t, benchModel, "--sweep", "--threads", "1,2", "--parallel", "3")
	sweep := actual["sweep"].([]any)
	if len(sweep) != 2*len(interp.ISAs()) {
		t.Fatalf("there are %d results for %v", len(sweep), interp.ISAs())
	}
	for _, entry := range sweep {
		if result := entry.(map[string]any); result["output_hash"] != actual["output_hash"] || result["runs"] != 21.0 {
			t.Errorf("unexpected result %v", result)
		}
	}
}

func TestBenchTakesBenchmarkModelFlags(t *testing.T) {
	runTflrun(t, "bench", "--graph="+benchModel, "--num_threads=1", "--num_runs=5", "--warmup_runs=0", "--enable_op_profiling=true").
		expect(t, statusOK, "1 thread\n", "runs      5,", "DEPTHWISE_CONV_2D", "GMAC/s")
	runTflrun(t, "bench", "--graph", benchModel, "--min_secs=1e-2", "--max_secs=1", "--warmup_min_secs=0").expect(t, statusOK, "median")
}

func TestBenchmarkModelFlagValues(t *testing.T) {
	const warmupTime, maxTime = 100 * time.Millisecond, 10 * time.Second
	defaultWarmup := bench.Budget{RunCount: 1, MinTime: warmupTime}
	defaultBudget := bench.Budget{RunCount: 10, MinTime: time.Second, MaxTime: maxTime}
	for _, test := range []struct {
		args           string
		threadCount    int
		warmup, budget bench.Budget
	}{
		{"--num_threads=-1", 1, defaultWarmup, defaultBudget},
		{"--num_threads=0", 1, defaultWarmup, defaultBudget},
		{"--num_threads=3", 3, defaultWarmup, defaultBudget},
		{"--min_secs=1e-1", interp.AutoThreads, defaultWarmup, bench.Budget{RunCount: 10, MinTime: time.Second / 10, MaxTime: maxTime}},
		{"--num_runs=0 --min_secs=2", interp.AutoThreads, defaultWarmup, bench.Budget{RunCount: 1, MinTime: 2 * time.Second}},
		{"--num_runs=010 --min_secs=-1 --warmup_runs=-1 --warmup_min_secs=-1", interp.AutoThreads, bench.Budget{}, bench.Budget{RunCount: 10}},
		{
			"--min_secs=2 --max_secs=1E0", interp.AutoThreads,
			bench.Budget{RunCount: 1, MinTime: warmupTime, MaxTime: time.Second},
			bench.Budget{RunCount: 10, MinTime: 2 * time.Second, MaxTime: time.Second},
		},
	} {
		var f benchFlags
		cmd := &cobra.Command{}
		f.register(cmd)
		if err := cmp.Or(cmd.ParseFlags(strings.Fields(test.args)), f.resolveDefaults(cmd.Flags().Changed)); err != nil {
			t.Fatalf("%s: %v", test.args, err)
		}
		threadCount := f.listConfigurations()[0].threadCount
		if threadCount != test.threadCount || f.warmup != test.warmup || f.budget != test.budget {
			t.Errorf("%d threads, warm-up %+v, budget %+v; expected %+v", threadCount, f.warmup, f.budget, test)
		}
	}
}

func TestBenchstatLines(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1}}))
	actual := runTflrun(t, "bench", model, "--benchstat", "--count", "3", "--runs", "4", "--warmup", "0").expect(t, statusOK)
	line := regexp.MustCompile(`(?m)^BenchmarkInvoke/model=\S+ 4 [\d.]+ ns/op( [\d.]+ \S+)+$`)
	if len(line.FindAllString(actual.stdout, -1)) != 3 {
		t.Error(actual.stdout)
	}
}

func TestBenchRejectsInvalidFlags(t *testing.T) {
	for text, args := range map[string][]string{
		"at least 1":          {"--runs", "0"},
		"negative":            {"--warmup", "-1"},
		"--parallel":          {"--parallel", "0"},
		"expected a time":     {"--min-time", "-1"},
		"is above --max-time": {"--min-time", "2", "--max-time", "1s"},
		"cannot be combined":  {"--benchstat", "--json"},
		"list such as":        {"--threads", "1,x"},
		"quantum":             {"--isa", "portable,quantum"},
		"unknown flag":        {"--use_gpu=true"},
	} {
		runTflrun(t, append([]string{"bench", benchModel}, args...)...).expect(t, statusBadInput, text)
	}
	runTflrun(t, "bench").expect(t, statusBadInput, "usage")
}

func TestBenchStopsWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1}}))
	if status := execute(ctx, []string{"bench", model, "--min-time", "1h"}, io.Discard, io.Discard); status != statusInterrupted {
		t.Errorf("status %d", status)
	}
}

// The baselines' times are so extreme that the statuses do not depend on the machine.
func TestBenchBaseline(t *testing.T) {
	document := runBenchJSON(t, benchModel)
	runAgainst := func(model string, microseconds float64, args ...string) commandResult {
		document["min_us"], document["median_us"] = microseconds, microseconds
		content, err := json.Marshal(document)
		if err != nil {
			t.Fatal(err)
		}
		baseline := testfiles.WriteFile(t, "baseline.json", append([]byte("\ufeff"), content...))
		return runTflrun(t, append([]string{"bench", model, "--runs", "7", "--warmup", "1", "--baseline", baseline}, args...)...)
	}
	runAgainst(benchModel, 1e9).expect(t, statusOK, "baseline 1000 s")
	runAgainst(benchModel, 1e-9, "--json").expect(t, statusMismatch, "regression on", `"regression": true`)
	runAgainst(digitsDirectory+"float/model.tflite", 1e9).expect(t, statusBadInput, "another model")
	document["cpu"] = "another"
	runAgainst(benchModel, 1e9).expect(t, statusBadInput, "another CPU", "--force-baseline")
	runAgainst(benchModel, 1e9, "--force-baseline").expect(t, statusOK, "another CPU")
	runTflrun(t, "bench", benchModel, "--baseline", testfiles.WriteFile(t, "x.json", []byte("{}"))).expect(t, statusBadInput, "median_us")
}
