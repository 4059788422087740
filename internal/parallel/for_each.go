package parallel

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// ForEach calls visit for each index in [0, count) on up to workerCount goroutines, and passes it the goroutine's index.
// It returns the error of the lowest index that fails; later indices may then be skipped.
func ForEach(workerCount, count int, visit func(worker, index int) error) error {
	errs := make([]error, count)
	var nextIndex atomic.Int64
	runWorker := func(worker int) {
		for index := int(nextIndex.Add(1) - 1); index < count; index = int(nextIndex.Add(1) - 1) {
			if errs[index] = visit(worker, index); errs[index] != nil {
				nextIndex.Store(int64(count))
			}
		}
	}
	var workers sync.WaitGroup
	for worker := 1; worker < min(workerCount, count); worker++ {
		workers.Go(func() { runWorker(worker) })
	}
	runWorker(0)
	workers.Wait()
	return cmp.Or(errs...)
}

// ForEachRange splits [0, length) into ranges of rangeLength, and visits them on up to workerCount goroutines.
func ForEachRange(workerCount, length, rangeLength int, visit func(begin, end int)) {
	_ = ForEach(workerCount, (length+rangeLength-1)/rangeLength, func(_, index int) error {
		visit(index*rangeLength, min((index+1)*rangeLength, length))
		return nil
	})
}
