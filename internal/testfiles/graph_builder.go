package testfiles

import "github.com/tflrun/tflrun/schema"

// GraphBuilder builds a graph whose output is that of its last operator. Unless Inputs is set, its input is its first tensor.
type GraphBuilder struct{ schema.Subgraph }

// AddTensor adds a tensor, and returns its index.
func (b *GraphBuilder) AddTensor(t schema.Tensor) int {
	b.Tensors = append(b.Tensors, &t)
	return len(b.Tensors) - 1
}

// AddOperator adds an operator and its output, whose index it returns. Nil options select the defaults.
func (b *GraphBuilder) AddOperator(code schema.OpCode, options any, output schema.Tensor, inputs ...int) int {
	if options == nil {
		options = code.NewOptions()
	}
	b.Outputs = []int{b.AddTensor(output)}
	b.Operators = append(b.Operators, &schema.Operator{Code: code, Options: options, Inputs: inputs, Outputs: b.Outputs})
	return b.Outputs[0]
}

// Model returns a model of the graph, without copying it.
func (b *GraphBuilder) Model() *schema.Model {
	if b.Inputs == nil {
		b.Inputs = []int{0}
	}
	return &schema.Model{Subgraphs: []*schema.Subgraph{&b.Subgraph}}
}
