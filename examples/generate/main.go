// Command generate continues a sequence of token IDs greedily, with a language model that litert-torch has converted.
//
//	go run ./examples/generate -count 8 model.tflite 504 3575 282 4649 314
//
// It prints the new token IDs on one line, and the times on stderr.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/tflrun/tflrun/interp"
)

func main() {
	log.SetFlags(0)
	tokenCount := flag.Int("count", 16, "generate this many tokens")
	threadCount := flag.Int("threads", interp.AutoThreads, "use this many threads")
	numerics := flag.String("numerics", "xnnpack", "reproduce the rounding of this runtime")
	flag.Parse()
	if flag.NArg() < 2 {
		log.Fatal("usage: generate [flags] MODEL TOKEN...")
	}
	var prompt []int32
	for _, arg := range flag.Args()[1:] {
		token, err := strconv.ParseInt(arg, 10, 32)
		if err != nil {
			log.Fatalf("token %q is not an integer", arg)
		}
		prompt = append(prompt, int32(token))
	}
	if err := printTokens(flag.Arg(0), prompt, *tokenCount, interp.WithThreads(*threadCount), interp.WithNumerics(*numerics)); err != nil {
		log.Fatal(err)
	}
}

func printTokens(path string, prompt []int32, tokenCount int, options ...interp.Option) error {
	ctx, start := context.Background(), time.Now()
	g, err := newGenerator(path, options...)
	if err != nil {
		return err
	}
	defer g.decode.Close()
	loaded := time.Now()
	token := prompt[len(prompt)-1]
	if err := g.appendPrompt(ctx, prompt[:len(prompt)-1]); err != nil {
		return err
	}
	prefilled := time.Now()
	for range tokenCount {
		if token, err = g.predictNext(ctx, token); err != nil {
			return err
		}
		fmt.Print(token, " ")
	}
	fmt.Println()
	_, err = fmt.Fprintf(os.Stderr, "load %.3f s, prefill %.3f s, decode %.3f s\n",
		loaded.Sub(start).Seconds(), prefilled.Sub(loaded).Seconds(), time.Since(prefilled).Seconds())
	return err
}
