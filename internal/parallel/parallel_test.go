package parallel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/memlimit"
)

const (
	testSampleCount = 100
	testChunkSize   = 3
)

// testWorker appends each finished chunk to a list that all workers share.
type testWorker struct {
	run    func(sample int) error
	chunks *[][]int
	// ran lists the samples that were run since the last Finish.
	ran []int
}

func (w *testWorker) Run(_ context.Context, sample int) error {
	runtime.Gosched()
	err := w.run(sample)
	if err == nil {
		w.ran = append(w.ran, sample)
	}
	return err
}

func (w *testWorker) Finish([]int) error {
	*w.chunks = append(*w.chunks, w.ran)
	w.ran = nil
	return nil
}

func (*testWorker) Close() {}

// checkProcess processes the samples 0 to testSampleCount-1, followed by streamErr. It expects that the first
// expectedCount are finished, in order and in full chunks, and that the error prints as expectedError.
func checkProcess(t *testing.T, streamErr error, run func(sample int, concurrent bool) error, expectedCount int, expectedError string) {
	t.Helper()
	expected := make([]int, expectedCount)
	for i := range expected {
		expected[i] = i
	}
	for _, workerCount := range []int{1, 2, 7} {
		var chunks [][]int
		readCount := 0
		next := func() (int, error) {
			if readCount == testSampleCount {
				return 0, streamErr
			}
			readCount++
			return readCount - 1, nil
		}
		config := Config{MaxWorkers: workerCount, SampleCount: testSampleCount, ChunkSize: testChunkSize}
		count, err := Process(t.Context(), config, next, func(concurrent bool) (*testWorker, error) {
			return &testWorker{run: func(sample int) error { return run(sample, concurrent) }, chunks: &chunks}, nil
		})
		if count != expectedCount || fmt.Sprint(err) != expectedError ||
			!slices.EqualFunc(chunks, slices.Collect(slices.Chunk(expected, testChunkSize)), slices.Equal) {
			t.Errorf("%d workers finished %d samples, %v, with error %v; expected %d and %s", workerCount, count, chunks, err, expectedCount, expectedError)
		}
	}
}

func TestSamplesBeforeFirstFailureFinishInOrder(t *testing.T) {
	// Every sample from firstIndex on fails, so a later one may fail first.
	failFrom := func(firstIndex int) func(int, bool) error {
		return func(sample int, _ bool) error {
			if sample >= firstIndex {
				return fmt.Errorf("sample %d", sample)
			}
			return nil
		}
	}
	checkProcess(t, io.EOF, failFrom(testSampleCount), testSampleCount, "<nil>")
	checkProcess(t, errors.New("unreadable"), failFrom(testSampleCount), testSampleCount, "unreadable")
	checkProcess(t, io.EOF, failFrom(41), 41, "sample 41")
	checkProcess(t, io.EOF, failFrom(0), 0, "sample 0")
}

func TestMemoryErrorIsRetriedWithFewerWorkers(t *testing.T) {
	for _, largeSample := range []int{0, 41, testSampleCount - 1} {
		run := func(sample int, concurrent bool) error {
			if sample == largeSample && concurrent {
				return memlimit.ErrExceeded
			}
			return nil
		}
		checkProcess(t, io.EOF, run, testSampleCount, "<nil>")
		checkProcess(t, errors.New("unreadable"), run, testSampleCount, "unreadable")
	}
	checkProcess(t, io.EOF, func(sample int, _ bool) error {
		if sample == 41 {
			return memlimit.ErrExceeded
		}
		return nil
	}, 41, memlimit.ErrExceeded.Error())
}

func TestSampleIsReadOnlyWhenItFits(t *testing.T) {
	defer memlimit.Set(memlimit.MinBytes)()
	var chunks [][]int
	var isConcurrent bool
	config := Config{MaxWorkers: 4, SampleCount: testSampleCount, SampleBytes: memlimit.MinBytes}
	_, err := Process(t.Context(), config, func() (int, error) {
		if isConcurrent {
			return 0, errors.New("concurrent workers read a sample that does not fit")
		}
		return 0, io.EOF
	}, func(concurrent bool) (*testWorker, error) {
		isConcurrent = concurrent
		return &testWorker{chunks: &chunks}, nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestWorkerCount(t *testing.T) {
	// About 950 MiB of this limit are free, of which workers get three quarters.
	defer memlimit.Set(1000 << 20)()
	for _, test := range []struct {
		config   Config
		expected int
	}{
		{Config{MaxWorkers: 8, SampleCount: 100}, 8},
		{Config{MaxWorkers: 8, SampleCount: 100, ChunkSize: 40}, 3},
		{Config{MaxWorkers: 8}, 1},
		{Config{MaxWorkers: 8, SampleCount: 100, WorkerBytes: 200 << 20}, 3},
		{Config{MaxWorkers: 8, SampleCount: 100, WorkerBytes: 100 << 20, DecodeBytes: 200 << 20}, 2},
		{Config{MaxWorkers: 8, SampleCount: 100, WorkerBytes: 4 << 30}, 1},
	} {
		if actual := test.config.CountWorkers(); actual != test.expected {
			t.Errorf("%+v gives %d workers, expected %d", test.config, actual, test.expected)
		}
	}
}
