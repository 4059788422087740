package interp

import (
	"slices"
	"sync"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Model is a compiled model. It is safe for concurrent use, and its interpreters share its packed weights.
type Model struct {
	*sharedModel
	entryPoint  *entryPoint
	program     *graph.Program
	threadCount int
}

// sharedModel is what the views of a Model have in common.
type sharedModel struct {
	module      *graph.Module
	feedback    *feedbackPlan
	initializer *Initializer

	mutex sync.Mutex
	// programCache is a FIFO cache of the programs for other shapes, signatures or observers.
	programCache []cachedProgram
}

type cachedProgram struct {
	*graph.Program
	isObservable bool
}

const maxCachedProgramCount = 16

// Inputs describes the inputs, in the graph's order.
func (m *Model) Inputs() []TensorInfo {
	return withCompiledShapes(m.entryPoint.inputs, m.program.Inputs)
}

// Outputs describes the outputs, in the graph's order.
func (m *Model) Outputs() []TensorInfo {
	return withCompiledShapes(m.entryPoint.outputs, m.program.Outputs)
}

// CheckInputShapes returns an error that wraps ErrResizeRequired if a new interpreter needs Resize before Invoke. The
// shapes of Outputs and Operators are then Dynamic from the rejecting operator on, and ArenaBytes omits those tensors.
func (m *Model) CheckInputShapes() error { return m.entryPoint.checkInputShapes(m.program) }

// Signatures returns the keys of the model's signatures.
func (m *Model) Signatures() []string { return listSignatureKeys(m.module.Model) }

// Schema returns the parsed model, which must not be modified.
func (m *Model) Schema() *schema.Model { return m.module.Model }

// OperatorDefinitions returns the operators that the model was compiled with, including those of WithOperators. Of two
// definitions of one operator the later applies. The slice must not be modified.
func (m *Model) OperatorDefinitions() []*ops.Operator { return m.module.Operators }

// Subgraph returns the index in Schema of the subgraph that the model runs: 0 unless WithSignature selected another.
func (m *Model) Subgraph() int { return m.entryPoint.subgraph }

// ArenaBytes returns the memory that an interpreter allocates for inputs, outputs, intermediate tensors and scratch.
// It excludes variables, and tensors whose shapes are known only at run time.
func (m *Model) ArenaBytes() int64 { return m.program.ArenaBytes() }

// Stateful reports whether an invocation can depend on earlier ones.
func (m *Model) Stateful() bool { return m.program.IsStateful || len(m.program.Feedback) > 0 }

// Threads returns the maximum number of threads that an interpreter uses.
func (m *Model) Threads() int { return m.threadCount }

// ISA returns the name of the instruction set in use.
func (m *Model) ISA() string { return m.module.ISA.Name }

// Numerics returns the name of the numerics profile in use.
func (m *Model) Numerics() string { return m.module.Numerics.Name }

// SingleThreaded returns a view of the model whose interpreters use one thread each, for running many concurrently.
func (m *Model) SingleThreaded() *Model {
	return &Model{sharedModel: m.sharedModel, entryPoint: m.entryPoint, program: m.program, threadCount: 1}
}

// Signature returns a view of the model whose entry point is the signature with that key, with the shapes that the file
// declares. It shares the packed weights and all other options.
func (m *Model) Signature(key string) (*Model, error) {
	e, err := m.findEntryPoint(key)
	if err != nil {
		return nil, err
	}
	p, err := m.getProgram(e.subgraph, e.getDeclaredShapes(), false)
	if err != nil {
		return nil, err
	}
	return &Model{sharedModel: m.sharedModel, entryPoint: e, program: p, threadCount: m.threadCount}, nil
}

func (m *Model) findEntryPoint(key string) (*entryPoint, error) {
	e, err := findEntryPoint(m.Schema(), key)
	if err == nil {
		m.feedback.markEndpoints(e)
	}
	return e, err
}

func (m *Model) compileProgram(subgraph int, shapes []schema.Shape, isObservable bool) (*graph.Program, error) {
	p, err := m.module.Compile(subgraph, shapes, isObservable)
	if err != nil {
		return nil, toPublicError(err)
	}
	return p, checkFeedbackShapes(p)
}

// getProgram returns the program for a subgraph and input shapes, and compiles it unless it is cached.
func (m *Model) getProgram(subgraph int, shapes []schema.Shape, isObservable bool) (*graph.Program, error) {
	isMatch := func(p cachedProgram) bool {
		return p.Subgraph == subgraph && p.isObservable == isObservable && hasInputShapes(p.Program, shapes)
	}
	if isMatch(cachedProgram{Program: m.program}) {
		return m.program, nil
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if i := slices.IndexFunc(m.programCache, isMatch); i >= 0 {
		return m.programCache[i].Program, nil
	}
	p, err := m.compileProgram(subgraph, shapes, isObservable)
	if err != nil {
		return nil, err
	}
	if len(m.programCache) == maxCachedProgramCount {
		m.programCache = slices.Delete(m.programCache, 0, 1)
	}
	m.programCache = append(m.programCache, cachedProgram{p, isObservable})
	return p, nil
}

func hasInputShapes(p *graph.Program, shapes []schema.Shape) bool {
	return slices.EqualFunc(p.Inputs, shapes, func(v *graph.Value, shape schema.Shape) bool { return slices.Equal(v.Shape, shape) })
}

func getInputShapes(p *graph.Program) []schema.Shape {
	shapes := make([]schema.Shape, len(p.Inputs))
	for position, v := range p.Inputs {
		shapes[position] = v.Shape
	}
	return shapes
}
