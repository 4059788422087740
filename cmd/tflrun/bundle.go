package main

import (
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema/bundle"
)

// selectBundleModel returns the option that applies --bundle-model to the file at path, for a command that also reads the
// model at otherPath. The flag then applies to whichever of the two is a bundle.
func (f *modelFlags) selectBundleModel(path, otherPath string) interp.Option {
	// Opening the models reports any error.
	entries, _ := interp.ListBundle(path)
	otherEntries, _ := interp.ListBundle(otherPath)
	if entries == nil && otherEntries != nil {
		return interp.WithBundleModel("")
	}
	return interp.WithBundleModel(f.bundleModel)
}

// printBundle lists the entries of a bundle.
func (i *inspectCommand) printBundle(path string, entries []bundle.Entry) error {
	if i.json {
		return i.printJSON(map[string]any{"bundle": entries})
	}
	i.printf("%s\n", path)
	rows := [][]any{{"entry", "size", "kind"}}
	for _, entry := range entries {
		kind := "data"
		if entry.IsModel {
			kind = "model"
		}
		rows = append(rows, []any{entry.Name, formatBytes(entry.Bytes), kind})
	}
	i.printColumns("<><", rows)
	i.notef("--bundle-model NAME selects a model to inspect")
	return nil
}
