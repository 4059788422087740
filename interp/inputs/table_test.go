package inputs_test

import (
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func checkTables(t *testing.T, input schema.Tensor, options inputs.Options, expectedByContent map[string]string) {
	t.Helper()
	model := compileIdentity(input)
	for content, expected := range expectedByContent {
		actual := describeSet(model, options, testfiles.WriteFile(t, "x.csv", []byte(content)))
		if !matchesPattern(actual, expected) {
			t.Errorf("table %.80q:\nactual   %s\nexpected %s", content, actual, expected)
		}
	}
}

const (
	tableSamples       = "{[1,3] [0.5 -1 2]; [1,3] [3 4 5.25]}"
	tableWithHeader    = tableSamples + " | ...header row..."
	headerOrData       = "error: ...may be a header or data; set inputs.Options.Header = yes...inputs.Options.Header = no..."
	headerOrMissingRow = "error: ...may be a header or a row with missing values...inputs.Options.Header = yes"
)

func TestTableDialects(t *testing.T) {
	checkTables(t, newFloatInput(1, 3), inputs.Options{}, map[string]string{
		"0.5,-1,2\n3,4,5.25\n":                       tableSamples,
		"\ufeff0.5, \u22121, 2,\r\n,,\r\n3,4,525e-2": tableSamples,
		"0,5;-1;2\r3;4;5,25\r":                       tableSamples,
		"# note\n 0.5  -1 2\n\n3\t4\t5.25":           tableSamples,
		"\"0,5\",\"-1\",\"2\"\n3,4,\"5,25\"":         tableSamples,
		"\"0.5\"  \"-1\" 2 \n3 4 5.25":               tableSamples,
		"0.5\n-1\n2\n3\n4\n5.25\n":                   tableSamples,
		"1,2,3":                                      "[1,3] [1 2 3]",
		"1,2,3\n1,2":                                 "error: ...line 2: the row has 2 values...",
		"1,2,3,0\n4,5,6,1\n7,8,9,0":                  "error: ...3 rows of 4 values...labels...",
		"1,234;2;3":                                  `error: ..."1,234" on line 1 may mark decimals or thousands...`,
		"1,5;2.5;3":                                  "error: ...one decimal mark...",
		"a,b,c\n":                                    "error: ...no rows of numbers",
	})
	checkTables(t, newFloatInput(1, 3), inputs.Options{MaxBytes: 1 << 10}, map[string]string{
		strings.Repeat("1,", 1<<16): "error: ...line 1 exceeds the limit of 65536 bytes per line",
	})
}

func TestUnambiguousHeadersAreSkipped(t *testing.T) {
	checkTables(t, newFloatInput(1, 3), inputs.Options{}, map[string]string{
		"Sensor log - raw\na,b,c\n0.5,-1,2\n3,4,5.25":        tableWithHeader,
		"\"Title\",\"\",\"\"\na,b,c\n0.5,-1,2\n3,4,5.25":     tableWithHeader,
		"a,b,c\n(m),[s],°C\n0.5,-1,2\n3,4,5.25":              tableWithHeader,
		"#x,y,z\n0.5,-1,2\n3,4,5.25":                         tableWithHeader,
		",0,1,2\n0,0.5,-1,2\n1,3,4,5.25":                     tableWithHeader,
		",a,b,c\nfirst,0.5,-1,2\nsecond,3,4,5.25":            tableWithHeader,
		"\ta\tb\tc\n0\t0.5\t-1\t2\n1\t3\t4\t5.25":            tableWithHeader,
		"Unnamed: 0,0,1,2\n0,0.5,-1,2\n1,3,4,5.25":           tableWithHeader,
		"\"\",\"a\",\"b\",\"c\"\n\"1\",0.5,-1,2\n2,3,4,5.25": tableWithHeader,
		"a,b,c\n0,1,2\n3,4,5":                                "{[1,3] [0 1 2]; [1,3] [3 4 5]} | ...skipped 1 header row",
		"id,a,b,c\n0,0.5,-1,2\n1,3,4,5.25\n2,0,0,0":          "error: ...labels or row numbers...",
		"0\n0.5\n-1\n2\n3\n4\n5.25":                          tableWithHeader,                  // Seven values do not fill samples.
		"0\n1\n2\n3\n4\n5":                                   "{[1,3] [0 1 2]; [1,3] [3 4 5]}", // Nor do five.
		"0,1,2":                                              "[1,3] [0 1 2]",
	})
}

func TestAmbiguousFirstRowNeedsTheHeaderOption(t *testing.T) {
	checkTables(t, newFloatInput(1, 3), inputs.Options{}, map[string]string{
		"0,1,2\n3,4,5":              headerOrData,
		"0,1,2\n0.5,-1,2":           headerOrData,
		"\"0\";\"1\";\"2\"\n3;4;5":  headerOrData,
		"Title\n\n0,1,2\n3,4,5":     headerOrData,
		"NA,K,Ca\n1,2,3":            headerOrMissingRow,
		"fault,fault,fault\n1,2,3":  headerOrMissingRow,
		"a,b,c\nbad,bad,bad\n1,2,3": headerOrMissingRow,
		"1st,2nd,3rd\n1,2,3":        headerOrMissingRow,
		"1,2,x\n1,2,3":              `error: ...line 1: value 3, "x", is not a number; if the line is a header, set...`,
	})
	checkTables(t, newFloatInput(1, 1), inputs.Options{}, map[string]string{
		"0\n0.5\n0.7":       headerOrData,
		"v\ntimed out\n0.5": headerOrMissingRow,
		"raw value\n0\n0.5": "{[1,1] [0]; [1,1] [0.5]} | ...skipped 1 header row",
		",0\n0,0.5\n1,0.7":  "{[1,1] [0.5]; [1,1] [0.7]} | ...skipped 1 header row",
	})
	checkTables(t, newFloatInput(1, 3), inputs.Options{Header: inputs.HeaderYes}, map[string]string{
		"0,1,2\n0.5,-1,2\n3,4,5.25":        tableWithHeader,
		"Title\n0,1,2\n0.5,-1,2\n3,4,5.25": tableWithHeader,
		"400,410,420\n0.5,-1,2\n3,4,5.25":  tableWithHeader,
		",7,8,9\n0,0.5,-1,2\n1,3,4,5.25":   tableWithHeader,
		"NA,K,Ca\n0.5,-1,2\n3,4,5.25":      tableWithHeader,
		"x,y,z\ng,g,g\n0.5,-1,2\n3,4,5.25": tableWithHeader,
		"0,1,2\n0,1,2":                     "[1,3] [0 1 2] | ...skipped 1 header row",
		"a,b,c\nn/a,n/a,n/a\n1,2,3":        `error: ...line 2: value 1, "n/a", is not a number`,
	})
	checkTables(t, newFloatInput(1, 3), inputs.Options{Header: inputs.HeaderNo}, map[string]string{
		"0,1,2\n3,4,5": "{[1,3] [0 1 2]; [1,3] [3 4 5]}",
		"a,b,c\n3,4,5": `error: ...line 1: value 1, "a", is not a number`,
	})
	checkTables(t, newFloatInput(1, 3), inputs.Options{Header: "maybe"}, map[string]string{
		"1,2,3": `error: inputs.Options.Header must be yes or no, not "maybe"`,
	})
}

func TestMissingValuesAreErrors(t *testing.T) {
	for _, marker := range []string{`""`, `" "`, "#DIV/0!", "#N/A", "#NV", "#VALUE!", "n/a", "NA", "<NA>", "NULL", "None", "-", "?", "Err:502", "no data", "5%"} {
		checkTables(t, newFloatInput(1, 1), inputs.Options{}, map[string]string{
			marker + "\n0.5\n0.7":         "error: ...line 1...",
			"v\n" + marker + "\n0.7":      "error: ...line 2: value 1...",
			"v\n0.5\n" + marker + "\n0.7": "error: ...line 3: value 1...",
			"v\n0.5\n" + marker:           "error: ...line 3: value 1...",
		})
		row := marker + "," + marker
		checkTables(t, newFloatInput(1, 2), inputs.Options{}, map[string]string{
			row + "\n1,2":                    "error: ...line 1...",
			"a,b\n" + row + "\n1,2":          "error: ...line 2: value 1...",
			",a,b\nfirst," + row + "\nx,1,2": "error: ...line 2: value 1...",
			"1,2\n" + row:                    "error: ...line 2: value 1...",
			"1," + marker + "\n2," + marker:  "error: ...line 1: value 2...",
		})
	}
	checkTables(t, newFloatInput(1, 2), inputs.Options{}, map[string]string{
		"1,2\n,3":          "error: ...line 2: value 1 is missing",
		"1,2\n3,":          "error: ...line 2: value 2 is missing",
		"a,b\n1,\n2,":      "error: ...line 2: value 2 is missing",
		",v\n0,1\n1,\n2,3": "error: ...line 3: value 1 is missing",
		"nan,1\n\n ,\n2,3": "{[1,2] [NaN 1]; [1,2] [2 3]}",
	})
}

func TestTablesForIntegerInputs(t *testing.T) {
	quantized := newInput(schema.Int8, testfiles.NewQuantization(0.5, 0), 2)
	checkTables(t, quantized, inputs.Options{}, map[string]string{
		"1.0,2.0": "[2] [2 4]",
		"1,2":     "[2] [1 2] | ...Integers = real...",
	})
	checkTables(t, quantized, inputs.Options{Integers: inputs.IntegersReal}, map[string]string{"1,2": "[2] [2 4]"})
	checkTables(t, quantized, inputs.Options{Integers: inputs.IntegersStored}, map[string]string{"1e0,2.0": "[2] [1 2]"})
	checkTables(t, newInput(schema.Int64, nil, 2), inputs.Options{}, map[string]string{
		"9007199254740993,2.0": "[2] [9007199254740993 2]",
		"1,2.5":                "error: ...do not fit...",
	})
}
