package interp

import (
	"context"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
)

// Interpreter holds the tensors and state for running a model. Only one goroutine may use it at a time.
type Interpreter struct {
	*session
	entryPoint      *entryPoint
	instance        *graph.Instance
	inputs, outputs []Tensor
	feedback        []feedbackBinding
	// hooks calls observer, unless that is nil.
	observer Observer
	hooks    graph.Instrumentation
}

// session is what the interpreters for the signatures of one model share.
type session struct {
	model          *Model
	executor       *graph.Executor
	interpreters   map[string]*Interpreter // by signature key
	feedbackStates []feedbackState
	// initializerInterpreter runs the signature of WithInitializer. It is created on first use.
	initializerInterpreter *Interpreter
	hasRun, isClosed       bool
}

// NewInterpreter returns an interpreter in the model's initial state, with all inputs zeroed.
func (m *Model) NewInterpreter() (*Interpreter, error) { return m.NewObservedInterpreter(nil) }

// NewObservedInterpreter returns an interpreter that calls observer after each operator. It gives the same results
// as any other, but is slower, since it runs the unoptimized graph.
func (m *Model) NewObservedInterpreter(observer Observer) (*Interpreter, error) {
	s := &session{
		model:          m,
		executor:       graph.NewExecutor(m.module, m.threadCount),
		feedbackStates: m.newFeedbackStates(),
		interpreters:   map[string]*Interpreter{},
	}
	return s.addInterpreter(m.entryPoint, getInputShapes(m.program), observer)
}

// addInterpreter is newInterpreter for one that Signature returns.
func (s *session) addInterpreter(e *entryPoint, shapes []schema.Shape, observer Observer) (*Interpreter, error) {
	it, err := s.newInterpreter(e, shapes, observer)
	if err == nil {
		s.interpreters[e.signatureKey] = it
	}
	return it, err
}

func (s *session) newInterpreter(e *entryPoint, shapes []schema.Shape, observer Observer) (*Interpreter, error) {
	it := &Interpreter{
		session: s, entryPoint: e, observer: observer,
		inputs: make([]Tensor, len(e.inputs)), outputs: make([]Tensor, len(e.outputs)), feedback: s.newFeedbackBindings(e.subgraph),
	}
	if err := it.loadProgram(shapes, true); err != nil {
		return nil, err
	}
	return it, nil
}

// loadProgram switches to the program for the given input shapes. Unless allowShapeError is set, that must be invocable.
func (it *Interpreter) loadProgram(shapes []schema.Shape, allowShapeError bool) error {
	if it.isClosed {
		return ErrClosed
	}
	if it.instance != nil && it.instance.ShapeError == nil && hasInputShapes(it.instance.Program, shapes) {
		return nil
	}
	p, err := it.model.getProgram(it.entryPoint.subgraph, shapes, it.observer != nil)
	if err != nil {
		return err
	}
	if p.ShapeError != nil && !allowShapeError {
		return p.ShapeError
	}
	states, err := it.allocateFeedback(p)
	if err != nil {
		return err
	}
	instance, err := it.executor.NewInstance(p, it.instance)
	if err != nil {
		return err
	}
	it.instance = instance
	for position, info := range withCompiledShapes(it.entryPoint.inputs, p.Inputs) {
		it.inputs[position] = it.newTensor(info, p.Inputs[position])
	}
	for position, info := range withCompiledShapes(it.entryPoint.outputs, p.Outputs) {
		it.outputs[position] = it.newTensor(info, p.Outputs[position])
	}
	it.connectFeedback(states)
	if it.observer != nil {
		it.hooks.AfterNode = it.newObserverHook()
	}
	return nil
}

func (it *Interpreter) newTensor(info TensorInfo, v *graph.Value) Tensor {
	return Tensor{
		info: info, array: it.instance.Array(v), isConstant: v.IsConstant(), isa: it.model.module.ISA,
		stringStorage: stringStorage{executor: it.executor, location: v.Location},
	}
}

