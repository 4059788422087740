package main

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/bench"
)

// benchFlags configure what to measure, and for how long.
type benchFlags struct {
	model  *modelFlags
	inputs *inputFlags

	graph                     string
	warmup, budget            bench.Budget
	threadCounts              threadListFlag
	interpreterCount          int
	profile, sweep, benchstat bool
	repeatCount               int
	baselinePath              string
	forcesBaseline            bool
}

const maxInterpreterCount = 1024

func (f *benchFlags) register(cmd *cobra.Command) {
	f.warmup.MinTime = 100 * time.Millisecond
	f.budget.MinTime = time.Second
	f.budget.MaxTime = 10 * time.Second
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.profile, "profile", false, "also time each operator")
	flags.BoolVar(&f.sweep, "sweep", false, "try each instruction set and 1, 2, 4... threads, unless --isa or --threads names them")
	flags.IntVar(&f.interpreterCount, "parallel", 1, "run `N` interpreters concurrently, by default on one thread each")
	flags.Int64Var(&f.budget.RunCount, "runs", 10, "time at least `N` runs; exactly N if no time is given")
	flags.Var((*durationFlag)(&f.budget.MinTime), "min-time", "run for at least this `time`, such as 200ms or 5")
	flags.Var((*durationFlag)(&f.budget.MaxTime), "max-time", "stop after this `time`, even if --runs is not reached")
	flags.Int64Var(&f.warmup.RunCount, "warmup", 1, "after the first run, warm up with at least `N` more; exactly N if no time is given")
	flags.Var((*durationFlag)(&f.warmup.MinTime), "warmup-time", "warm up for at least this `time`")
	flags.BoolVar(&f.benchstat, "benchstat", false, "print lines for benchstat")
	flags.IntVar(&f.repeatCount, "count", 1, "repeat each measurement `N` times")
	flags.StringVar(&f.baselinePath, "baseline", "", "exit with status 1 if the model is slower than in this `file` from --json, beyond the noise")
	flags.BoolVar(&f.forcesBaseline, "force-baseline", false, "compare with a baseline of another model or CPU")
	flags.StringVar(&f.graph, "graph", "", "the model `file`, in place of MODEL")
	f.model = addModelFlags(cmd)
	f.model.addKeepInputsFlag(cmd)
	threads := flags.Lookup("threads")
	threads.Value = &f.threadCounts
	threads.DefValue = ""
	threads.Usage = "use `N` threads, or each of a list such as 1,2,4 (default: chosen for the model and the CPU)"
	flags.Lookup("isa").Usage = "use this instruction `set`, or each of a list such as portable,avx2 (default: the fastest)"
	f.inputs = addInputFlags(cmd, f.model).addRandomFlags(1)
	flags.Lookup("steps").Hidden = true // Only the first sample is timed.
	addBenchmarkModelFlags(flags)
}

// resolveDefaults validates the flags, and clears each default that would override a flag that was given.
func (f *benchFlags) resolveDefaults(isGiven func(name string) bool) error {
	// In benchmark_model, the maximum time overrides the minimum, and also bounds the warm-up.
	maxTimeOverrides := isGiven("max_secs")
	switch {
	case f.budget.RunCount < 1 || f.repeatCount < 1:
		return fmt.Errorf("--runs and --count must be at least 1, got %d and %d", f.budget.RunCount, f.repeatCount)
	case f.warmup.RunCount < 0:
		return fmt.Errorf("--warmup must not be negative, got %d", f.warmup.RunCount)
	case f.interpreterCount < 1 || f.interpreterCount > maxInterpreterCount:
		return fmt.Errorf("--parallel must be from 1 to %d, got %d", maxInterpreterCount, f.interpreterCount)
	case isGiven("max-time") && f.budget.MaxTime == 0:
		return errors.New("--max-time must be above 0")
	case isGiven("min-time") && isGiven("max-time") && f.budget.MinTime > f.budget.MaxTime && !maxTimeOverrides:
		return fmt.Errorf("--min-time %v is above --max-time %v", f.budget.MinTime, f.budget.MaxTime)
	case f.forcesBaseline && f.baselinePath == "":
		return errors.New("--force-baseline requires --baseline")
	case f.benchstat && (f.profile || isGiven("json")):
		return errors.New("--benchstat cannot be combined with --profile or --json")
	}
	if maxTimeOverrides {
		f.warmup.MaxTime = f.budget.MaxTime
	}
	if isGiven("runs") && !isGiven("min-time") {
		f.budget.MinTime = 0
	}
	if !isGiven("max-time") && (isGiven("runs") || f.budget.MinTime > f.budget.MaxTime) {
		f.budget.MaxTime = 0
	}
	if isGiven("warmup") && !isGiven("warmup-time") {
		f.warmup.MinTime = 0
	}
	return nil
}

