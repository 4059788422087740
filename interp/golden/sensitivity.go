package golden

import (
	"bytes"
	"context"
	"math"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

const (
	// lastBitNoiseULP is the largest perturbation of an inexact float, as another summation order causes.
	lastBitNoiseULP = 4
	// quantizationNoiseULP is a relative perturbation of about 1/128, after which dynamic quantization rounds its inputs
	// anew. Versions of one runtime differ by that much, as they choose between a scale per image and one per pixel.
	quantizationNoiseULP = 1 << 17
	// maxTrialCount bounds the perturbed runs of one step. Every third pair has quantization noise, starting with the second.
	maxTrialCount = 18
)

// sensitivity measures how far the rounding errors of a correct runtime can move a model's float tensors. It runs trials
// with perturbed intermediate tensors, and only as many as a comparison needs.
type sensitivity struct {
	testCase *Case
	model    *interp.Model
	bounds   []errorBound
	// isWatched is indexed by tensor, and selects those whose deviation is measured.
	isWatched []bool
	// runners is keyed by trial, or by baselineTrial. A model without state has only one runner, at baselineTrial.
	runners map[int]*trialRunner
	// baseline holds the unperturbed values of the watched tensors at baselineStep, by tensor index.
	baseline     map[int]numbers.List
	baselineStep int
	measurements map[int]*measurement // by step
}

// measurement holds the results of the trials of one step.
type measurement struct {
	trialCount int
	// tolerances is keyed by tensor index.
	tolerances map[int]measuredTolerance
}

const baselineTrial = -1

// trialRunner is an interpreter that perturbs its tensors as trial specifies.
type trialRunner struct {
	interpreter     *interp.Interpreter
	trial, nextStep int
	// visit receives each watched tensor. It is nil while earlier steps are replayed.
	visit func(*interp.Tensor) error
}

func newSensitivity(c *Case, model *interp.Model, bounds []errorBound, expected *Expected) *sensitivity {
	s := &sensitivity{
		testCase:     c,
		model:        model,
		bounds:       bounds,
		isWatched:    make([]bool, len(bounds)),
		runners:      map[int]*trialRunner{},
		baselineStep: -1,
		measurements: map[int]*measurement{},
	}
	for index := range s.isWatched {
		s.isWatched[index] = expected.Tensors[index] != nil
	}
	for _, output := range model.Outputs() {
		s.isWatched[output.Index] = true
	}
	return s
}

func (s *sensitivity) close() {
	for _, runner := range s.runners {
		runner.interpreter.Close()
	}
}

// getTolerance returns the tolerance that the trials so far give for a tensor at step.
func (s *sensitivity) getTolerance(tensor, step int) measuredTolerance {
	if m := s.measurements[step]; m != nil {
		return m.tolerances[tensor]
	}
	return measuredTolerance{}
}

// addTrial runs one more trial of step, which can only widen its tolerances. It returns false if none is left.
func (s *sensitivity) addTrial(ctx context.Context, step int) (bool, error) {
	m := s.measurements[step]
	if m == nil {
		m = &measurement{tolerances: map[int]measuredTolerance{}}
		s.measurements[step] = m
	}
	if m.trialCount == maxTrialCount {
		return false, nil
	}
	if err := s.loadBaseline(ctx, step); err != nil {
		return false, err
	}
	trial := m.trialCount
	m.trialCount++
	err := s.runTrial(ctx, trial, step, func(tensor *interp.Tensor) error {
		array, err := convertToArray(tensor)
		index := tensor.Info().Index
		if err == nil && len(array.Data) == len(s.baseline[index].Data) {
			tolerance := m.tolerances[index]
			if perturbed := numbers.NewList(array.Type, array.Data); hasQuantizationNoise(trial) {
				tolerance.addQuantizationTrial(perturbed, s.baseline[index], s.bounds[index].maxQuantizationTolerance)
			} else {
				tolerance.addLastBitTrial(perturbed, s.baseline[index], array.Shape)
			}
			m.tolerances[index] = tolerance
		}
		return err
	})
	// A perturbed value may be invalid for an operator, such as an index that it selects. Such a trial is incomplete.
	return true, filterFatalError(ctx, err)
}

func hasQuantizationNoise(trial int) bool { return trial/2%3 == 1 }

func (s *sensitivity) loadBaseline(ctx context.Context, step int) error {
	if s.baselineStep == step {
		return nil
	}
	s.baseline = map[int]numbers.List{}
	s.baselineStep = step
	return s.runTrial(ctx, baselineTrial, step, func(tensor *interp.Tensor) error {
		array, err := convertToArray(tensor)
		if err != nil {
			return err
		}
		return memlimit.Allocate(int64(len(array.Data)), func() {
			s.baseline[tensor.Info().Index] = numbers.NewList(array.Type, bytes.Clone(array.Data))
		})
	})
}

// runTrial runs step, and calls visit for each watched tensor that has a measured tolerance. If the model has state,
// each trial has its own interpreter, which first catches up with step.
func (s *sensitivity) runTrial(ctx context.Context, trial, step int, visit func(*interp.Tensor) error) error {
	hasState := s.model.Stateful() && !s.testCase.Manifest.ResetState
	key := baselineTrial
	if hasState {
		key = trial
	}
	runner := s.runners[key]
	if runner == nil {
		runner = &trialRunner{}
		var err error
		if runner.interpreter, err = s.model.NewObservedInterpreter(newLayerObserver(s.newTrialVisitor(runner))); err != nil {
			return err
		}
		s.runners[key] = runner
	}
	runner.trial = trial
	if !hasState {
		runner.nextStep = step
	} else if runner.nextStep > step {
		runner.interpreter.Reset()
		runner.nextStep = 0
	}
	for ; runner.nextStep <= step; runner.nextStep++ {
		runner.visit = nil
		if runner.nextStep == step {
			runner.visit = visit
		}
		if err := s.testCase.SetInputs(runner.interpreter, runner.nextStep); err != nil {
			return err
		}
		if hasQuantizationNoise(trial) {
			for position := range runner.interpreter.NumInputs() {
				perturbTensor(runner.interpreter.Input(position), trial)
			}
		}
		if err := runner.interpreter.Invoke(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *sensitivity) newTrialVisitor(runner *trialRunner) func(*interp.Observation, *interp.Tensor) error {
	return func(_ *interp.Observation, tensor *interp.Tensor) error {
		index := tensor.Info().Index
		if runner.trial != baselineTrial && s.bounds[index].isRounded && !tensor.IsConstant() {
			perturbTensor(tensor, runner.trial)
		}
		if runner.visit == nil || !s.isWatched[index] || !s.bounds[index].isMeasurable() {
			return nil
		}
		return runner.visit(tensor)
	}
}

// perturbTensor moves each normal float32 value by a pseudorandom number of ULP.
//
// The noise is a hash of the value, so equal values stay equal, as they do in a real runtime. The two trials of a pair
// have opposite noise, so one of them crosses a nearby rounding boundary on either side. Last-bit noise leaves values
// with a short mantissa alone, since those are mostly exact, like the limit of an activation. No noise changes a 1, which
// may be part of a mask.
func perturbTensor(tensor *interp.Tensor, trial int) {
	if tensor.Type() != schema.Float32 {
		return
	}
	const (
		goldenRatio  = 0x9e3779b97f4a7c15 // The multiplier of Fibonacci hashing.
		oneBits      = 0x3f800000
		exponentMask = 0xff
	)
	amplitude := int64(lastBitNoiseULP)
	// A value is perturbed only if it has one of these bits.
	inexactBits := uint32(0xffff)
	if hasQuantizationNoise(trial) {
		amplitude = quantizationNoiseULP
		inexactBits = math.MaxUint32
	}
	sign := int32(1 - 2*(trial%2))
	multiplier := (uint64(trial/2+1)<<32+uint64(tensor.Info().Index))*goldenRatio | 1
	words := schema.View[uint32](tensor.Bytes())
	for i, bits := range words {
		// The first and the last exponent of the normal range are excluded too, so that the result stays in it.
		if exponent := bits >> 23 & exponentMask; exponent < 2 || exponent > exponentMask-2 || bits&inexactBits == 0 || bits == oneBits {
			continue
		}
		hash := uint64(bits) * multiplier
		noise := int64(int32((hash ^ hash>>29) * goldenRatio >> 32))
		words[i] = bits + uint32(sign*int32((noise*amplitude+1<<30)>>31))
	}
}
