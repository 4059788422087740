package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// modelFlags configure how a model is compiled.
type modelFlags struct {
	numerics, isa, signature, bundleModel string
	threads                               int
	shapes                                []string
	limits                                interp.Limits
	// keepInputs is set unless the command writes every input before each invocation.
	keepInputs bool
	state      stateFlags
}

// formatProfileList returns the end of a flag's usage text: an indented line for each numerics profile. The last line
// break keeps the flag's default value off the last profile's line.
func formatProfileList() string {
	var list strings.Builder
	for _, profile := range pal.Profiles() {
		fmt.Fprintf(&list, "\n  %-18s %s", profile.Name, profile.Description)
	}
	return list.String() + "\n"
}

// addModelFlags adds the flags that openModel uses to a command.
func addModelFlags(cmd *cobra.Command) *modelFlags {
	f := &modelFlags{keepInputs: true}
	flags := cmd.Flags()
	flags.StringVar(&f.numerics, "numerics", interp.NumericsProfiles()[0], "reproduce the rounding of this `runtime`:"+formatProfileList())
	flags.StringVar(&f.isa, "isa", "", "use this instruction `set`, such as portable (default: the fastest)")
	flags.IntVar(&f.threads, "threads", interp.AutoThreads, "use `N` threads (default: chosen for the model and the CPU)")
	flags.Var((*byteSizeFlag)(&f.limits.Memory), "max-memory",
		"limit the memory of the process to this `size`, such as 512M (default: 90% of a cgroup's limit; 2G plus 16 times the weights for each interpreter)")
	flags.IntVar(&f.limits.Tensors, "max-tensors", 0, "reject more than `N` tensors and operators (default 1048576)")
	flags.IntVar(&f.limits.Rank, "max-rank", 0, "reject a tensor of more than `N` dimensions (default 16)")
	flags.IntVar(&f.limits.Nesting, "max-nesting", 0, "reject subgraphs nested more than `N` deep (default 32)")
	flags.StringVar(&f.bundleModel, "bundle-model", "", "use the model with this `name` in a .litertlm or .task file (default: its only model)")
	flags.StringVar(&f.signature, "signature", "", "run the signature with this `key` (default: the main graph)")
	flags.StringArrayVar(&f.shapes, "shape", nil, "resize an input to `[NAME=]DIMS`, such as 1,320,320,3; may be repeated")
	f.state.register(flags)
	registerFlagCompletion(cmd, "numerics", interp.NumericsProfiles)
	registerFlagCompletion(cmd, "isa", interp.ISAs)
	return f
}

// addKeepInputsFlag makes the inputs disposable by default, and adds --keep-inputs.
func (f *modelFlags) addKeepInputsFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.keepInputs, "keep-inputs", false, "keep the inputs out of the shared arena, as the Go library does by default")
}

// registerFlagCompletion lets a shell complete the value of a flag that the command has.
func registerFlagCompletion(cmd *cobra.Command, name string, choices func() []string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return choices(), cobra.ShellCompDirectiveNoFileComp
	}))
}

// buildOptions converts the flags to compilation options.
func (f *modelFlags) buildOptions() ([]interp.Option, error) {
	options := []interp.Option{
		interp.WithNumerics(f.numerics), interp.WithThreads(f.threads), interp.WithSignature(f.signature), interp.WithLimits(f.limits),
		interp.WithBundleModel(f.bundleModel),
	}
	stateOptions, err := f.state.buildOptions()
	if err != nil {
		return nil, err
	}
	options = append(options, stateOptions...)
	if f.isa != "" {
		options = append(options, interp.WithISA(f.isa))
	}
	if !f.keepInputs {
		options = append(options, interp.WithDisposableInputs())
	}
	var unnamed []schema.Shape
	for _, spec := range f.shapes {
		// A name may contain an equals sign, but dimensions cannot.
		separator := strings.LastIndexByte(spec, '=')
		shape, err := parseShape(spec[separator+1:])
		if err != nil {
			return nil, err
		}
		if separator < 0 {
			unnamed = append(unnamed, shape)
		} else {
			options = append(options, interp.WithInputShape(spec[:separator], shape))
		}
	}
	return append(options, interp.WithInputShapes(unnamed...)), nil
}

// openModel compiles a model file with the flags' options, followed by overrides.
func (f *modelFlags) openModel(path string, overrides ...interp.Option) (*interp.Model, error) {
	options, err := f.buildOptions()
	if err != nil {
		return nil, err
	}
	return interp.Open(path, append(options, overrides...)...)
}

// compileModel is openModel for a model that is already parsed.
func (f *modelFlags) compileModel(parsed *schema.Model, overrides ...interp.Option) (*interp.Model, error) {
	options, err := f.buildOptions()
	if err != nil {
		return nil, err
	}
	return interp.CompileModel(parsed, append(options, overrides...)...)
}

func parseShape(text string) (shape schema.Shape, err error) {
	list := strings.ReplaceAll(strings.TrimSuffix(strings.Trim(text, "[]() "), ","), "x", ",")
	for part := range strings.SplitSeq(list, ",") {
		size, partErr := strconv.Atoi(strings.TrimSpace(part))
		shape = append(shape, size)
		err = cmp.Or(err, partErr)
	}
	if err != nil || !shape.Valid() {
		return nil, fmt.Errorf("--shape %q is not a valid shape, such as 1,224,224,3", text)
	}
	return shape, nil
}

// getLimitHint names the flags that raise the limit that err exceeded, if any.
func getLimitHint(err error) string {
	if errors.Is(err, memlimit.ErrExceeded) {
		return "; --max-memory sets that limit"
	}
	if errors.Is(err, interp.ErrLimit) && !errors.Is(err, syscall.ENOMEM) {
		return "; --max-memory, --max-tensors, --max-rank and --max-nesting raise the limits"
	}
	return ""
}

// byteSizeFlag is a flag such as 512M, in powers of 1024.
type byteSizeFlag int64

func (b *byteSizeFlag) String() string { return strconv.FormatInt(int64(*b), 10) }
func (*byteSizeFlag) Type() string     { return "size" }

func (b *byteSizeFlag) Set(text string) error {
	number := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(text), "B"), "I")
	unit := 1.0
	for i, suffix := range []string{"K", "M", "G", "T"} {
		if rest, ok := strings.CutSuffix(number, suffix); ok {
			number, unit = rest, math.Ldexp(1, 10*(i+1))
			break
		}
	}
	size, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	size *= unit
	if err != nil || !(size >= 1 && size < 1<<62) {
		return errors.New("expected a size such as 512M or 4G")
	}
	*b = byteSizeFlag(size)
	return nil
}
