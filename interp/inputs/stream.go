package inputs

import (
	"errors"
	"io"
	"sync"
)

var errFileChanged = errors.New("the file changed while it was being read")

// source is the samples that one file holds for one tensor.
type source struct {
	file
	sampleLayout
	memory MemoryUsage
	// newReader prepares to read the opened file.
	newReader func(io.Reader) (valueReader, error)
}

// valueReader returns a file's next sample at each call.
type valueReader func() (*lazyValue, error)

func countSamples(sources []source) int64 {
	var sampleCount int64
	for _, s := range sources {
		sampleCount += int64(s.sampleCount)
	}
	return sampleCount
}

// lazyValue defers slow work that needs no order, such as decoding, from Set.Next to Sample.Fill, where it runs in
// parallel.
type lazyValue struct {
	mutex   sync.Mutex
	compute func() (*tensorValue, error)
	value   *tensorValue
	// audioWindow is nil unless the value comes from a WAV file.
	audioWindow *AudioWindow
}

// load computes the value once. It does not cache an error, since a caller may retry when more memory is free.
func (l *lazyValue) load() (*tensorValue, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.value == nil {
		value, err := l.compute()
		if err != nil {
			return nil, err
		}
		l.value = value
		l.compute = nil // This releases the unconverted data.
	}
	return l.value, nil
}

// valueStream yields the values of one input in order.
type valueStream interface {
	readNext() (value *lazyValue, fileName string, err error)
	close()
}

// fileStream reads sources in order, with one file open at a time. After the last value it repeats that value.
type fileStream struct {
	// sources holds those that have not been opened yet.
	sources  []source
	fileName string
	file     io.Closer
	read     valueReader
	// remainingCount is the number of unread samples in file.
	remainingCount int
	lastValue      *lazyValue
}

func (f *fileStream) readNext() (value *lazyValue, fileName string, err error) {
	for f.remainingCount == 0 && len(f.sources) > 0 {
		if err := f.openNextSource(); err != nil {
			return nil, f.fileName, err
		}
	}
	if f.remainingCount > 0 {
		f.lastValue, err = f.read()
		f.remainingCount--
	}
	return f.lastValue, f.fileName, err
}

func (f *fileStream) openNextSource() error {
	f.close()
	s := f.sources[0]
	f.sources = f.sources[1:]
	f.fileName = s.name
	f.remainingCount = s.sampleCount
	opened, err := s.open()
	if err != nil {
		return err
	}
	f.file = opened
	f.read, err = s.newReader(opened)
	return err
}

func (f *fileStream) close() {
	if f.file != nil {
		_ = f.file.Close() // Closing a read-only file loses no data.
		f.file = nil
	}
}
