package graph_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/interp/internal/passes"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// countCycles returns the estimated cycles of all jobs of one invocation, and the sum over the jobs of those of the busiest
// thread.
func countCycles(t *testing.T, model *schema.Model, isa *simd.ISA, threadCount int) (total, criticalPath float64) {
	t.Helper()
	module := graph.NewModule(model, graph.Config{
		Operators: ops.All(), Optimize: passes.Optimize, Numerics: pal.Profiles()[0], ISA: isa, ThreadCount: threadCount,
	})
	var shapes []schema.Shape
	for _, index := range model.Subgraphs[0].Inputs {
		shapes = append(shapes, model.Subgraphs[0].Tensors[index].Shape)
	}
	program, err := module.Compile(0, shapes, false)
	if err != nil {
		t.Fatal(err)
	}
	executor := graph.NewExecutor(module, threadCount)
	defer executor.Close()
	instance, err := executor.NewInstance(program, nil)
	if err != nil {
		t.Fatal(err)
	}
	instance.InterceptJobs(func(job *ops.Job) {
		total += float64(job.ItemCount) * job.CyclesPerItem
		criticalPath += float64(intmath.DivideRoundUp(job.ItemCount, threadCount)) * job.CyclesPerItem
	})
	if err := instance.Invoke(t.Context(), graph.Instrumentation{}); err != nil {
		t.Fatal(err)
	}
	return total, criticalPath
}

// TestCorpusLoadBalance checks the parallel efficiency that the item counts allow, for the models that take milliseconds.
func TestCorpusLoadBalance(t *testing.T) {
	const minModelCycles = 1e6
	// Tiles depend on the instruction set, so the bounds are for one.
	isa, err := simd.Lookup("avx2")
	if err != nil {
		t.Skip(err)
	}
	paths, err := filepath.Glob(shared.Path(t, "corpus", "*", "model.tflite"))
	if err != nil || len(paths) == 0 {
		t.Fatal("no models found:", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			model, err := schema.Parse(file)
			if err != nil {
				t.Fatal(err)
			}
			for _, test := range []struct {
				threadCount   int
				minEfficiency float64
			}{{2, 0.95}, {4, 0.93}, {8, 0.87}, {16, 0.74}} {
				total, criticalPath := countCycles(t, model, isa, test.threadCount)
				if total < minModelCycles {
					return
				}
				efficiency := total / criticalPath / float64(test.threadCount)
				t.Logf("%d threads: %.2f", test.threadCount, efficiency)
				if efficiency < test.minEfficiency {
					t.Errorf("the efficiency of %d threads is %.2f, expected at least %.2f", test.threadCount, efficiency, test.minEfficiency)
				}
			}
		})
	}
}
