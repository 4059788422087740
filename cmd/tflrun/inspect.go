package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inspect"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/bundle"
)

type inspectCommand struct {
	*console
	model                  *modelFlags
	brief, tensors, strict bool
}

func newInspectCommand(c *console) *cobra.Command {
	i := &inspectCommand{console: c}
	cmd := &cobra.Command{
		Use:   "inspect MODEL",
		Short: "Show a model's content, and whether it runs",
		Long: `Show a model's inputs, outputs, operators, sizes and metadata, the unsupported features that it needs, and its
violations of TFLite's quantization rules. A model that cannot run is shown too, and then sets the exit status.

With the --numerics of TFLite Micro, show whether that runtime runs the model, its op resolver and its arena size.`,
		Example: `  tflrun inspect model.tflite
  tflrun inspect model.tflite --brief --strict
  tflrun inspect model.tflite --brief --numerics tflm
  tflrun inspect model.tflite --shape 1,320,320,3 --json`,
		Args: requireArgCount(1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return i.run(args[0]) },
	}
	i.model = addModelFlags(cmd)
	i.model.addKeepInputsFlag(cmd)
	cmd.Flags().BoolVar(&i.brief, "brief", false, "count the operators of each type instead of listing them")
	cmd.Flags().BoolVar(&i.tensors, "tensors", false, "also list every tensor, with its quantization")
	cmd.Flags().BoolVar(&i.strict, "strict", false, "exit with status 1 if a quantization rule is violated")
	return cmd
}

func (i *inspectCommand) run(path string) error {
	options, err := i.model.buildOptions()
	if err != nil {
		return err
	}
	entries, err := interp.ListBundle(path)
	if err != nil {
		return err
	}
	if i.model.bundleModel == "" && slices.ContainsFunc(entries, func(e bundle.Entry) bool { return e.IsModel }) {
		return i.printBundle(path, entries)
	}
	r, err := inspect.Open(path, options...)
	if err != nil {
		return err
	}
	for _, note := range r.Notes {
		i.notef("%s", note)
	}
	if !i.json {
		i.printReport(path, r)
	} else if err := i.printJSON(r); err != nil {
		return err
	}
	switch {
	case r.Err != nil:
		return fmt.Errorf("%s: %w", path, r.Err)
	case i.strict && len(r.Violations) > 0:
		return newMismatchError("%s has %s of the quantization rules", path, text.FormatCount(len(r.Violations), "violation", "violations"))
	}
	return nil
}

func (i *inspectCommand) printReport(path string, r *inspect.Report) {
	i.printf("%s\n", path)
	i.printColumns("<<<", buildSummaryRows(r))
	i.printTensorList("Inputs", r.Inputs)
	i.printTensorList("Outputs", r.Outputs)
	for _, s := range r.Signatures {
		i.printf("\nSignature %s, subgraph %d\n", s.Key, s.Subgraph)
		var rows [][]any
		for direction, tensors := range [][]inspect.NamedTensor{s.Inputs, s.Outputs} {
			for _, tensor := range tensors {
				rows = append(rows, []any{"", []string{"in", "out"}[direction], tensor.Name, formatTensorType(r.Subgraphs[s.Subgraph].Tensors[tensor.Tensor])})
			}
		}
		i.printColumns("<<<<", rows)
	}
	for index := range r.Subgraphs {
		i.printSubgraph(r, index)
	}
	i.printOperatorCounts(r)
	i.printBlobs("Metadata", r.Metadata)
	i.printBlobs("Embedded files", r.Files)
	if r.Micro != nil {
		i.printMicro(r.Micro)
	}
	i.printFindings("Deviations from the runtime", r.Deviations)
	i.printFindings("Cannot run", r.Errors)
	i.printFindings("Violations of the quantization rules", r.Violations)
}

