package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// generator runs a model with the signatures prefill_N and decode. Both take tokens, input_pos, the KV cache and possibly
// a mask, and return the updated cache. decode also returns logits.
type generator struct {
	prefill, decode *interp.Interpreter
	// position is the number of tokens in the cache, and cacheLength its capacity.
	position, cacheLength int
}

func newGenerator(path string, options ...interp.Option) (*generator, error) {
	// Each cache output is bound to the input of the same name, in both signatures.
	model, err := interp.Open(path, append(options, interp.WithSignature("decode"), interp.WithFeedback("kv_cache_*", "kv_cache_*"))...)
	if err != nil {
		return nil, err
	}
	keys := model.Signatures()
	prefillIndex := slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, "prefill") })
	if prefillIndex < 0 {
		return nil, fmt.Errorf("%s has no prefill signature, only %q", path, keys)
	}
	g := &generator{}
	if g.decode, err = model.NewInterpreter(); err != nil {
		return nil, err
	}
	if g.prefill, err = g.decode.Signature(keys[prefillIndex]); err != nil {
		return nil, err
	}
	g.cacheLength, err = getCacheLength(g.decode)
	return g, err
}

// getCacheLength returns the last dimension of the mask. A model without one has caches of the shape [1, length, heads, size].
func getCacheLength(it *interp.Interpreter) (int, error) {
	if mask, err := it.InputNamed("mask"); err == nil && len(mask.Shape()) > 0 {
		return mask.Shape()[len(mask.Shape())-1], nil
	}
	cache, err := it.InputNamed("kv_cache_k_0")
	if err != nil {
		return 0, err
	}
	if len(cache.Shape()) != 4 {
		return 0, fmt.Errorf("input %q has the shape %v, expected 4 dimensions", cache.Name(), cache.Shape())
	}
	return cache.Shape()[1], nil
}

// appendPrompt adds tokens to the cache, in chunks of the length of the prefill signature.
func (g *generator) appendPrompt(ctx context.Context, tokens []int32) error {
	chunk, err := getInt32Input(g.prefill, "tokens")
	for err == nil && len(tokens) > 0 {
		it, count := g.prefill, min(len(chunk), len(tokens))
		if count == 0 || g.position+len(chunk) > g.cacheLength {
			it, count = g.decode, 1 // The padding of a chunk would not fit in the cache.
		}
		err = g.appendTokens(ctx, it, tokens[:count])
		tokens = tokens[count:]
	}
	return err
}

// predictNext adds token to the cache, and returns the most likely token after it.
func (g *generator) predictNext(ctx context.Context, token int32) (int32, error) {
	if err := g.appendTokens(ctx, g.decode, []int32{token}); err != nil {
		return 0, err
	}
	output, err := g.decode.OutputNamed("logits")
	if err != nil {
		return 0, err
	}
	logits, err := interp.Data[float32](output)
	best := 0
	for i, logit := range logits {
		if logit > logits[best] {
			best = i
		}
	}
	return int32(best), err
}

// appendTokens invokes a signature on tokens, padded with zeros. Later tokens overwrite the cache entries of the padding.
func (g *generator) appendTokens(ctx context.Context, it *interp.Interpreter, tokens []int32) error {
	if g.position+len(tokens) > g.cacheLength {
		return fmt.Errorf("the cache is full after %d tokens", g.cacheLength)
	}
	input, err := getInt32Input(it, "tokens")
	if err != nil {
		return err
	}
	positions, err := getInt32Input(it, "input_pos")
	if err != nil {
		return err
	}
	clear(input[copy(input, tokens):])
	for i := range positions {
		positions[i] = int32(g.position + i)
	}
	if mask, err := it.InputNamed("mask"); err == nil {
		if err := g.setCausalMask(mask); err != nil {
			return err
		}
	}
	g.position += len(tokens)
	return it.Invoke(ctx)
}

// setCausalMask lets the token of each row attend to itself and the positions before it.
func (g *generator) setCausalMask(mask *interp.Tensor) error {
	visible, hidden := float32(0), float32(math.Inf(-1))
	if mask.Type() == schema.Bool {
		visible, hidden = 1, 0
	}
	values := make([]float32, mask.Shape().Elements())
	for i := range values {
		values[i] = hidden
		if i%g.cacheLength <= g.position+i/g.cacheLength {
			values[i] = visible
		}
	}
	_, err := mask.SetFloats(values)
	return err
}

func getInt32Input(it *interp.Interpreter, name string) ([]int32, error) {
	tensor, err := it.InputNamed(name)
	if err != nil {
		return nil, err
	}
	return interp.Data[int32](tensor)
}
