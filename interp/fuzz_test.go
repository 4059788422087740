package interp_test

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"path"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

const (
	fuzzMemoryLimit = 8 << 20
	fuzzTimeout     = 20 * time.Millisecond // A mutation may make a loop infinite.
)

// seedCase is a golden case to mutate.
type seedCase struct {
	name   string
	file   []byte
	inputs [][]byte
}

// readSeedCases reads the cases of the archives in testdata/ops whose names match the patterns.
func readSeedCases(patterns ...string) (seeds []seedCase) {
	var names []string
	for _, pattern := range patterns {
		names = append(names, must(filepath.Glob("../testdata/ops/"+pattern+".zip"))...)
	}
	for _, name := range names {
		archive := must(zip.OpenReader(name))
		for _, file := range must(fs.Glob(archive, "*/model.tflite")) {
			s := seedCase{name: path.Dir(file), file: must(fs.ReadFile(archive, file))}
			for k := range must(schema.Parse(s.file)).Subgraphs[0].Inputs {
				input := must(fs.ReadFile(archive, fmt.Sprintf("%s/input_%d.npy", s.name, k)))
				s.inputs = append(s.inputs, must(npy.Read(bytes.NewReader(input))).Data)
			}
			seeds = append(seeds, s)
		}
		_ = archive.Close()
	}
	return seeds
}

// applyMutations applies one mutation for each four bytes of the script, so that a longer script builds on a shorter one.
func (s seedCase) applyMutations(script []byte) *mutant {
	m := &mutant{model: must(schema.Parse(s.file)), inputs: slices.Clone(s.inputs)}
	for mutationSeed := range slices.Chunk(script[:min(len(script), 32)], 4) {
		m.Rand = rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE(mutationSeed)), 0))
		m.mutate()
	}
	return m
}

// computeOutputs returns the shapes and bytes of the outputs after two invocations, or nil if any call returns an error.
func (m *mutant) computeOutputs(observer interp.Observer, options ...interp.Option) []string {
	model, err := interp.CompileModel(m.model, append(options, interp.WithLimits(interp.Limits{Memory: fuzzMemoryLimit}))...)
	if err != nil {
		return nil
	}
	it, err := model.NewObservedInterpreter(observer)
	if err != nil {
		return nil
	}
	defer it.Close()
	for k := range min(it.NumInputs(), len(m.inputs)) {
		input := it.Input(k)
		copy(input.Bytes(), repeatToLength(m.inputs[k], len(input.Bytes())))
		if input.Type() == schema.String && input.SetStrings(repeatToLength(strings.Split(string(m.inputs[k]), "\x00"), input.Shape().Elements())) != nil {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), fuzzTimeout)
	defer cancel()
	for range 2 {
		if it.Invoke(ctx) != nil {
			return nil
		}
	}
	outputs := []string{}
	for k := range it.NumOutputs() {
		outputs = append(outputs, it.Output(k).Shape().String()+string(it.Output(k).Bytes()))
	}
	return outputs
}

// hasOnlyIntegers reports whether all tensors are integers, so that every instruction set must give identical bytes.
func (m *mutant) hasOnlyIntegers() bool {
	return !slices.ContainsFunc(m.model.Subgraphs, func(g *schema.Subgraph) bool {
		return slices.ContainsFunc(g.Tensors, func(t *schema.Tensor) bool {
			_, _, integer := t.Type.Range()
			return !integer
		})
	})
}