func buildSummaryRows(r *inspect.Report) [][]any {
	runs, rules := "yes", "no violation"
	if r.Micro != nil && r.Micro.Rejected {
		runs = "NO: does not run on TFLite Micro, see below"
	} else if !r.Runs {
		runs = "NO, see below"
	} else if r.Stateful {
		runs = "yes, and keeps state between steps"
	}
	if len(r.Violations) > 0 {
		rules = text.FormatCount(len(r.Violations), "violation", "violations") + ", see below"
	}
	weights := formatBytes(r.WeightBytes)
	types := slices.Sorted(maps.Keys(r.WeightTypes))
	slices.SortStableFunc(types, func(a, b string) int { return cmp.Compare(r.WeightTypes[b], r.WeightTypes[a]) })
	for k, name := range types {
		types[k] += " " + formatBytes(r.WeightTypes[name])
	}
	if len(types) > 0 {
		weights += " (" + strings.Join(types, ", ") + ")"
	}
	rows := [][]any{
		{"", "format", strings.TrimSuffix(r.Format+", "+r.Description, ", ")},
		{"", "runs", runs}, {"", "quantization rules", rules}, {"", "weights", weights},
	}
	if r.ArenaBytes > 0 && r.Micro != nil {
		rows = append(rows, []any{"", "arena", fmt.Sprintf("%s (%d bytes) in TFLite Micro", formatBytes(r.ArenaBytes), r.ArenaBytes)})
	} else if r.ArenaBytes > 0 {
		rows = append(rows, []any{"", "arena", formatBytes(r.ArenaBytes)})
	}
	if r.MACs > 0 {
		rows = append(rows, []any{"", "MACs", formatMACCount(r.MACs)})
	}
	return rows
}

func (i *inspectCommand) printTensorList(title string, tensors []inspect.Tensor) {
	i.printf("\n%s\n", title)
	for position, t := range tensors {
		name := t.Name
		if t.SignatureName != "" && t.SignatureName != name {
			name = fmt.Sprintf("%s (%s)", t.SignatureName, name)
		}
		i.printf("  %d  %s\n", position, strings.TrimSpace(name+"  "+formatTensorType(t)+"  "+formatTensorDetails(t)))
		if t.Description != "" {
			i.printf("     %s\n", t.Description)
		}
		if t.Mean != nil || t.Std != nil {
			i.printf("     normalized with mean %v and std %v\n", t.Mean, t.Std)
		}
		if t.Labels != "" {
			i.printf("     labels in %s\n", t.Labels)
		}
	}
}

func (i *inspectCommand) printBlobs(title string, blobs []inspect.Blob) {
	if len(blobs) == 0 {
		return
	}
	var rows [][]any
	for _, blob := range blobs {
		content := strings.Join(blob.Head, " | ")
		if blob.Lines > len(blob.Head) {
			content += " | ..."
		}
		if blob.Lines > 1 {
			content = fmt.Sprintf("%d lines: %s", blob.Lines, content)
		}
		rows = append(rows, []any{"", truncateName(blob.Name, maxNameWidth), formatBytes(int64(blob.Bytes)), content})
	}
	i.printf("\n%s\n", title)
	i.printColumns("<<><", rows)
}

func (i *inspectCommand) printFindings(title string, findings []inspect.Finding) {
	if len(findings) > 0 {
		i.printf("\n%s\n", title)
	}
	for _, f := range findings {
		location := ""
		if f.Operator != schema.Absent {
			location = fmt.Sprintf("operator %d (%s): ", f.Operator, truncateName(f.Name, maxNameWidth))
		}
		if f.Subgraph > 0 {
			location = fmt.Sprintf("subgraph %d, %s", f.Subgraph, location)
		}
		i.printf("  %s%s [%s]\n", location, f.Message, f.Kind)
	}
}

// printMicro prints the arena, and the op resolver as C++ statements.
func (i *inspectCommand) printMicro(micro *inspect.Micro) {
	if arena := micro.Arena; arena != nil {
		i.printf("\nTFLite Micro arena, in bytes\n")
		rows := [][]any{
			{"", arena.TensorBytes, "tensors and scratch buffers"},
			{"", arena.PersistentBytes, "persistent data, in a 64-bit build with the reference kernels"},
			{"", arena.TotalBytes, "total"},
		}
		if arena.AllocationBytes > arena.TotalBytes {
			rows = append(rows, []any{"", arena.AllocationBytes, "with the temporary data of AllocateTensors: use this arena size"})
		}
		i.printColumns("<><", rows)
	}
	i.printf("\nTFLite Micro op resolver\n")
	i.printf("  tflite::MicroMutableOpResolver<%d> resolver;\n", micro.Resolver.Size)
	for _, method := range micro.Resolver.Methods {
		i.printf("  resolver.%s();\n", method)
	}
	for index, name := range micro.Resolver.CustomOperators {
		i.printf("  resolver.AddCustom(%s, &custom_registration_%d);\n", text.QuoteCString(name), index)
	}
}