// configuration is one combination to measure. Zero values select interp's defaults.
type configuration struct {
	isa         string
	threadCount int
}

func (f *benchFlags) listConfigurations() (all []configuration) {
	isas := strings.Split(f.model.isa, ",")
	threads := []int(f.threadCounts)
	if f.sweep && f.model.isa == "" {
		isas = interp.ISAs()
		slices.Reverse(isas)
	}
	coreCount := max(1, runtime.GOMAXPROCS(0)/f.interpreterCount)
	switch {
	case threads != nil:
	case f.sweep:
		for n := 1; n < coreCount; n *= 2 {
			threads = append(threads, n)
		}
		threads = append(threads, coreCount)
	case f.interpreterCount > 1:
		threads = []int{1}
	default:
		threads = []int{interp.AutoThreads}
	}
	for _, isa := range isas {
		for _, n := range threads {
			all = append(all, configuration{strings.TrimSpace(isa), n})
		}
	}
	return all
}

// threadListFlag is a flag such as 1,2,4. 0 and -1 select the default.
type threadListFlag []int

func (*threadListFlag) String() string { return "" }
func (*threadListFlag) Type() string   { return "counts" }

func (l *threadListFlag) Set(text string) error {
	*l = nil
	for part := range strings.SplitSeq(text, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(part))
		if err != nil || n < -1 {
			return errors.New("expected a number of threads, or a list such as 1,2,4")
		}
		*l = append(*l, max(n, interp.AutoThreads))
	}
	return nil
}

// durationFlag is a duration such as 200ms, or a number of seconds.
type durationFlag time.Duration

func (s *durationFlag) String() string { return time.Duration(*s).String() }
func (*durationFlag) Type() string     { return "time" }

func (s *durationFlag) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil {
		duration, err = parseSeconds(text)
	}
	if err != nil || duration < 0 {
		return errors.New("expected a time such as 200ms or 5s")
	}
	*s = durationFlag(duration)
	return nil
}

// parseSeconds parses a finite floating-point number of seconds. It saturates at 100 years.
func parseSeconds(text string) (time.Duration, error) {
	const maxSeconds = 100 * 365 * 24 * 3600
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(seconds) || math.IsInf(seconds, 0) {
		return 0, errors.New("expected a number of seconds")
	}
	return time.Duration(math.Round(min(max(seconds, -maxSeconds), maxSeconds) * float64(time.Second))), nil
}

// addBenchmarkModelFlags adds the flags of TFLite's benchmark_model. Each translates its value and sets another flag.
func addBenchmarkModelFlags(flags *pflag.FlagSet) {
	// benchmark_model treats counts and times below the minimum as the minimum.
	clampCount := func(minCount int64) func(string) (string, error) {
		return func(text string) (string, error) {
			count, err := strconv.ParseInt(text, 10, 32)
			return strconv.FormatInt(max(count, minCount), 10), err
		}
	}
	clampTime := func(minTime time.Duration) func(string) (string, error) {
		return func(text string) (string, error) {
			duration, err := parseSeconds(text)
			return max(duration, minTime).String(), err
		}
	}
	unchanged := func(text string) (string, error) { return text, nil }
	for _, alias := range []struct {
		name, target string
		translate    func(string) (string, error)
	}{
		{"num_threads", "threads", translateNumThreads},
		{"num_runs", "runs", clampCount(1)},
		{"min_secs", "min-time", clampTime(0)},
		{"max_secs", "max-time", clampTime(time.Nanosecond)},
		{"warmup_runs", "warmup", clampCount(0)},
		{"warmup_min_secs", "warmup-time", clampTime(0)},
		{"enable_op_profiling", "profile", unchanged},
		{"signature_to_run_for", "signature", unchanged},
	} {
		flags.Func(alias.name, "", func(text string) error {
			value, err := alias.translate(text)
			if err != nil {
				return err
			}
			return flags.Set(alias.target, value)
		})
		flag := flags.Lookup(alias.name)
		flag.Hidden = true
		flag.NoOptDefVal = flags.Lookup(alias.target).NoOptDefVal
	}
}

// translateNumThreads maps -1 and 0, with which TFLite runs on one thread, to 1.
func translateNumThreads(text string) (string, error) {
	if count, err := strconv.Atoi(text); err == nil && (count == -1 || count == 0) {
		return "1", nil
	}
	return text, nil
}
