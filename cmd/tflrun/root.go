package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// version is set by the linker in a release; any other build reports what Go recorded.
var version string

func formatVersion() string {
	name := version
	if info, ok := debug.ReadBuildInfo(); ok && name == "" {
		name = info.Main.Version
	}
	return fmt.Sprintf("%s (%s, %s/%s)", name, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// newRootCommand returns `tflrun MODEL`, which is the run command with the other commands as subcommands.
func newRootCommand(c *console) *cobra.Command {
	root := newRunCommand(c)
	root.Use = "tflrun MODEL [INPUT...]"
	root.Long = "tflrun runs TFLite models, bit-exact with the runtime that you name.\n\n" + root.Long
	root.Version = formatVersion()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SuggestionsMinimumDistance = 2
	root.Args = checkRootArgs
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print one JSON document")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return newUsageError(cmd, err) })
	root.AddCommand(
		newRunCommand(c),
		newGoldenCommand(c),
		newVerifyCommand(c),
		newInspectCommand(c),
		newCompareCommand(c),
		newEvalCommand(c),
		newBenchCommand(c),
		newQuantizeCommand(c),
	)
	return root
}

func checkRootArgs(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return newUsageError(root, errors.New("expected a model or a command"))
	}
	if _, err := os.Stat(args[0]); err != nil && args[0] != "" {
		if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("%s is neither a file nor a command; did you mean %s?", args[0], similar[0])
		}
		if !strings.ContainsAny(args[0], `./\`) {
			return newUsageError(root, fmt.Errorf("unknown command %q, and no file has that name", args[0]))
		}
	}
	return nil
}

// rejectEmptyPaths keeps an unset shell variable from silently disabling a flag.
func rejectEmptyPaths(cmd *cobra.Command) error {
	for _, name := range []string{"output", "dump", "draw", "labels", "preprocessor", "float", "against", "csv", "html", "junit", "truth", "baseline"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return newUsageError(cmd, fmt.Errorf("--%s must not be empty", name))
		}
	}
	return nil
}

func newUsageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

// requireArgCount checks a command's number of arguments. A negative maxCount allows any number.
func requireArgCount(minCount, maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < minCount || maxCount >= 0 && len(args) > maxCount {
			return newUsageError(cmd, fmt.Errorf("usage: tflrun %s", cmd.Use))
		}
		return nil
	}
}
