package interp

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
)

// Pool holds a fixed number of interpreters of one model, which bounds the memory and the cores that concurrent requests
// use. It is safe for concurrent use.
type Pool struct {
	idle   chan *Interpreter
	closed chan struct{}

	// mutex guards isAcquired, and orders Put and Close.
	mutex      sync.Mutex
	isAcquired map[*Interpreter]bool
}

// NewPool creates size interpreters. A size of 0 selects as many as occupy all cores: GOMAXPROCS divided by Threads.
func (m *Model) NewPool(size int) (*Pool, error) {
	if size < 0 {
		return nil, fmt.Errorf("pool size %d is negative", size)
	}
	if size == 0 {
		size = max(1, runtime.GOMAXPROCS(0)/m.Threads())
	}
	p := &Pool{idle: make(chan *Interpreter, size), closed: make(chan struct{}), isAcquired: map[*Interpreter]bool{}}
	for range size {
		it, err := m.NewInterpreter()
		if err != nil {
			p.Close()
			return nil, err
		}
		p.idle <- it
	}
	return p, nil
}

// Get waits for an idle interpreter, which the caller must return with Put. It fails with ctx.Err() or, after Close, with
// ErrClosed. The interpreter's state is reset, but its inputs keep the shapes and the content of their last use.
func (p *Pool) Get(ctx context.Context) (*Interpreter, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case it := <-p.idle:
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.isAcquired[it] = true
		return it, nil
	case <-p.closed:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Put returns an interpreter that Get gave out, after which the caller must not use it or its tensors. Put panics for
// any other interpreter, since two goroutines would otherwise share one.
func (p *Pool) Put(it *Interpreter) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.isAcquired[it] {
		panic(errors.New("interp: Pool.Put of an interpreter that is not acquired from this pool"))
	}
	p.isAcquired[it] = false
	if p.isClosed() {
		it.Close()
		return
	}
	it.Reset()
	p.idle <- it
}

// Close closes the idle interpreters, and each of the others when it is returned. It may be called more than once.
func (p *Pool) Close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isClosed() {
		return
	}
	close(p.closed)
	for {
		select {
		case it := <-p.idle:
			it.Close()
		default:
			return
		}
	}
}

func (p *Pool) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}
