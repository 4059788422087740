// Command tflrun runs, checks, measures and quantizes TFLite models.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/schema"
)

// The exit statuses.
const (
	statusOK          = 0
	statusMismatch    = 1
	statusBadInput    = 2
	statusUnsupported = 3
	statusInterrupted = 130
	// statusClosedPipe is what a shell reports for a process that SIGPIPE ended.
	statusClosedPipe = 141
)

// shutdownTimeout is how long a command has to clean up after Ctrl-C.
const shutdownTimeout = 3 * time.Second

func main() {
	delayFirstGC()
	// With SIGPIPE ignored, a closed pipe fails the write, so that the command can clean up.
	const sigpipe = syscall.Signal(13) // syscall.SIGPIPE does not exist on js/wasm
	signal.Ignore(sigpipe)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		// A second signal must not interrupt the cleanup: timeout(1) sends two.
		time.Sleep(shutdownTimeout)
		stop()
		// The command is blocked, for example on a pipe without a reader.
		atomicfile.Abandon()
		os.Exit(statusInterrupted)
	})
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// delayFirstGC postpones the first garbage collection from a 4 MB heap to 32 MB. Nearly all that loading allocates
// stays live, so earlier collections would only slow it down.
func delayFirstGC() {
	defaultPercent := debug.SetGCPercent(800)
	runtime.AddCleanup(new([]byte), func(percent int) { debug.SetGCPercent(percent) }, defaultPercent)
}

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	useFlagNames()
	c := newConsole(stdout, stderr)
	root := newRootCommand(c)
	restoreMemoryLimit := func() {}
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		restoreMemoryLimit = limitProcessMemory(cmd)
		return rejectEmptyPaths(cmd)
	}
	root.SetArgs(append([]string{}, args...))
	root.SetOut(c.stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	restoreMemoryLimit()
	if flushErr := c.flush(); flushErr != nil && (err == nil || getExitStatus(err) == statusMismatch && getExitStatus(flushErr) != statusClosedPipe) {
		err = flushErr
	}
	status := getExitStatus(err)
	if status == statusInterrupted {
		c.notef("interrupted")
	} else if err != nil && status != statusClosedPipe {
		c.notef("%v%s", err, getLimitHint(err))
	}
	return status
}

// mismatchError reports a failed check in a command that ran to completion.
type mismatchError struct{ error }

// newMismatchError returns an error that ends the process with statusMismatch.
func newMismatchError(format string, args ...any) error {
	return mismatchError{fmt.Errorf(format, args...)}
}

func getExitStatus(err error) int {
	switch {
	case err == nil:
		return statusOK
	case errors.As(err, new(mismatchError)):
		return statusMismatch
	case errors.Is(err, context.Canceled):
		return statusInterrupted
	case errors.Is(err, errPrint) && errors.Is(err, syscall.EPIPE):
		return statusClosedPipe
	case errors.Is(err, schema.ErrUnsupported):
		return statusUnsupported
	}
	return statusBadInput
}
