package inspect

import (
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/schema"
)

// Subgraph is one graph of a model. Its operators, inputs and outputs index its tensors.
type Subgraph struct {
	Name      string     `json:"name"`
	Inputs    []int      `json:"inputs"`
	Outputs   []int      `json:"outputs"`
	MACs      int64      `json:"macs"`
	Operators []Operator `json:"operators"`
	Tensors   []Tensor   `json:"tensors"`

	// isPrepared reports that the shapes and MACs come from compiling the graph.
	isPrepared bool
}

// Operator is one node of a subgraph.
type Operator struct {
	Index   int    `json:"index"`
	Name    string `json:"name"`
	Version int    `json:"version"`
	// Inputs has -1 for an omitted operand.
	Inputs  []int `json:"inputs"`
	Outputs []int `json:"outputs"`
	// Activation is the fused activation, and Calls lists the subgraphs that the operator runs.
	Activation string `json:"activation,omitempty"`
	Calls      []int  `json:"calls,omitempty"`
	// MACs counts the multiply-accumulates of one invocation, excluding those of called branches and loop bodies.
	MACs int64 `json:"macs"`
	// Unsupported is the reason why the operator cannot run, or empty.
	Unsupported string `json:"unsupported,omitempty"`
}

// Tensor is one value of a subgraph.
type Tensor struct {
	Index int    `json:"index"`
	Name  string `json:"name"`
	Type  string `json:"dtype"`
	// ShapeSignature is Shape with -1 for each dynamic dimension, if there is one.
	Shape          schema.Shape  `json:"shape"`
	ShapeSignature schema.Shape  `json:"shape_signature,omitempty"`
	Quantization   *Quantization `json:"quantization,omitempty"`
	Constant       bool          `json:"constant,omitempty"`
	Sparse         bool          `json:"sparse,omitempty"`
	Variable       bool          `json:"variable,omitempty"`
	// Usage is set for the inputs and outputs of a Report.
	*TensorMetadata
}

// Quantization has one scale, one for each index along Axis, or, with a BlockSize, none: those are in another tensor.
type Quantization struct {
	Scales     []float32 `json:"scales"`
	ZeroPoints []int64   `json:"zero_points"`
	Axis       int       `json:"axis"`
	BlockSize  int       `json:"block_size,omitempty"`
	// Range holds the minimum and maximum representable real values of a tensor with one scale.
	Range []float64 `json:"range,omitempty"`
}

// Signature is a named entry point. Its inputs and outputs map names to tensors of its subgraph.
type Signature struct {
	Key      string        `json:"key"`
	Subgraph int           `json:"subgraph"`
	Inputs   []NamedTensor `json:"inputs"`
	Outputs  []NamedTensor `json:"outputs"`
}

// NamedTensor is a signature's name for a tensor.
type NamedTensor struct {
	Name   string `json:"name"`
	Tensor int    `json:"tensor"`
}

// cloneNonNil copies a slice, so that an empty one encodes as [] instead of null in JSON.
func cloneNonNil[S ~[]E, E any](s S) S { return append(S{}, s...) }

func newReport(parsed *schema.Model) *Report {
	r := &Report{
		Format: "tflite", Description: parsed.Description, WeightTypes: map[string]int64{}, Errors: []Finding{},
		Violations: []Finding{}, Deviations: []Finding{}, Signatures: []Signature{}, Notes: []string{},
	}
	if parsed.Circle {
		r.Format = "circle"
	}
	convertNames := func(named []schema.NamedTensor) []NamedTensor {
		list := []NamedTensor{}
		for _, n := range named {
			list = append(list, NamedTensor(n))
		}
		return list
	}
	for _, s := range parsed.Signatures {
		r.Signatures = append(r.Signatures, Signature{Key: s.Key, Subgraph: s.Subgraph, Inputs: convertNames(s.Inputs), Outputs: convertNames(s.Outputs)})
	}
	counted := map[*byte]bool{}
	for _, graph := range parsed.Subgraphs {
		r.Subgraphs = append(r.Subgraphs, describeGraph(graph))
		for _, t := range graph.Tensors {
			if len(t.Data) > 0 && !counted[&t.Data[0]] {
				counted[&t.Data[0]] = true
				r.WeightBytes += int64(len(t.Data))
				r.WeightTypes[t.Type.String()] += int64(len(t.Data))
			}
		}
	}
	r.addBlobs(parsed)
	return r
}