// Signature returns the interpreter for another entry point of the model. The two share their state, their threads
// and Close, so they must not run at the same time.
func (it *Interpreter) Signature(key string) (*Interpreter, error) {
	e, err := it.model.findEntryPoint(key)
	if err != nil {
		return nil, err
	}
	if existing := it.interpreters[e.signatureKey]; existing != nil {
		return existing, nil
	}
	return it.addInterpreter(e, e.getDeclaredShapes(), it.observer)
}

// NumInputs returns the number of inputs.
func (it *Interpreter) NumInputs() int { return len(it.inputs) }

// NumOutputs returns the number of outputs.
func (it *Interpreter) NumOutputs() int { return len(it.outputs) }

// Input returns the input at position, and panics if that is out of range. The input keeps its content across
// invocations, unless the model was compiled WithDisposableInputs, or WithFeedback binds it.
func (it *Interpreter) Input(position int) *Tensor { return &it.inputs[position] }

// Output returns the output at position, and panics if that is out of range. Its content is valid until the next invocation.
func (it *Interpreter) Output(position int) *Tensor { return &it.outputs[position] }

// InputNamed returns the input that has this name in the signature or in the graph.
func (it *Interpreter) InputNamed(name string) (*Tensor, error) {
	position, err := findPosition(it.entryPoint.inputs, "input", name)
	if err != nil {
		return nil, err
	}
	return it.Input(position), nil
}

// OutputNamed returns the output that has this name in the signature or in the graph.
func (it *Interpreter) OutputNamed(name string) (*Tensor, error) {
	position, err := findPosition(it.entryPoint.outputs, "output", name)
	if err != nil {
		return nil, err
	}
	return it.Output(position), nil
}

// Invoke runs the model. It allocates only when a shape changes or a variable is first assigned. Soon after ctx is
// canceled it returns ctx.Err(). After any error the outputs are undefined, and the state may be partly updated.
func (it *Interpreter) Invoke(ctx context.Context) error { return it.invoke(ctx, it.hooks) }

func (it *Interpreter) invoke(ctx context.Context, hooks graph.Instrumentation) error {
	if err := it.Initialize(ctx); err != nil {
		return err
	}
	return it.runProgram(ctx, hooks)
}

func (it *Interpreter) runProgram(ctx context.Context, hooks graph.Instrumentation) error {
	if it.isClosed {
		return ErrClosed
	}
	if err := it.entryPoint.checkInputShapes(it.instance.Program); err != nil {
		return err
	}
	if err := it.bindFeedback(); err != nil {
		return err
	}
	if err := it.instance.Invoke(ctx, hooks); err != nil {
		return toPublicError(err)
	}
	it.hasRun = true
	return it.commitFeedback()
}

// Resize gives the inputs new shapes, by position; nil keeps a shape. Inputs whose shape is unchanged keep their content,
// the others are zeroed, and the state is kept. Each Tensor stays valid, but slices of its data must be obtained again.
// If the model cannot run with these shapes, Resize returns an error and changes nothing.
//
// While Invoke fails with ErrResizeRequired, the inputs with dynamic dimensions may also be resized one at a time.
func (it *Interpreter) Resize(shapes ...schema.Shape) error {
	resized, err := it.entryPoint.overrideShapes(getInputShapes(it.instance.Program), shapes)
	if err != nil {
		return err
	}
	keepsPlaceholder := false
	for position, shape := range resized {
		isKept := position >= len(shapes) || shapes[position] == nil
		keepsPlaceholder = keepsPlaceholder || isKept && it.entryPoint.hasPlaceholder(position, shape)
	}
	return it.loadProgram(resized, keepsPlaceholder && it.instance.ShapeError != nil)
}

// Reset restores the state before the first invocation. The inputs keep their content, except that those of
// WithFeedback are zeroed.
func (it *Interpreter) Reset() {
	it.executor.Reset()
	for i := range it.feedbackStates {
		it.feedbackStates[i].reset()
	}
	it.hasRun = false
}

// Close stops the interpreter's worker threads immediately. Without it, they exit a second after the last invocation.
func (it *Interpreter) Close() {
	it.isClosed = true
	it.executor.Close()
}
