package interp_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/tflrun/tflrun/interp"
)

func TestPoolBoundsInterpretersAndResetsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(must(interp.CompileModel(peakMeter())).NewPool(1))
		measurePeak := func(it *interp.Interpreter, amplitude int16) int16 {
			must(interp.Data[int16](it.Input(0)))[0] = amplitude
			must(0, it.Invoke(t.Context()))
			return must(interp.Data[int16](it.Output(0)))[0]
		}
		first := must(pool.Get(t.Context()))
		measurePeak(first, 9)

		ctx, cancel := context.WithCancel(t.Context())
		var canceledErr, closedErr error
		var second *interp.Interpreter
		go func() { _, canceledErr = pool.Get(ctx) }()
		go func() { second = must(pool.Get(t.Context())) }()
		synctest.Wait()
		cancel()
		synctest.Wait()
		if second != nil || !errors.Is(canceledErr, context.Canceled) {
			t.Fatalf("Get of an exhausted pool gave %p, and %v when canceled", second, canceledErr)
		}
		pool.Put(first)
		synctest.Wait()
		if actual := measurePeak(second, 2); actual != 2 {
			t.Errorf("peak is %d, expected 2: the state of the previous user remains", actual)
		}

		go func() { _, closedErr = pool.Get(t.Context()) }()
		pool.Close()
		synctest.Wait()
		measurePeak(second, 1)
		pool.Put(second)
		if invokeErr := second.Invoke(t.Context()); !errors.Is(closedErr, interp.ErrClosed) || !errors.Is(invokeErr, interp.ErrClosed) {
			t.Errorf("after Close, Get gave %v and Invoke %v, expected ErrClosed", closedErr, invokeErr)
		}
	})
}

func TestPoolRejectsSecondPut(t *testing.T) {
	pool := must(must(interp.CompileModel(peakMeter())).NewPool(2))
	it := must(pool.Get(t.Context()))
	must(pool.Get(t.Context()))
	pool.Put(it)
	defer func() {
		if recover() == nil {
			t.Error("the second Put did not panic")
		}
	}()
	pool.Put(it)
}