// checkConsistency compares three runs of the mutant: optimized, between guard pages, and with the portable microkernels,
// which are bounds-checked. The bits of configuration select the numerics profile, the instruction set, the thread count and
// the side of the guard page.
func (m *mutant) checkConsistency(harness *guardPageHarness, configuration uint8) (isAccepted bool, err error) {
	profiles, isas := interp.NumericsProfiles(), interp.ISAs()
	profile, isa := profiles[int(configuration)%len(profiles)], isas[len(isas)-1-int(configuration>>4)%max(1, len(isas)-1)]
	numerics, threads := interp.WithNumerics(profile), interp.WithThreads(1+int(configuration>>2&1))
	harness.isGuardAfter = configuration&8 == 0

	before := readAllocatedBytes()
	optimized := m.computeOutputs(nil, numerics, threads, interp.WithISA(isa))
	if allocated := readAllocatedBytes() - before; optimized == nil && allocated > 16*fuzzMemoryLimit {
		return false, fmt.Errorf("%s on %s: rejecting the model allocated %d MiB", profile, isa, allocated>>20)
	}
	if optimized == nil {
		return false, nil
	}
	guarded := m.computeOutputs(ignoreObservation, numerics, interp.WithISA(isa), harness.asOption())
	portable := m.computeOutputs(nil, numerics, interp.WithISA(isas[0]))
	switch {
	case !m.hasOnlyIntegers():
	case guarded != nil && !slices.Equal(optimized, guarded):
		err = fmt.Errorf("%s on %s: optimized result is %.60q, but guarded is %.60q", profile, isa, optimized, guarded)
	case portable != nil && !slices.Equal(optimized, portable):
		err = fmt.Errorf("%s on %s: %.60q, but portable %.60q", profile, isa, optimized, portable)
	}
	return true, err
}

// checkAcceptedFraction fails if so few mutants ran that the test no longer exercises the kernels.
func checkAcceptedFraction(t *testing.T, acceptedCount, mutantCount int) {
	t.Helper()
	t.Logf("%d of %d mutants ran", acceptedCount, mutantCount)
	if acceptedCount == 0 || acceptedCount < mutantCount/5 {
		t.Errorf("only %d of %d mutants ran, expected at least a fifth", acceptedCount, mutantCount)
	}
}

func ignoreObservation(*interp.Observation) error { return nil }

func readAllocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// FuzzCompileAndInvoke changes one byte of a golden case, if the parser accepts that, and then mutates its structure.
func FuzzCompileAndInvoke(f *testing.F) {
	seeds, harness := readSeedCases("*"), newGuardPageHarness(f)
	for i := 0; i < len(seeds); i += 8 {
		f.Add(uint16(i), uint8(i/8), []byte{byte(i), byte(i >> 8), 0, 0}, uint16(0), uint8(0))
	}
	f.Fuzz(func(t *testing.T, index uint16, configuration uint8, script []byte, offset uint16, xorMask uint8) {
		s := seeds[int(index)%len(seeds)]
		corrupted := slices.Clone(s.file)
		corrupted[int(offset)%len(corrupted)] ^= xorMask
		if _, err := schema.Parse(corrupted); err == nil {
			s.file = corrupted
		}
		if _, err := s.applyMutations(script).checkConsistency(harness, configuration); err != nil {
			t.Fatalf("%s: %v", s.name, err)
		}
	})
}

// generateMutationScript returns the deterministic script and configuration of one iteration on a case.
func generateMutationScript(caseName string, iteration int) (script []byte, configuration uint8) {
	random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(caseName))), uint64(iteration)))
	script = make([]byte, 4*(1+random.IntN(4)))
	for i := range script {
		script[i] = byte(random.Uint32())
	}
	return script, uint8(random.Uint32())
}

func TestMutatedModels(t *testing.T) {
	harness := newGuardPageHarness(t)
	mutantCount, acceptedCount := 0, 0
	for _, s := range readSeedCases("*") {
		for iteration := range 2 {
			script, configuration := generateMutationScript(s.name, iteration)
			isAccepted, err := s.applyMutations(script).checkConsistency(harness, configuration)
			if err != nil {
				t.Errorf("%s, iteration %d: %v", s.name, iteration, err)
			}
			mutantCount++
			if isAccepted {
				acceptedCount++
			}
		}
	}
	checkAcceptedFraction(t, acceptedCount, mutantCount)
}
