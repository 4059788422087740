package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/bench"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

type benchCommand struct {
	*console
	benchFlags

	modelPath string
	inputArgs []string
	// sample holds the inputs, once they are read. peakMemoryBytes is that of the first configuration.
	sample          *inputs.Sample
	peakMemoryBytes int64
	// resizedShapes is nil unless the sample resizes inputs. It then has their shapes, and nil for the others.
	resizedShapes []schema.Shape
	modelHash     string
	// baseline and changes are nil without --baseline.
	baseline *bench.Record
	changes  []bench.Change
}

// measurement is the result for one configuration.
type measurement struct {
	bench.Timing
	Load       float64 `json:"load_us"`
	FirstRun   float64 `json:"first_run_us"`
	ArenaBytes int64   `json:"arena_bytes"`
	OutputHash string  `json:"output_hash"`
	*layerProfile
}

func newBenchCommand(c *console) *cobra.Command {
	b := &benchCommand{console: c}
	cmd := &cobra.Command{
		Use:   "bench MODEL [INPUT...]",
		Short: "Measure latency, memory and the time of each operator",
		Long: `Time a model for about a second, on the first sample of the inputs or on seeded random values.

The flags of TFLite's benchmark_model work too: --graph, --num_threads, --num_runs, --min_secs, --max_secs,
--warmup_runs, --warmup_min_secs, --enable_op_profiling and --signature_to_run_for.`,
		Example: `  tflrun bench model.tflite --threads 1 --profile
  tflrun bench model.tflite --sweep
  tflrun bench model.tflite --benchstat --count 10 > new.txt
  tflrun bench model.tflite --baseline earlier.json
  tflrun bench --graph=model.tflite --num_threads=4 --num_runs=200`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if b.graph != "" {
				args = append([]string{b.graph}, args...)
			}
			if err := requireArgCount(1, -1)(cmd, args); err != nil {
				return err
			}
			if err := b.resolveDefaults(cmd.Flags().Changed); err != nil {
				return err
			}
			b.modelPath = args[0]
			b.inputArgs = args[1:]
			return b.run(cmd.Context())
		},
	}
	b.register(cmd)
	return cmd
}

func (b *benchCommand) run(ctx context.Context) error {
	configurations := b.listConfigurations()
	for _, c := range configurations {
		// Every name is validated before the first measurement.
		if _, err := simd.Lookup(c.isa); c.isa != "" && err != nil {
			return err
		}
	}
	if isPipe(b.modelPath) && b.repeatCount*len(configurations) > 1 {
		return fmt.Errorf("%s is a pipe, but each measurement loads the model again", b.modelPath)
	}
	var err error
	if b.baselinePath != "" {
		if b.baseline, err = bench.ReadRecord(b.baselinePath); err != nil {
			return err
		}
	}
	results, err := b.measureAll(ctx, b.repeatCount)
	if err == nil && b.baseline != nil {
		results, err = b.compareWithBaseline(ctx, results)
	}
	if err != nil {
		return err
	}
	return cmp.Or(b.printReport(results), newRegressionError(b.changes))
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}