func describeGraph(graph *schema.Subgraph) Subgraph {
	s := Subgraph{
		Name: graph.Name, Inputs: cloneNonNil(graph.Inputs), Outputs: cloneNonNil(graph.Outputs),
		Operators: make([]Operator, len(graph.Operators)), Tensors: make([]Tensor, len(graph.Tensors)),
	}
	for i, op := range graph.Operators {
		s.Operators[i] = Operator{
			Index: i, Name: op.Name(), Version: op.Version, Inputs: cloneNonNil(op.Inputs), Outputs: cloneNonNil(op.Outputs), Calls: op.Subgraphs(),
		}
		activation := op.Activation()
		if activation != schema.ActivationNone {
			s.Operators[i].Activation = activation.String()
		}
	}
	for i, t := range graph.Tensors {
		s.Tensors[i] = Tensor{
			Index: i, Name: t.Name, Type: t.Type.String(), Shape: cloneNonNil(t.Shape), Quantization: describeQuantization(t),
			Constant: t.Data != nil, Sparse: t.Sparsity != nil, Variable: t.Variable,
		}
		if slices.Contains(t.ShapeSignature, -1) {
			s.Tensors[i].ShapeSignature = cloneNonNil(t.ShapeSignature)
		}
	}
	return s
}

func describeQuantization(t *schema.Tensor) *Quantization {
	q := t.Quantization
	if q == nil || q.Blocks == nil && getValidScales(t) == nil {
		return nil
	}
	described := &Quantization{Scales: cloneNonNil(q.Scales), ZeroPoints: cloneNonNil(q.ZeroPoints), Axis: q.Axis}
	minValue, maxValue, isInteger := t.Type.Range()
	params, isPerTensor := getPerTensorParams(t)
	if q.Blocks != nil {
		described.Axis = len(t.Shape) - 1
		described.BlockSize = q.Blocks.Size
	} else if isInteger && isPerTensor {
		described.Range = []float64{params.DequantizeFloat64(float64(minValue)), params.DequantizeFloat64(float64(maxValue))}
	}
	return described
}

// addPrepared replaces the file's shapes, which may be stale or for other inputs, with the inferred ones.
func (s *Subgraph) addPrepared(model *interp.Model, operators []interp.Operator) {
	s.isPrepared = true
	tensors := model.Inputs()
	for _, op := range operators {
		if op.Subgraph == model.Subgraph() && op.Index != schema.Absent {
			s.Operators[op.Index].MACs = op.MACs
			tensors = append(tensors, op.Outputs...)
		}
	}
	for _, t := range tensors {
		if !t.Dynamic {
			s.Tensors[t.Index].Shape = cloneNonNil(t.Shape)
		}
	}
}

// countRemainingMACs compiles in isolation each operator with weights whose MAC count is still unknown, and then
// totals the MACs of each subgraph.
func (r *Report) countRemainingMACs(parsed *schema.Model, rules quantrules.Rules) {
	// Each isolated operator packs its weights again, so the budget bounds the total time if many share large weights.
	elementBudget := 8*r.WeightBytes + 64<<20
	visited := make([]bool, len(r.Subgraphs))
	var countSubgraph func(subgraph, depth int) int64
	countSubgraph = func(subgraph, depth int) int64 {
		s, graph := &r.Subgraphs[subgraph], parsed.Subgraphs[subgraph]
		if visited[subgraph] || depth > maxCallDepth {
			return s.MACs
		}
		visited[subgraph] = true
		for i, op := range graph.Operators {
			described := &s.Operators[i]
			weights := rules.Weights(graph, op)
			if weights != nil && described.MACs == 0 && (!s.isPrepared || len(weights.Data) > 0) && elementBudget > 0 {
				elementBudget -= int64(weights.Shape.Elements())
				described.MACs = countIsolatedMACs(parsed, graph, op)
			} else if op.Code == schema.OpStablehloComposite && len(described.Calls) == 1 && described.MACs == 0 {
				described.MACs = countSubgraph(described.Calls[0], depth+1)
			}
			s.MACs += described.MACs
		}
		return s.MACs
	}
	for subgraph := range r.Subgraphs {
		countSubgraph(subgraph, 0)
	}
}

const maxCallDepth = 256

// countIsolatedMACs returns 0 for an operator that cannot be prepared with the file's shapes.
func countIsolatedMACs(parsed *schema.Model, graph *schema.Subgraph, op *schema.Operator) int64 {
	model, err := interp.CompileModel(extract.BuildModel(parsed, graph, op, nil))
	if err != nil {
		return 0
	}
	operators, err := model.Operators()
	if err != nil || len(operators) == 0 {
		return 0
	}
	return operators[len(operators)-1].MACs
}
