package ops

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

var update = flag.Bool("update", false, "rewrite docs/operators.md from the registry")

const operatorsPage = "../docs/operators.md"

const operatorsIntroduction = `# Operators

<!-- Generated from the registry: go test ./ops -run OperatorsPage -update -->

tflrun runs %d of the %d builtin operators of LiteRT 2.5.1, and %d other operators. [formats.md](formats.md) covers weight
formats, TFLite Micro, Circle and MediaPipe. To add an operator of your own, see [library.md](library.md).

Flex operators, programs compiled for an NPU (Edge TPU, Ethos-U, LiteRT's DISPATCH_OP) and other custom operators are rejected
with exit status 3, in one message that names each operator once.

## Supported operators

The types are those of the main input. int8, uint8 and int16 are quantized, unless a note calls them unquantized. Hybrid
(dynamic-range) means float activations with integer weights. Any operator may take weights that DEQUANTIZE or DENSIFY expands, so
weight-only, float16, bfloat16 and sparse models run too.

| Operator | float32 | int8 | uint8 | int16 | int32 | int64 | bool | Other types | Notes |
|---|---|---|---|---|---|---|---|---|---|
`

// repositoryModelsSection records the result of the oracle's sweep (testdata/README.md).
const repositoryModelsSection = `
## The test models of LiteRT

LiteRT's repository has 421 test models at commit 9bbc3470. LiteRT 2.5.1 runs 369 of them on a CPU, with its reference kernels, its
optimized kernels or XNNPACK. tflrun runs those and agrees under the corresponding profiles, with these exceptions:

| Model | Difference |
|---|---|
| simple_div_fused_tanh | LiteRT ignores the fused TANH. tflrun rejects the model. |
| simple_concatenation_fused_relu6_op | Only XNNPACK runs it, and ignores the fused RELU6. tflrun rejects the model, as LiteRT's own kernels do. |
| add_quantized, add_quantized_int8 | ADD has 8-bit inputs and a float32 output, and LiteRT reads the inputs as float32. tflrun rejects the models as invalid. |
| delegated_rms_norm_composite, magic_number_composite | The decomposition of odml.rms_norm is another function. tflrun runs it, like LiteRT's own kernels, whereas XNNPACK normalizes. |
| delegated_rms_norm_composite_omitted_input | The decomposition reads an omitted input, so only XNNPACK runs the model. |
| single_moe_multiaxis | Only XNNPACK has the custom operator moe. |
| static_w8_a16_quantized_{q,k,v,attn_vec}_einsum | LiteRT's BATCH_MATMUL ignores the per-channel scales. tflrun applies them. |
| single_slice | LiteRT's SLICE reads beyond a begin tensor that is shorter than the input's rank. |

## The test models of TFLite Micro

Of the 149 .tflite files in the tflite-micro repository (commit 0afb6241), 148 agree with TFLite Micro under the profiles tflm and
tflm-single. The exception is person_detect_vela.tflite, which is compiled for an Ethos-U and runs on no CPU.
`

// readLiteRTBuiltins returns the names of the builtins that the pinned LiteRT registers, and those of them that All lacks.
func readLiteRTBuiltins(t *testing.T) (names, missingNames []string) {
	t.Helper()
	content, err := os.ReadFile("../testdata/litert_builtins.txt")
	if err != nil {
		t.Fatal(err)
	}
	names = strings.Fields(string(content))
	for _, name := range names {
		if !slices.ContainsFunc(All(), func(o *Operator) bool { return o.Name() == name }) {
			missingNames = append(missingNames, name)
		}
	}
	return names, missingNames
}

func TestEveryLiteRTBuiltinIsRegistered(t *testing.T) {
	if names, missingNames := readLiteRTBuiltins(t); len(names) == 0 || len(missingNames) > 0 {
		t.Errorf("of LiteRT's %d builtins, tflrun lacks %v", len(names), missingNames)
	}
}

func formatOperatorRow(o *Operator) string {
	columns := []schema.Type{schema.Float32, schema.Int8, schema.Uint8, schema.Int16, schema.Int32, schema.Int64, schema.Bool}
	row, others := "| "+o.Name()+" |", []string{}
	for _, t := range columns {
		if o.Types == 0 || o.Types.Has(t) {
			row += " ✓"
		}
		row += " |"
	}
	for t := range schema.Float8E5M2 + 1 {
		if o.Types.Has(t) && !slices.Contains(columns, t) {
			others = append(others, t.String())
		}
	}
	if o.Types == 0 {
		others = []string{"any"}
	}
	return fmt.Sprintf("%s %s | %s |\n", row, strings.Join(others, ", "), o.Notes)
}

func TestOperatorsPageIsCurrent(t *testing.T) {
	operators := All()
	slices.SortFunc(operators, func(a, b *Operator) int { return cmp.Compare(a.Name(), b.Name()) })
	builtins, missingBuiltins := readLiteRTBuiltins(t)
	supportedCount := len(builtins) - len(missingBuiltins)
	page := fmt.Sprintf(operatorsIntroduction, supportedCount, len(builtins), len(operators)-supportedCount)
	for i, o := range operators {
		if i > 0 && o.Name() == operators[i-1].Name() {
			t.Errorf("%s is registered twice", o.Name())
		}
		page += formatOperatorRow(o)
	}
	page += repositoryModelsSection
	if *update {
		if err := os.WriteFile(operatorsPage, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile(operatorsPage)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ReplaceAll(string(stored), "\r\n", "\n") != page {
		t.Errorf("%s is out of date: run go test ./ops -run OperatorsPage -update", operatorsPage)
	}
}

func TestEveryOperatorHasRecordedCases(t *testing.T) {
	for _, o := range All() {
		if _, err := os.Stat("../testdata/ops/" + o.Name() + ".zip"); err != nil {
			t.Errorf("%s has no recorded cases (see testdata/README.md): %v", o.Name(), err)
		}
	}
}
