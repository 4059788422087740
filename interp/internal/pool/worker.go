package pool

import (
	"context"
	"sync/atomic"
	"time"
)

// An idle worker backs off in these stages, so that it has low latency within an invocation and uses no CPU after it.
const (
	yieldInterval = 25 * time.Microsecond  // it yields its core to other threads
	sleepTimeout  = 250 * time.Microsecond // it blocks
	exitTimeout   = time.Second            // its goroutine exits, so a pool that is never closed leaks nothing
)

// The states of a worker. Only the pool's caller changes stateStopped, and only the worker changes stateSpinning.
const (
	stateStopped int32 = iota
	stateSpinning
	stateSleeping
)

type worker struct {
	pool      *Pool
	id        int
	state     atomic.Int32
	wakeup    chan struct{}
	exitTimer *time.Timer
	// runFunc is the method value of run. It is created once, so that starting the goroutine does not allocate.
	runFunc func()
}

func newWorker(p *Pool, id int) *worker {
	w := &worker{pool: p, id: id, wakeup: make(chan struct{}, 1), exitTimer: time.NewTimer(exitTimeout)}
	w.exitTimer.Stop()
	w.runFunc = w.run
	return w
}

// wakeOrStart brings the worker into stateSpinning from any state.
func (w *worker) wakeOrStart() {
	if !w.wakeIfSleeping() && w.state.CompareAndSwap(stateStopped, stateSpinning) {
		w.pool.runningWorkers.Add(1)
		go w.runFunc()
	}
}

// wakeIfSleeping wakes a sleeping worker, and reports whether it was sleeping.
func (w *worker) wakeIfSleeping() bool {
	wasSleeping := w.state.CompareAndSwap(stateSleeping, stateSpinning)
	if wasSleeping {
		w.wakeup <- struct{}{}
	}
	return wasSleeping
}

func (w *worker) run() {
	p := w.pool
	defer p.runningWorkers.Done()
	for !p.isClosed.Load() {
		if w.spinForWork() {
			finishedUnits := p.runChunks(context.Background(), w.id, 1)
			if finishedUnits > 0 && p.pendingUnits.Add(-finishedUnits) == callerBlockedBit {
				p.jobFinished <- struct{}{}
			}
		} else if !w.sleepUntilWoken() {
			return
		}
	}
}

// spinForWork reports whether work arrived within sleepTimeout. Reading the clock also throttles the loop, which leaves
// execution resources to the other hardware thread of the core.
func (w *worker) spinForWork() bool {
	partition := &w.pool.partitions[w.id]
	start := readClock()
	for nextYield := yieldInterval; partition.isEmpty(); {
		idleTime := readClock() - start
		if idleTime > sleepTimeout {
			return false
		}
		if idleTime > nextYield {
			yieldThread()
			nextYield = idleTime + yieldInterval
		}
	}
	return true
}

// sleepUntilWoken reports false if exitTimeout expires first, in which case the goroutine must exit.
func (w *worker) sleepUntilWoken() bool {
	w.state.Store(stateSleeping)
	// This check prevents a lost wakeup: Close or a job may have seen stateSpinning just before the store.
	if w.pool.isClosed.Load() || !w.pool.partitions[w.id].isEmpty() {
		w.wakeIfSleeping()
	}
	w.exitTimer.Reset(exitTimeout)
	select {
	case <-w.wakeup:
		w.exitTimer.Stop()
		return true
	case <-w.exitTimer.C:
	}
	if w.state.CompareAndSwap(stateSleeping, stateStopped) {
		return false
	}
	<-w.wakeup
	return true
}
