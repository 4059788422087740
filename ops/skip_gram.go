package ops

import (
	"cmp"
	"encoding/binary"

	"github.com/tflrun/tflrun/schema"
)

// SkipGram splits the first string of its input at white space, and lists the n-grams of the words, with skips.
var SkipGram = &Operator{
	Code: schema.OpSkipGram, Inputs: 1, Outputs: 1, Types: String,
	Notes:   "up to 64 words in an n-gram, and 2^24 n-grams",
	Prepare: prepareSkipGram,
}

const (
	maxNgramSize  = 64
	maxNgramCount = 1 << 24
	// wordSpanBytes is the size of a word's start and end, as two 32-bit offsets.
	wordSpanBytes = 8
)

func prepareSkipGram(n *Node) (Eval, error) {
	in, options := n.Inputs[0], Options[schema.SkipGramOptions](n)
	switch {
	case in.Elements() == 0:
		return nil, schema.Invalidf("tensor %q of shape %v holds no string", in.Name, in.Shape)
	case options.NgramSize > maxNgramSize:
		return nil, schema.Unsupportedf("ngram_size %d exceeds the limit of %d", options.NgramSize, maxNgramSize)
	}
	n.Traits.DynamicShapes = true
	shape, canceler := n.reserveIntScratch(1), newLoopCanceler(20*float64(options.NgramSize))
	return func(f *Frame) error {
		g := ngramGenerator{options: options, frame: f, canceler: canceler, sentence: readElement(f, 0, schema.String, 0)}
		if err := g.splitWords(); err != nil {
			return err
		}
		if err := g.visitAll(); err != nil {
			return err
		}
		if err := shape.resizeOutput(f, 0, g.ngramCount); err != nil {
			return err
		}
		g.isWriting = true
		return g.visitAll()
	}, cmp.Or(checkSameType(in, n.Outputs[0]), n.SetShape(0, schema.Shape{0}))
}

// ngramGenerator traverses the n-grams of a sentence twice: to count them, and then to write them.
type ngramGenerator struct {
	options  *schema.SkipGramOptions
	frame    *Frame
	canceler *loopCanceler
	sentence []byte
	// wordSpans holds wordSpanBytes for each word.
	wordSpans             []byte
	wordCount, ngramCount int
	isWriting             bool
	// path holds the word indices of the current n-gram.
	path [maxNgramSize]int
}

func isASCIISpace(b byte) bool { return b == ' ' || b >= '\t' && b <= '\r' }

// splitWords follows TFLite, which does not split at the first byte. After a single leading space it therefore drops the first
// word, or keeps the space if there is no other word.
func (g *ngramGenerator) splitWords() (err error) {
	if _, g.wordSpans, err = g.frame.Runtime.NewString(wordSpanBytes * int64(len(g.sentence)/2+1)); err != nil {
		return err
	}
	start := 0
	for end := 1; end <= len(g.sentence); end++ {
		isLast := end == len(g.sentence)
		if !isLast && !isASCIISpace(g.sentence[end]) {
			continue
		}
		if end > start && (isLast || !isASCIISpace(g.sentence[start])) {
			binary.LittleEndian.PutUint64(g.wordSpans[g.wordCount*wordSpanBytes:], uint64(start)<<32|uint64(end))
			g.wordCount++
		}
		start = end + 1
	}
	return nil
}

func (g *ngramGenerator) getWord(index int) []byte {
	span := binary.LittleEndian.Uint64(g.wordSpans[index*wordSpanBytes:])
	return g.sentence[span>>32 : uint32(span)]
}

func (g *ngramGenerator) visitAll() error {
	g.ngramCount = 0
	if g.options.NgramSize < 1 || g.wordCount < g.options.NgramSize {
		return nil
	}
	return g.visitExtensions(0, 0, g.wordCount)
}

// visitExtensions extends the first length words of path by each of candidateCount words from firstWord. It visits an n-gram
// after the longer ones that start with it.
func (g *ngramGenerator) visitExtensions(length, firstWord, candidateCount int) error {
	endWord := g.wordCount
	if !g.options.IncludeAllNgrams {
		endWord -= g.options.NgramSize - length - 1 // A later word leaves too few to complete the n-gram.
	}
	for word := firstWord; word < endWord && word-firstWord < candidateCount; word++ {
		g.path[length] = word
		isComplete := length+1 == g.options.NgramSize
		if !isComplete {
			if err := g.visitExtensions(length+1, word+1, min(g.options.MaxSkipSize, g.wordCount)+1); err != nil {
				return err
			}
		}
		if isComplete || g.options.IncludeAllNgrams {
			if err := g.emitNgram(g.path[:length+1]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *ngramGenerator) emitNgram(words []int) error {
	index := g.ngramCount
	g.ngramCount++
	if g.ngramCount > maxNgramCount {
		return schema.Unsupportedf("%d words give more than the limit of %d n-grams", g.wordCount, maxNgramCount)
	}
	if err := g.canceler.check(g.frame, index); err != nil || !g.isWriting {
		return err
	}
	size := len(words) - 1
	for _, word := range words {
		size += len(g.getWord(word))
	}
	handle, ngram, err := g.frame.Runtime.NewString(int64(size))
	if err != nil {
		return err
	}
	Out[StringHandle](g.frame, 0)[index] = handle
	for _, word := range words {
		ngram = ngram[copy(ngram, g.getWord(word)):]
		ngram = ngram[copy(ngram, " "):]
	}
	return nil
}
