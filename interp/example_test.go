package interp_test

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// fahrenheit is an int8 model that converts degrees Celsius.
//
//go:embed testdata/fahrenheit.tflite
var fahrenheit []byte

// Embed a model in the program, and run it on real values.
func Example() {
	model, err := interp.Compile(fahrenheit)
	if err != nil {
		log.Fatal(err)
	}
	it, err := model.NewInterpreter()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := it.Input(0).SetFloats([]float32{20}); err != nil {
		log.Fatal(err)
	}
	if err := it.Invoke(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(it.Output(0).Floats(nil))
	it.Close()
	// Output: [68] <nil>
}

// Serve one model to many requests at once, each with an interpreter from a pool.
func Example_serve() {
	model, err := interp.Compile(fahrenheit)
	if err != nil {
		log.Fatal(err)
	}
	pool, err := model.NewPool(2)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	convert := func(ctx context.Context, celsius float32) ([]float32, error) {
		it, err := pool.Get(ctx)
		if err != nil {
			return nil, err
		}
		defer pool.Put(it)
		if clipped, err := it.Input(0).SetFloats([]float32{celsius}); err != nil {
			return nil, err
		} else if clipped > 0 {
			return nil, fmt.Errorf("%g is outside the model's range", celsius)
		}
		if err := it.Invoke(ctx); err != nil {
			return nil, err
		}
		return it.Output(0).Floats(nil)
	}
	handler := func(w http.ResponseWriter, r *http.Request) {
		var result []float32
		celsius, err := strconv.ParseFloat(r.FormValue("celsius"), 32)
		if err == nil {
			result, err = convert(r.Context(), float32(celsius))
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_, _ = fmt.Fprintln(w, result[0])
	}

	var requests sync.WaitGroup
	var replies []*httptest.ResponseRecorder
	for _, celsius := range []string{"-40", "0", "35", "100"} {
		reply := httptest.NewRecorder()
		replies = append(replies, reply)
		requests.Go(func() { handler(reply, httptest.NewRequest(http.MethodGet, "/?celsius="+celsius, nil)) })
	}
	requests.Wait()
	for _, reply := range replies {
		fmt.Print(reply.Body)
	}
	// Output:
	// -40
	// 32
	// 95
	// 100 is outside the model's range
}

// Stream audio through a model that keeps state, reading each frame straight into the input tensor.
func Example_stream() {
	// This model gives the loudest sample since its last reset.
	model, err := interp.CompileModel(peakMeter())
	if err != nil {
		log.Fatal(err)
	}
	it, err := model.NewInterpreter()
	if err != nil {
		log.Fatal(err)
	}
	peak, err := interp.Data[int16](it.Output(0))
	if err != nil {
		log.Fatal(err)
	}
	for _, samples := range [][]int16{{1, -3, 2, 0, 9, -12, 4, 1, 5, 5, -2, 0}, {0, 1, -2, 1}} {
		microphone := strings.NewReader(string(schema.BytesOf(samples))) // 16-bit little-endian PCM
		for {
			if _, err := io.ReadFull(microphone, it.Input(0).Bytes()); err != nil {
				break
			}
			if err := it.Invoke(context.Background()); err != nil {
				log.Fatal(err)
			}
			fmt.Println(peak[0])
		}
		it.Reset()
	}
	it.Close()
	// Output:
	// 3
	// 12
	// 12
	// 2
}

// Add an operator that tflrun does not have.
func ExampleWithOperators() {
	cube := &ops.Operator{
		Code: schema.OpCustom, CustomName: "Cube", Inputs: 1, Outputs: 1, Types: ops.Float32,
		// Prepare runs once for each shape, and checks everything, so that what it returns only has to compute.
		Prepare: func(n *ops.Node) (ops.Eval, error) {
			if err := n.Outputs[0].WantType(ops.Float32); err != nil {
				return nil, err
			}
			const cyclesPerElement = 2
			eval := ops.Parallel(n.Inputs[0].Elements(), cyclesPerElement, func(f *ops.Frame, _, begin, end int) {
				out := ops.Out[float32](f, 0)[begin:end]
				for i, x := range ops.In[float32](f, 0)[begin:end] {
					out[i] = x * x * x
				}
			})
			return eval, n.SetShape(0, n.Inputs[0].Shape)
		},
	}
	graph := &schema.Subgraph{
		Tensors:   []*schema.Tensor{{Name: "x", Type: schema.Float32, Shape: schema.Shape{3}}, {Name: "y", Type: schema.Float32}},
		Operators: []*schema.Operator{{Code: schema.OpCustom, CustomName: "Cube", Inputs: []int{0}, Outputs: []int{1}}},
		Inputs:    []int{0}, Outputs: []int{1},
	}
	model, err := interp.CompileModel(&schema.Model{Subgraphs: []*schema.Subgraph{graph}}, interp.WithOperators(cube))
	if err != nil {
		log.Fatal(err)
	}
	it, err := model.NewInterpreter()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := it.Input(0).SetFloats([]float32{1, -2, 3}); err != nil {
		log.Fatal(err)
	}
	if err := it.Invoke(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(it.Output(0).Floats(nil))
	// Output: [1 -8 27] <nil>
}

// Link only the operators that a model needs. The error says which those are.
func ExampleCompileWith() {
	_, err := interp.CompileWith(fahrenheit, nil)
	fmt.Println(err)
	_, err = interp.CompileWith(fahrenheit, []*ops.Operator{ops.FullyConnected})
	fmt.Println(err)
	// Output:
	// the model needs what is not supported: operator 0 (FULLY_CONNECTED): no kernel is registered for this builtin
	// <nil>
}

// Look at the output of every operator.
func ExampleModel_NewObservedInterpreter() {
	model, err := interp.Compile(fahrenheit)
	if err != nil {
		log.Fatal(err)
	}
	it, err := model.NewObservedInterpreter(func(o *interp.Observation) error {
		values, err := o.Outputs[0].Floats(nil)
		fmt.Println(o.Index, o.Name, o.Outputs[0].Name(), values)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := it.Invoke(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: 0 FULLY_CONNECTED fahrenheit [32]
}
