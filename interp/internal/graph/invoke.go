package graph

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/ops"
)

// boundNode is a node bound to the memory of an instance. It implements ops.Runtime for that node.
type boundNode struct {
	eval  ops.Eval
	frame ops.Frame

	executor      *Executor
	instance      *Instance
	node          *Node
	scheduleIndex int
	// dynamic is nil unless the output shapes are known only at run time.
	dynamic *dynamicNode
	callees []*Instance
	// inputArrays and outputArrays are set if there are callees.
	inputArrays, outputArrays []*ops.Array
	// chainTimes backs frame.ChainTimes in timed invocations.
	chainTimes [][]time.Duration
}

// wrapError names the operator in err, unless err is the context's error or already lists operators.
func (b *boundNode) wrapError(err error) error {
	_, isList := errors.AsType[UnsupportedOperators](err)
	contextErr := b.executor.ctx.Err()
	if isList || contextErr != nil && errors.Is(err, contextErr) {
		return err
	}
	return b.node.wrapError(err)
}

func (b *boundNode) Run(f *ops.Frame, job *ops.Job) error {
	// An item cannot be interrupted, so a long one is not started if it would miss the deadline even at ten times the
	// speed of a real core.
	const longItemCycles, maxCyclesPerSecond = 1 << 30, 3e10
	ctx := b.executor.ctx
	if job.CyclesPerItem > longItemCycles {
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline).Seconds() < job.CyclesPerItem/maxCyclesPerSecond {
			return fmt.Errorf("a work item of about %.2g cycles cannot finish in time: %w", job.CyclesPerItem, context.DeadlineExceeded)
		}
	}
	return b.executor.pool.Run(ctx, f, job)
}

// Instrumentation holds the optional hooks of an invocation.
type Instrumentation struct {
	// Durations, unless nil, accumulates the run time of each of the StepCount operators.
	Durations []time.Duration
	// AfterNode, unless nil, is called for each node once its outputs are ready.
	AfterNode func(scheduleIndex int) error
}

// Invoke runs the program.
func (in *Instance) Invoke(ctx context.Context, hooks Instrumentation) error {
	e := in.executor
	e.ctx = ctx
	e.discardComputedStrings(in.Subgraph)
	if in.unpopulatedArena != nil {
		memory.Populate(in.unpopulatedArena)
		in.unpopulatedArena = nil
	}
	e.pool.BeginInvocation(&in.controller)
	var err error
	if hooks.Durations == nil && hooks.AfterNode == nil {
		err = in.runNodes()
	} else {
		err = in.runNodesInstrumented(hooks)
	}
	e.pool.EndInvocation()
	e.ctx = nil
	return err
}

func (in *Instance) runNodes() error {
	ctx, nodes := in.executor.ctx, in.boundNodes
	for i := range nodes {
		if err := ctx.Err(); err != nil {
			return err
		}
		b := &nodes[i]
		if err := b.eval(&b.frame); err != nil {
			if errors.Is(err, ops.ErrEndInvocation) {
				return copyOutputs(nodes[i+1:])
			}
			return b.wrapError(err)
		}
	}
	return ctx.Err()
}

func (in *Instance) runNodesInstrumented(hooks Instrumentation) error {
	ctx := in.executor.ctx
	next := 0 // index in boundNodes
	durations := hooks.Durations
	hasEnded := false
	for scheduleIndex := range in.Nodes {
		if err := ctx.Err(); err != nil {
			return err
		}
		if next < len(in.boundNodes) && in.boundNodes[next].scheduleIndex == scheduleIndex {
			b := &in.boundNodes[next]
			var err error
			switch {
			case hasEnded && !b.node.isOutputCopy():
				durations = durations[min(b.node.ChainLength(), len(durations)):]
			case durations == nil:
				err = b.eval(&b.frame)
			default:
				length := b.node.ChainLength()
				err = b.evalTimed(durations[:length])
				durations = durations[length:]
			}
			if errors.Is(err, ops.ErrEndInvocation) {
				hasEnded = true
			} else if err != nil {
				return b.wrapError(err)
			}
			next++
		}
		if hooks.AfterNode != nil {
			if err := hooks.AfterNode(scheduleIndex); err != nil {
				return err
			}
		}
	}
	return nil
}
