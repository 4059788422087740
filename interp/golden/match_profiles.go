package golden

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema/npy"
)

// filterFatalError returns the error that must end a check, if an auxiliary run failed with err. Those are cancellation
// and the process memory limit, on which a result must not depend.
func filterFatalError(ctx context.Context, err error) error {
	if errors.Is(err, memlimit.ErrExceeded) {
		return err
	}
	return ctx.Err()
}

// sortByKinship returns the other profiles, the closest relative of chosen first: the variants of the same runtime, whose
// names start with the same word, and then by the number of differing rules.
func sortByKinship(chosen string) []*pal.Profile {
	profiles := pal.Profiles()
	chosenIndex := slices.IndexFunc(profiles, func(p *pal.Profile) bool { return p.Name == chosen })
	chosenRules := reflect.ValueOf(*profiles[chosenIndex])
	chosenRuntime, _, _ := strings.Cut(chosen, "-")
	rankRuntime := func(p *pal.Profile) int {
		if runtime, _, _ := strings.Cut(p.Name, "-"); runtime == chosenRuntime {
			return 0
		}
		return 1
	}
	profiles = slices.Delete(profiles, chosenIndex, chosenIndex+1)
	slices.SortStableFunc(profiles, func(a, b *pal.Profile) int {
		return cmp.Or(cmp.Compare(rankRuntime(a), rankRuntime(b)),
			cmp.Compare(countDifferingFields(reflect.ValueOf(*a), chosenRules), countDifferingFields(reflect.ValueOf(*b), chosenRules)))
	})
	return profiles
}

// countDifferingFields compares two values of one type, and the fields of structs recursively.
func countDifferingFields(a, b reflect.Value) (count int) {
	if a.Kind() == reflect.Struct {
		for i := range a.NumField() {
			count += countDifferingFields(a.Field(i), b.Field(i))
		}
	} else if a.Comparable() && !a.Equal(b) {
		count = 1
	}
	return count
}

// findMatchingProfiles sets result.Matches to the other numerics profiles that reproduce the expected outputs or layers,
// whichever differ under the profile of c.model. It also sets result.Divergence.
//
// The check of a profile ends at its first mismatch, and all profiles share the sensitivity measurement of c.model.
func (c *checker) findMatchingProfiles(ctx context.Context, result *Result) error {
	mismatched := *c.expected
	if len(result.Outputs) == 0 {
		mismatched.Outputs = nil
	}
	if result.FirstLayer == nil {
		mismatched.Tensors = nil
		mismatched.Checksums = nil
	}
	if len(result.Outputs) == 0 && result.FirstLayer == nil {
		return nil // Only an isolated operator differs.
	}
	for _, profile := range sortByKinship(c.model.Numerics()) {
		other := *c
		other.expected = &mismatched
		other.options.AfterStep = nil
		other.stopsAtMismatch = true
		other.failedStep = noStep
		var otherResult Result
		var err error
		if other.model, err = c.Compile(profile.Name, c.options.Compile...); err == nil {
			otherResult, err = other.checkModel(ctx)
		}
		if err := filterFatalError(ctx, err); err != nil {
			return err
		}
		if err != nil || otherResult.Status != Passed {
			continue // A profile that does not support the model is not a match.
		}
		result.Matches = append(result.Matches, profile.Name)
		if len(result.Matches) == 1 && (result.FirstLayer == nil || result.FirstLayer.Reason != "") {
			if result.Divergence, err = c.findFirstDivergentLayer(ctx, other.model, otherResult.StepCount); err != nil {
				return err
			}
		}
	}
	return nil
}

// findFirstDivergentLayer runs c.model and matchingModel in lockstep for up to stepCount steps, and returns the first
// layer in which they differ by more than its static tolerance, or nil.
func (c *checker) findFirstDivergentLayer(ctx context.Context, matchingModel *interp.Model, stepCount int) (*Difference, error) {
	matchingLayers := map[int]npy.Array{}
	matchingInterpreter, err := matchingModel.NewObservedInterpreter(newLayerObserver(func(_ *interp.Observation, tensor *interp.Tensor) (err error) {
		if err := memlimit.Check(int64(len(tensor.Bytes()))); err != nil {
			return err
		}
		array := npy.Array{Shape: slices.Clone(tensor.Shape())}
		array.Type, array.Data, err = numbers.ExportTensor(tensor, false)
		matchingLayers[tensor.Info().Index] = array
		return err
	}))
	if err != nil {
		return nil, err
	}
	defer matchingInterpreter.Close()
	var difference *Difference
	chosenInterpreter, err := c.model.NewObservedInterpreter(newLayerObserver(func(_ *interp.Observation, tensor *interp.Tensor) error {
		computed, err := convertToArray(tensor)
		if difference != nil || err != nil {
			return err
		}
		index := tensor.Info().Index
		allowed := tolerances{floatRelative: c.errorBounds[index].relativeTolerance, integerAbsolute: c.options.IntegerTolerance}
		if c.options.Tolerance != nil {
			allowed.floatRelative = *c.options.Tolerance
		}
		if difference = compareArrays(computed, matchingLayers[index], allowed, c.expected.externalResults != nil); difference != nil {
			difference.setLocation(c.model, tensor, 0)
		}
		return nil
	}))
	if err != nil {
		return nil, err
	}
	defer chosenInterpreter.Close()
	for step := range stepCount {
		for _, it := range []*interp.Interpreter{matchingInterpreter, chosenInterpreter} {
			if err := c.invokeStep(ctx, it, step); err != nil {
				return nil, err
			}
		}
		if difference != nil {
			difference.Step = step
			return difference, nil
		}
	}
	return nil, nil
}
