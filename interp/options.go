package interp

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/interp/internal/passes"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Option changes how a model is compiled.
type Option func(*settings) error

type settings struct {
	graph.Config
	bundleModel  string
	signatureKey string
	shapes       []schema.Shape
	namedShapes  []namedShape
	feedback     []Feedback
	// planFeedback is nil without WithFeedback, so that the linker can drop it.
	planFeedback func(*schema.Model, *entryPoint, []Feedback) (*feedbackPlan, error)
	initializer  *Initializer
}

type namedShape struct {
	name  string
	shape schema.Shape
}

func newSettings(operators []*ops.Operator, options []Option) (*settings, error) {
	s := &settings{Operators: operators, Optimize: passes.Optimize, Numerics: pal.Profiles()[0], ISA: simd.Best(), ThreadCount: 1}
	for _, option := range options {
		if err := option(s); err != nil {
			return nil, err
		}
	}
	for _, operator := range s.Operators {
		if operator == nil {
			return nil, errors.New("the list of operators contains nil")
		}
		if operator.Prepare == nil && !operator.Inlined {
			return nil, fmt.Errorf("operator %q has no Prepare function", operator.Name())
		}
	}
	return s, nil
}

const (
	// AutoThreads, given to WithThreads, selects the thread count from the size of the model and the number of cores.
	AutoThreads = 0

	maxThreadCount     = 256
	maxAutoThreadCount = 8
)

// WithThreads lets each interpreter use up to count threads, including the calling one. The default is 1.
// Results do not depend on it.
func WithThreads(count int) Option {
	return func(s *settings) error {
		if count < 0 || count > maxThreadCount {
			return fmt.Errorf("the number of threads must be from 1 to %d, not %d", maxThreadCount, count)
		}
		s.ThreadCount = count
		s.AutoThreads = count == AutoThreads
		if s.AutoThreads {
			s.ThreadCount = min(runtime.GOMAXPROCS(0), runtime.NumCPU(), maxAutoThreadCount)
		}
		return nil
	}
}

// WithNumerics names the runtime whose rounding to reproduce: one of NumericsProfiles, by default reference. For TFLite
// Micro, tflm-single has single rounding and tflm double rounding.
func WithNumerics(name string) Option {
	return func(s *settings) (err error) {
		s.Numerics, err = pal.LookupProfile(name)
		return err
	}
}

// WithISA names the instruction set to use, one of ISAs. The default is the fastest.
func WithISA(name string) Option {
	return func(s *settings) (err error) {
		s.ISA, err = simd.Lookup(name)
		return err
	}
}

// ISAs returns the instruction sets that this machine can run, from portable to the fastest.
func ISAs() []string {
	var names []string
	for _, isa := range simd.Supported() {
		names = append(names, isa.Name)
	}
	return names
}

// NumericsProfiles returns the names that WithNumerics accepts, the default first.
func NumericsProfiles() []string {
	var names []string
	for _, profile := range pal.Profiles() {
		names = append(names, profile.Name)
	}
	return names
}

// WithDisposableInputs saves memory by letting other tensors reuse that of the inputs, as in TFLite Micro. Every
// input must then be written before each invocation, and only after the outputs of the previous one have been read.
func WithDisposableInputs() Option {
	return func(s *settings) error {
		s.DisposableInputs = true
		return nil
	}
}

// WithOperators adds custom operators, or replaces builtin ones.
func WithOperators(operators ...*ops.Operator) Option {
	return func(s *settings) error {
		s.Operators = slices.Concat(s.Operators, operators)
		return nil
	}
}

// ResolveOperators returns the Model.OperatorDefinitions that Compile would use with options. It serves tools that read
// Operator.Quantization for a model that they do not compile.
func ResolveOperators(options ...Option) ([]*ops.Operator, error) {
	s, err := newSettings(ops.All(), options)
	if err != nil {
		return nil, err
	}
	return s.Operators, nil
}

// ResolveNumerics returns the numerics profile that Compile would use with these options.
func ResolveNumerics(options ...Option) (*pal.Profile, error) {
	s, err := newSettings(ops.All(), options)
	if err != nil {
		return nil, err
	}
	return s.Numerics, nil
}

// WithSignature makes the signature with that key the model's entry point. The empty key, which is the default,
// selects the main graph.
func WithSignature(key string) Option {
	return func(s *settings) error {
		s.signatureKey = key
		return nil
	}
}

// WithInputShapes compiles for other input shapes than the file declares, given by position. Nil keeps a shape.
func WithInputShapes(shapes ...schema.Shape) Option {
	return func(s *settings) error {
		s.shapes = shapes
		return nil
	}
}

// WithInputShape is WithInputShapes for the one input with that name.
func WithInputShape(name string, shape schema.Shape) Option {
	return func(s *settings) error {
		s.namedShapes = append(s.namedShapes, namedShape{name, shape})
		return nil
	}
}

// resolveInputShapes returns the declared shapes of e, overridden first by position and then by name.
func (s *settings) resolveInputShapes(e *entryPoint) ([]schema.Shape, error) {
	shapes, err := e.overrideShapes(e.getDeclaredShapes(), s.shapes)
	if err != nil {
		return nil, err
	}
	for _, named := range s.namedShapes {
		position, err := findPosition(e.inputs, "input", named.name)
		if err != nil {
			return nil, err
		}
		if shapes, err = e.overrideShapes(shapes, append(make([]schema.Shape, position), named.shape)); err != nil {
			return nil, err
		}
	}
	return shapes, nil
}

// Limits bounds the resources that a model may use. A zero field takes its default.
type Limits struct {
	// Memory is the bytes that compiling, and then each interpreter, may allocate for tensors and packed weights.
	// The default is 2 GiB plus 16 times the model's weights, and 1 GiB in a 32-bit program.
	Memory int64
	// Tensors is the maximum number of tensors and operators of all subgraphs in use. The default is 1,048,576.
	Tensors int
	// Rank is the maximum number of dimensions of a tensor. The default is 16.
	Rank int
	// Nesting is the maximum depth of subgraph calls. The default is 32.
	Nesting int
}

// WithLimits replaces the default limits.
func WithLimits(limits Limits) Option {
	return func(s *settings) error {
		if min(limits.Memory, int64(min(limits.Tensors, limits.Rank, limits.Nesting))) < 0 {
			return fmt.Errorf("a limit cannot be negative: %+v", limits)
		}
		s.Limits = graph.Limits(limits)
		return nil
	}
}