// measureAll measures each configuration in turn, roundCount times.
func (b *benchCommand) measureAll(ctx context.Context, roundCount int) (results []*measurement, err error) {
	configurations := b.listConfigurations()
	for range roundCount {
		for _, c := range configurations {
			b.showProgress("measurement", len(results), roundCount*len(configurations))
			if b.sample != nil {
				runtime.GC() // Free the previous model.
			}
			result, err := b.measure(ctx, c)
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
	}
	return results, nil
}

func (b *benchCommand) measure(ctx context.Context, c configuration) (*measurement, error) {
	b.model.isa = c.isa
	b.model.threads = c.threadCount
	model, loadTime, err := b.loadModel()
	if err != nil {
		return nil, err
	}
	m := &measurement{ArenaBytes: model.ArenaBytes()}
	m.Engine = bench.Engine{ISA: model.ISA(), Threads: model.Threads(), Interpreters: b.interpreterCount}
	interpreters := make([]*interp.Interpreter, b.interpreterCount)
	for i := range interpreters {
		start := time.Now()
		it, err := model.NewInterpreter()
		if err != nil {
			return nil, err
		}
		defer it.Close()
		load := bench.Microseconds(loadTime + time.Since(start))
		firstRun, err := b.timeFirstRun(ctx, it)
		if err != nil {
			return nil, err
		}
		interpreters[i] = it
		if i == 0 {
			m.Load, m.FirstRun = load, firstRun
		}
	}
	it := interpreters[0]
	m.OutputHash = fmt.Sprintf("%08x", bench.HashOutputs(it))
	for _, it := range interpreters {
		if err := b.sample.Fill(it); err != nil {
			return nil, err
		}
	}
	for _, operator := range it.Steps() {
		m.MACs += operator.MACs
	}
	if b.modelHash == "" {
		b.modelHash = bench.HashModel(model)
		if b.baseline != nil {
			if err := b.checkBaseline(m); err != nil {
				return nil, err
			}
		}
	}
	if b.peakMemoryBytes == 0 {
		b.peakMemoryBytes = bench.ReadPeakMemory()
	}
	runtime.GC() // Otherwise the garbage of loading could be collected during the measurement.
	if m.Latency, err = bench.Measure(ctx, b.warmup, b.budget, interpreters...); err == nil && b.profile {
		m.layerProfile, err = profileLayers(ctx, b.budget, model, it)
	}
	return m, err
}

// loadModel compiles the model for the input shapes of the sample, and returns the time that this took.
func (b *benchCommand) loadModel() (*interp.Model, time.Duration, error) {
	start := time.Now()
	model, err := b.model.openModel(b.modelPath)
	if err != nil {
		return nil, 0, err
	}
	loadTime := time.Since(start)
	if b.sample == nil {
		if err := b.readSample(model); err != nil {
			return nil, 0, err
		}
	}
	if b.resizedShapes == nil {
		return model, loadTime, nil
	}
	// The arena size and the automatic thread count depend on the input shapes.
	start = time.Now()
	model, err = b.model.compileModel(model.Schema(), interp.WithInputShapes(b.resizedShapes...))
	return model, loadTime + time.Since(start), err
}

// readSample reads the first sample of the inputs, and sets resizedShapes.
func (b *benchCommand) readSample(model *interp.Model) error {
	set, err := b.inputs.open(b.console, model, b.inputArgs)
	if err != nil {
		return err
	}
	defer closeInputs(b.console, set)
	if set.IsSplitBatch() {
		return errors.New("the input batch is too large for one invocation: use a smaller batch")
	}
	if set.Len() > 1 {
		b.notef("timing the first of %d steps", set.Len())
	}
	if b.sample, err = set.Next(); err != nil {
		return err
	}
	isResizable := func(input interp.TensorInfo) bool { return slices.Contains(input.ShapeSignature, -1) }
	if len(b.inputArgs) == 0 || !slices.ContainsFunc(model.Inputs(), isResizable) {
		return nil
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return err
	}
	defer it.Close()
	if err := b.sample.Fill(it); err != nil {
		return err
	}
	for position, input := range model.Inputs() {
		if shape := it.Input(position).Shape(); !slices.Equal(shape, input.Shape) {
			if b.resizedShapes == nil {
				b.resizedShapes = make([]schema.Shape, it.NumInputs())
			}
			b.resizedShapes[position] = slices.Clone(shape)
		}
	}
	return nil
}

// timeFirstRun fills a new interpreter's inputs and returns the time of one invocation in microseconds.
func (b *benchCommand) timeFirstRun(ctx context.Context, it *interp.Interpreter) (float64, error) {
	if err := b.sample.Fill(it); err != nil {
		return 0, err
	}
	start := time.Now()
	err := it.Invoke(ctx)
	return bench.Microseconds(time.Since(start)), err
}
