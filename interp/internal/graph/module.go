// Package graph compiles the subgraphs of a model into programs, and runs them.
//
// A Module holds what all programs of a model share. A Program is one subgraph that is prepared, optimized and
// memory-planned for given input shapes. An Executor holds the state of one interpreter, and an Instance its memory for
// one Program. Graph, Node and Value are the intermediate representation that package passes rewrites.
package graph

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Config holds the compilation options of a model.
type Config struct {
	// Operators is the operator registry. Of two entries for one operator, the later applies.
	Operators []*ops.Operator
	// Optimize rewrites each graph after constant folding and before memory planning. It must not change any result.
	Optimize    func(*Graph)
	Numerics    *pal.Profile
	ISA         *simd.ISA
	ThreadCount int
	// AutoThreads lets the first Compile lower ThreadCount.
	AutoThreads bool
	Limits      Limits
	// DisposableInputs allocates the inputs of an entry point in the arena, unless the program is observable or has feedback.
	DisposableInputs bool
	// Feedback lists the ports of each entry point, by subgraph.
	Feedback map[int][]FeedbackPort
}

// Module is a model with its configuration. It is safe for concurrent use.
type Module struct {
	Config
	Model *schema.Model

	registry    map[operatorKey]*ops.Operator
	hashSeed    maphash.Seed
	weightBytes int64
	// stringSegments holds the initial segments of an executor, and constantSegmentIndices the first one of each string tensor.
	stringSegments         [][]byte
	constantSegmentIndices map[Location]int

	hasCompiled atomic.Bool

	mutex sync.Mutex
	// Most nodes have only one key, and hashing a key through reflection is slow. firstKeys therefore holds the first key of each
	// node origin, whose entry in cache has a firstKeyMarker instead.
	firstKeys map[fingerprint]any
	cache     map[cacheKey]*cacheEntry
	// variableHandles maps the container and name of each resource variable to its handle.
	variableHandles map[[2]string]int32
}

// operatorKey identifies an entry of the registry.
type operatorKey struct {
	code       schema.OpCode
	customName string
}

func newOperatorKey(code schema.OpCode, customName string) operatorKey {
	if code != schema.OpCustom {
		customName = ""
	}
	return operatorKey{code, customName}
}

// Location identifies an operator or a tensor by its subgraph and its index there.
type Location struct{ Subgraph, Index int }

type cacheKey struct {
	nodeOrigin fingerprint
	key        any
}

type firstKeyMarker struct{}

type cacheEntry struct {
	constants fingerprint
	getValue  func() any
}

// NewModule returns the module of a valid model.
func NewModule(model *schema.Model, config Config) *Module {
	weightBytes := countConstantBytes(model)
	config.Limits = config.Limits.withDefaults(weightBytes)
	m := &Module{
		Config:          config,
		Model:           model,
		weightBytes:     weightBytes,
		registry:        make(map[operatorKey]*ops.Operator, len(config.Operators)),
		hashSeed:        maphash.MakeSeed(),
		firstKeys:       map[fingerprint]any{},
		cache:           map[cacheKey]*cacheEntry{},
		variableHandles: map[[2]string]int32{},
	}
	for _, operator := range config.Operators {
		m.registry[newOperatorKey(operator.Code, operator.CustomName)] = operator
	}
	m.assignStringSegments()
	return m
}

// lookupOperator returns the registry's entry for op, or nil.
func (m *Module) lookupOperator(op *schema.Operator) *ops.Operator {
	return m.registry[newOperatorKey(op.Code, op.CustomName)]
}

// getCached returns the result of build for key and constants, and calls build at most once for them. Constants can be
// derived from input shapes, whose number is unbounded, so only the most recent value of each key is retained.
func (m *Module) getCached(key cacheKey, constants fingerprint, build func() any) any {
	m.mutex.Lock()
	firstKey, hasFirstKey := m.firstKeys[key.nodeOrigin]
	if !hasFirstKey {
		m.firstKeys[key.nodeOrigin] = key.key
	}
	if !hasFirstKey || firstKey == key.key {
		key.key = firstKeyMarker{}
	}
	entry := m.cache[key]
	if entry == nil || entry.constants != constants {
		entry = &cacheEntry{constants, sync.OnceValue(build)}
		m.cache[key] = entry
	}
	m.mutex.Unlock()
	return entry.getValue()
}

// getVariableHandle returns the handle of a resource variable, and assigns one on the first call for that variable.
func (m *Module) getVariableHandle(container, name string) int32 {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	key := [2]string{container, name}
	handle, ok := m.variableHandles[key]
	if !ok {
		handle = int32(len(m.variableHandles))
		m.variableHandles[key] = handle
	}
	return handle
}

func (m *Module) countVariableHandles() int {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return len(m.variableHandles)
}
