package compat

import (
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func TestRecordedResultsHaveNoRuntimeBug(t *testing.T) {
	for _, c := range listOperatorCases(t, "*") {
		model := must(schema.Parse(c.readModel()))
		// The results of the first profile, reference, can come from another runtime.
		for _, profile := range pal.Profiles()[1:] {
			for _, finding := range FindDeviations(model, profile) {
				if finding.Kind == RuntimeBug && c.hasResults(profile) {
					t.Errorf("%s: the runtime of %s ran it correctly, despite: %s", c.name, profile.Name, finding.Message)
				}
			}
		}
	}
}

func TestDeviationsDependOnRuntime(t *testing.T) {
	for _, c := range []struct{ operator, variant, message, expectedProfiles string }{
		{"SUM", "int8", "reads an int8 input as uint8", "reference litert"},
		{"SUM", "int16", "reads an int16 input as uint8", "litert"},
		{"SOFTMAX", "int8_flat", "sum to 512", "reference tflm litert"},
		{"SOFTMAX", "int8", "sum to 512", ""},
		{"CONV_2D", "hybrid", "hybrid operator", "reference litert xnnpack"},
		{"DIV", "int8", "quotient", "reference tflm litert xnnpack"},
		{"FULLY_CONNECTED", "float32_sparse", "sparse weights", "xnnpack"},
		{"SVDF", "int8_state8", "int8 state", "reference litert xnnpack"},
		{"CONV_2D", "int8_perchannel", "", ""},
	} {
		model := parseOperatorCase(t, c.operator, c.variant)
		var profiles []string
		for _, name := range []string{"reference", "tflm", "litert", "xnnpack"} {
			findings := FindDeviations(model, must(pal.LookupProfile(name)))
			if slices.ContainsFunc(findings, func(f Finding) bool { return f.Name == c.operator && strings.Contains(f.Message, c.message) }) {
				profiles = append(profiles, name)
			}
		}
		if actual := strings.Join(profiles, " "); actual != c.expectedProfiles {
			t.Errorf("%s %s deviates under %q, expected %q", c.operator, c.variant, actual, c.expectedProfiles)
		}
	}
}

func TestXNNPACKReplacesOnlyItsComposites(t *testing.T) {
	for name, expectedCount := range map[string]int{"odml.rms_norm": 1, "odml.scaled_dot_product_attention": 1, "test.block": 0} {
		op := &schema.Operator{Code: schema.OpStablehloComposite, Options: &schema.StableHLOCompositeOptions{Name: name}}
		model := &schema.Model{Subgraphs: []*schema.Subgraph{{Operators: []*schema.Operator{op}}}}
		if findings := FindDeviations(model, must(pal.LookupProfile("xnnpack"))); len(findings) != expectedCount {
			t.Errorf("%s has the deviations %v, expected %d", name, findings, expectedCount)
		}
	}
}
