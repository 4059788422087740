// Package inspect describes a model: its contents, whether it runs, and its violations of TFLite's quantization rules.
// It also describes models that cannot run.
package inspect

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/compat"
	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Report describes a model. Its strings come from the file, and are untrusted.
type Report struct {
	Format      string `json:"format"`
	Description string `json:"description"`
	// Err is the reason why the model cannot run, or nil if it can. Errors lists the individual causes.
	Err    error     `json:"-"`
	Runs   bool      `json:"runs"`
	Errors []Finding `json:"obstacles"`
	// Violations lists the violations of the quantization rules.
	Violations []Finding `json:"breaches"`
	// Deviations lists the operators whose results in the runtime of the numerics profile can differ from tflrun's.
	Deviations []Finding `json:"deviations"`
	// Micro is nil unless that runtime is TFLite Micro. Runs and ArenaBytes then describe TFLite Micro, not tflrun.
	Micro *Micro `json:"tflite_micro,omitempty"`

	// Inputs, Outputs and MACs are those of the main graph, or of the signature that an option chose.
	Inputs  []Tensor `json:"inputs"`
	Outputs []Tensor `json:"outputs"`
	MACs    int64    `json:"macs"`
	// WeightBytes counts each constant's buffer once. WeightTypes breaks it down by element type.
	WeightBytes int64            `json:"weight_bytes"`
	WeightTypes map[string]int64 `json:"weight_bytes_by_type"`
	// ArenaBytes is 0, and Stateful false, for a model that cannot run. ArenaBytes and MACs are also 0 for a model
	// that runs only once its dynamic input dimensions are set.
	ArenaBytes int64 `json:"arena_bytes"`
	Stateful   bool  `json:"stateful"`

	Signatures []Signature `json:"signatures"`
	Subgraphs  []Subgraph  `json:"subgraphs"`
	Metadata   []Blob      `json:"metadata"`
	Files      []Blob      `json:"files"`
	// Notes lists the metadata and embedded files that could not be read, and the totals that are unknown.
	Notes []string `json:"notes"`
}

// Finding is an error, a rule violation or a deviation in a model. It has the fields Kind, Subgraph, Operator (-1 if
// the finding is not about one), Name (of the operator) and Message.
type Finding = compat.Finding

// The kinds of error.
const (
	Unsupported = "unsupported"
	Invalid     = "invalid"
)

// Open describes a model file. It fails only if the file has no readable graph, or if an option does not apply to the model.
func Open(path string, options ...interp.Option) (*Report, error) {
	parsed, err := interp.ReadModel(path, options...)
	validationErr, ok := errors.AsType[*schema.ValidationError](err)
	if !ok && err != nil {
		return nil, err
	} else if !ok {
		return Describe(parsed, options...)
	}
	definitions, err := interp.ResolveOperators(options...)
	if err != nil {
		return nil, err
	}
	r := newReport(validationErr.Model)
	for _, cause := range validationErr.Errors {
		r.addErrors(cause)
	}
	r.finish(validationErr.Model, 0, definitions)
	return r, nil
}

// Describe is Open for a model in memory.
func Describe(parsed *schema.Model, options ...interp.Option) (*Report, error) {
	if err := parsed.Validate(); err != nil {
		return nil, err
	}
	definitions, err := interp.ResolveOperators(options...)
	if err != nil {
		return nil, err
	}
	profile, err := interp.ResolveNumerics(options...)
	if err != nil {
		return nil, err
	}
	r := newReport(parsed)
	entry := 0
	model, err := r.compile(parsed, options)
	if err != nil {
		return nil, err
	}
	if model != nil {
		entry = model.Subgraph()
		r.ArenaBytes = model.ArenaBytes()
		r.Stateful = model.Stateful()
	}
	visited := map[int]bool{entry: true}
	for _, s := range parsed.Signatures {
		if !visited[s.Subgraph] {
			visited[s.Subgraph] = true
			// Model errors are recorded in r. Any other error is about an input shape meant for the entry point.
			_, _ = r.compile(parsed, append(options[:len(options):len(options)], interp.WithSignature(s.Key), interp.WithInputShapes()))
		}
	}
	r.countRemainingMACs(parsed, quantrules.New(definitions))
	r.Deviations = append(r.Deviations, compat.FindDeviations(parsed, profile)...)
	if profile.IsMicro {
		r.addMicro(parsed, model, profile)
	}
	r.finish(parsed, entry, definitions)
	if r.Micro == nil && model != nil && model.CheckInputShapes() != nil {
		// Both totals would omit the operators that reject the stored size of a dynamic dimension.
		r.ArenaBytes = 0
		r.MACs = 0
		r.Notes = append(r.Notes, fmt.Sprintf("the arena size and the MACs depend on dynamic input dimensions: set %v", option.InputShape))
	}
	return r, nil
}

// compile compiles one entry point and records its shapes and MACs. If the model is invalid or unsupported,
// compile records the errors and returns nil, nil.
func (r *Report) compile(parsed *schema.Model, options []interp.Option) (*interp.Model, error) {
	model, err := interp.CompileModel(parsed, options...)
	var operators []interp.Operator
	if err == nil {
		operators, err = model.Operators()
	}
	if errors.Is(err, interp.ErrUnsupported) || errors.Is(err, interp.ErrInvalidModel) {
		r.addErrors(err)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r.Subgraphs[model.Subgraph()].addPrepared(model, operators)
	r.Violations = append(r.Violations, FindOverflows(operators)...)
	return model, nil
}

func (r *Report) addErrors(err error) {
	r.Err = cmp.Or(r.Err, err)
	list, ok := errors.AsType[*interp.UnsupportedError](err)
	switch {
	case ok:
		for _, u := range list.Operators {
			op := &r.Subgraphs[u.Subgraph].Operators[u.Index]
			if op.Unsupported == "" {
				op.Unsupported = u.Reason
				r.Errors = append(r.Errors, Finding{Kind: Unsupported, Subgraph: u.Subgraph, Operator: u.Index, Name: u.Name, Message: u.Reason})
			}
		}
	case errors.Is(err, interp.ErrUnsupported):
		r.Errors = append(r.Errors, Finding{Kind: Unsupported, Operator: schema.Absent, Message: err.Error()})
	default:
		r.Errors = append(r.Errors, Finding{Kind: Invalid, Operator: schema.Absent, Message: err.Error()})
	}
}

func (r *Report) finish(parsed *schema.Model, entry int, definitions []*ops.Operator) {
	r.Runs = r.Err == nil
	r.MACs = r.Subgraphs[entry].MACs
	r.Violations = append(r.Violations, FindViolations(parsed, definitions...)...)
	r.addInputsAndOutputs(parsed, entry)
}
