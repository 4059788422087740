package main

import (
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

const vocabularySize, testCacheLength = 11, 10

// addSignature adds a signature of tokenCount tokens to a model whose cache holds the token IDs. The largest logit is that of
// the sum of the tokens that the mask shows, modulo vocabularySize.
func addSignature(model *schema.Model, key string, tokenCount int) {
	var g testfiles.GraphBuilder
	signature := schema.Signature{Key: key, Subgraph: len(model.Subgraphs)}
	addInput := func(name string, elementType schema.Type, shape ...int) int {
		index := g.AddTensor(schema.Tensor{Type: elementType, Shape: shape})
		g.Inputs = append(g.Inputs, index)
		signature.Inputs = append(signature.Inputs, schema.NamedTensor{Name: name, Tensor: index})
		return index
	}
	addInts := func(values ...int32) int {
		return g.AddTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{len(values)}, Data: schema.BytesOf(values)})
	}
	addOperator := func(code schema.OpCode, outputType schema.Type, inputs ...int) int {
		return g.AddOperator(code, nil, schema.Tensor{Type: outputType}, inputs...)
	}
	tokens, positions := addInput("tokens", schema.Int32, tokenCount), addInput("input_pos", schema.Int32, tokenCount)
	mask, cache := addInput("mask", schema.Float32, tokenCount, testCacheLength), addInput("kv_cache_k_0", schema.Int32, testCacheLength)
	cache = addOperator(schema.OpDynamicUpdateSlice, schema.Int32, cache, tokens, addOperator(schema.OpSlice, schema.Int32, positions, addInts(0), addInts(1)))
	signature.Outputs = []schema.NamedTensor{{Name: "kv_cache_k_0", Tensor: cache}}
	outputs := []int{cache}
	if key == "decode" {
		isVisible := addOperator(schema.OpCast, schema.Int32, addOperator(schema.OpExp, schema.Float32, mask))
		sum := addOperator(schema.OpSum, schema.Int32, addOperator(schema.OpMul, schema.Int32, isVisible, cache), addInts(1))
		next := addOperator(schema.OpFloorMod, schema.Int32, sum, addInts(vocabularySize))
		isNext := addOperator(schema.OpEqual, schema.Bool, next, addInts(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10))
		outputs = append(outputs, addOperator(schema.OpCast, schema.Float32, isNext))
		signature.Outputs = append(signature.Outputs, schema.NamedTensor{Name: "logits", Tensor: outputs[1]})
	}
	g.Outputs = outputs
	model.Subgraphs = append(model.Subgraphs, &g.Subgraph)
	model.Signatures = append(model.Signatures, signature)
}

func TestGeneratorContinuesPromptsOfEveryLength(t *testing.T) {
	model := &schema.Model{}
	addSignature(model, "prefill_4", 4)
	addSignature(model, "decode", 1)
	path := testfiles.WriteModel(t, model)
	for promptLength := 1; promptLength <= testCacheLength; promptLength++ {
		g, err := newGenerator(path)
		if err != nil {
			t.Fatal(err)
		}
		prompt := []int32{3, 1, 4, 1, 5, 9, 2, 6, 5, 3}[:promptLength]
		if err := g.appendPrompt(t.Context(), prompt[:promptLength-1]); err != nil {
			t.Fatal(err)
		}
		var sum int32
		for _, token := range prompt {
			sum += token
		}
		token := prompt[promptLength-1]
		for range testCacheLength - promptLength + 1 {
			if token, err = g.predictNext(t.Context(), token); err != nil || token != sum%vocabularySize {
				t.Fatalf("prompt %v: the next token is %d with the error %v, expected %d", prompt, token, err, sum%vocabularySize)
			}
			sum += token
		}
		if _, err := g.predictNext(t.Context(), token); err == nil || !strings.Contains(err.Error(), "cache is full") {
			t.Errorf("the error is %v, expected a full cache", err)
		}
	}
}
