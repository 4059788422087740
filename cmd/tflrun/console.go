package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/tflrun/tflrun/internal/text"
)

// console writes a command's results to stdout, and notes and progress to stderr.
type console struct {
	// stdout keeps its first write error, which execute reports.
	stdout *bufio.Writer
	// json reports the --json flag.
	json bool
	// hasPrinted reports that Write has been called.
	hasPrinted bool

	stderr                             io.Writer
	stdoutIsTerminal, stderrIsTerminal bool

	mutex sync.Mutex
	// nextProgressTime rate-limits the progress bar. progressWidth is the width in columns of the bar on the screen.
	nextProgressTime time.Time
	progressWidth    int
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func newConsole(stdout, stderr io.Writer) *console {
	return &console{
		stdout: bufio.NewWriter(stdout), stderr: stderr, stdoutIsTerminal: isTerminal(stdout), stderrIsTerminal: isTerminal(stderr),
		nextProgressTime: time.Now().Add(3 * progressInterval),
	}
}

// formatPrintable is fmt.Sprintf, except that no string or error among the arguments can contain a control character.
func formatPrintable(format string, args ...any) string {
	escaped := make([]any, len(args))
	for i, arg := range args {
		escaped[i] = arg
		if _, isError := arg.(error); isError || reflect.ValueOf(arg).Kind() == reflect.String {
			escaped[i] = text.EscapeNonPrintable(fmt.Sprint(arg))
		}
	}
	return fmt.Sprintf(format, escaped...)
}

// printf writes results with safef.
func (c *console) printf(format string, args ...any) {
	c.print([]byte(formatPrintable(format, args...)))
}

// print writes results that are already escaped.
func (c *console) print(results []byte) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.stdoutIsTerminal || len(results) == 0 {
		_, _ = c.stdout.Write(results)
		return
	}
	c.clearProgress()
	_, _ = c.stdout.Write(results)
	_ = c.stdout.Flush()
}

// printJSON writes a command's single JSON document.
func (c *console) printJSON(document any) error {
	c.endProgress()
	encoder := json.NewEncoder(c.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return wrapPrintError(encoder.Encode(document))
}

// flush writes what is buffered, and returns the first error of any write to stdout.
func (c *console) flush() error {
	c.endProgress()
	return wrapPrintError(c.stdout.Flush())
}

// Write is print for a long command, which must stop at the first error of any write to stdout.
func (c *console) Write(results []byte) (int, error) {
	c.print(results)
	c.hasPrinted = true
	if _, err := c.stdout.Write(nil); err != nil {
		return 0, wrapPrintError(err)
	}
	return len(results), nil
}

var errPrint = errors.New("cannot print the results")

func wrapPrintError(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %w", errPrint, err)
	}
	return nil
}

// notef writes one line to stderr with safef.
func (c *console) notef(format string, args ...any) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.clearProgress()
	_, _ = fmt.Fprintln(c.stderr, "tflrun:", formatPrintable(format, args...))
}

const (
	progressInterval = 100 * time.Millisecond
	barWidth         = 30
)

// newProgressFunc adapts showProgress to the Progress option of the libraries.
func (c *console) newProgressFunc(job string) func(done, total int) {
	return func(done, total int) { c.showProgress(job, done, total) }
}

// showProgress draws a progress bar if stderr is a terminal. It is cheap, and safe for concurrent use.
func (c *console) showProgress(job string, done, total int) {
	if !c.stderrIsTerminal {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	if now.After(c.nextProgressTime) {
		bar := strings.Repeat("#", int(barWidth*int64(done)/int64(max(total, 1))))
		line := formatPrintable("[%-*s] %s %d/%d", barWidth, bar, job, done, total)
		_, _ = fmt.Fprintf(c.stderr, "\r%-*s", c.progressWidth, line)
		c.nextProgressTime = now.Add(progressInterval)
		c.progressWidth = max(c.progressWidth, len(line))
	}
}

// endProgress erases the progress bar. It must precede a direct write to stdout.
func (c *console) endProgress() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.clearProgress()
}

func (c *console) clearProgress() {
	if c.progressWidth > 0 {
		_, _ = fmt.Fprintf(c.stderr, "\r%s\r", strings.Repeat(" ", c.progressWidth))
		c.progressWidth = 0
	}
}
