package devicelog

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// labelKind is what the words before a run say about it.
type labelKind int

const (
	unknownLabel labelKind = iota
	outputLabel
	// metadataLabel marks sizes, times and addresses.
	metadataLabel
	// nonOutputLabel marks the inputs, or the expected values that firmware prints beside its own. They are never read.
	nonOutputLabel
)

var (
	labelKindsByWord = mapWordsToKinds(map[labelKind]string{
		outputLabel: "out output outputs result results logit logits score scores prob probs probabilities prediction predictions " +
			"actual got y",
		metadataLabel: "shape dims dim size len length count time latency took elapsed cycles ticks arena heap used free version " +
			"mac addr address scale zero zp type class argmax crc checksum freq baud",
		nonOutputLabel: "in input inputs x features expected expect golden reference ref want truth",
	})
	// stepWords precede the index of a step.
	stepWords = strings.Fields("step sample inference invoke invocation run frame iter iteration test case image")
	// unitWords follow a number that is no tensor value.
	unitWords = strings.Fields("ns us µs ms s sec msec usec seconds cycles ticks bytes kb kib mb hz khz mhz fps values elements more total")
)

func mapWordsToKinds(wordsByKind map[labelKind]string) map[string]labelKind {
	kinds := map[string]labelKind{}
	for kind, words := range wordsByKind {
		for word := range strings.FieldsSeq(words) {
			kinds[word] = kind
		}
	}
	return kinds
}

// noIndex is the value of an index that the line does not have.
const noIndex = -1

// run is a sequence of numbers in a line with only separators between them.
type run struct {
	// label has the preceding words of the line without their digits, and a "#" for each preceding run.
	label string
	kind  labelKind
	// text holds the numbers, each followed by a space.
	text       []byte
	tokenCount int
	// stepIndex is the number after a word such as "step". index is the last other number that labels the run, as in
	// "out[3] =" or "3:".
	stepIndex, index int
	hasEllipsis      bool
	// nextWord is a word that directly follows the numbers, and may be a corrupt value.
	nextWord string
	endsLine bool
}

// maxRunsPerLine and maxLabelBytes keep the work for a line of any content linear in its length.
const (
	maxRunsPerLine = 64
	maxLabelBytes  = 512
)

// lineParser splits one line into runs.
type lineParser struct {
	runs []run
	// current is the run that is being built. Its label and indices describe the text since the previous run.
	current run
	// label holds the words of the entire line so far, and ownLabelStart the offset of those after the previous run.
	label         []byte
	ownLabelStart int
	previousToken string
	bracketDepth  int
	// isSubscript reports that the open bracket follows a name or another subscript, or starts the line.
	isSubscript bool
}

// parseLine returns the runs of a line, and the kind of the label after the last of them.
func parseLine(line string) ([]run, labelKind) {
	p := lineParser{current: run{stepIndex: noIndex, index: noIndex}}
	// A token's role can depend on the next one.
	token := ""
	for next := range tokenize(normalizePunctuation(line)) {
		if token != "" {
			p.addToken(token, next)
		}
		token = next
	}
	if token != "" {
		p.addToken(token, "")
	}
	p.current.endsLine = true
	p.finishRun()
	return p.runs, p.current.kind
}

func (p *lineParser) addToken(token, next string) {
	switch {
	case token == "[" || token == "{" || token == "(":
		if p.bracketDepth == 0 || token == "(" {
			p.finishRun()
			p.isSubscript = p.previousToken != ":" && p.previousToken != "="
		}
		p.bracketDepth++
	case token == "]" || token == "}" || token == ")":
		p.closeBracket(next)
	case token == ":" || token == "=":
		p.finishRun()
	case isEllipsis(token):
		p.current.hasEllipsis = p.current.tokenCount > 0
		p.finishRun()
	case isNumber(token):
		p.addNumber(token, next)
	case strings.HasSuffix(token, "...") && isNumber(strings.TrimSuffix(token, "...")):
		p.addNumber(strings.TrimSuffix(token, "..."), "...")
		p.addToken("...", next)
	default:
		if p.current.tokenCount > 0 && next != ":" && next != "=" && next != "[" {
			p.current.nextWord = token
		}
		p.finishRun()
		p.addWord(token, next)
	}
	p.previousToken = token
}

func (p *lineParser) closeBracket(next string) {
	p.bracketDepth = max(0, p.bracketDepth-1)
	switch {
	case p.bracketDepth > 0:
	case p.isSubscript && p.current.tokenCount == 1 && next != "":
		// A subscript or a timestamp, as in "out[3] =" and "I (120) tag:".
		p.current.index = parseIndex(strings.TrimSpace(string(p.current.text)))
		p.current.text = nil
		p.current.tokenCount = 0
	case isEllipsis(next):
	default:
		p.finishRun()
	}
}

// parseIndex returns noIndex unless token is a decimal integer.
func parseIndex(token string) int {
	index, err := strconv.ParseUint(token, 10, 31)
	if err != nil {
		return noIndex
	}
	return int(index)
}

func containsWord(words []string, token string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(word, token) })
}

func (p *lineParser) addNumber(token, next string) {
	isFirst := p.current.tokenCount == 0
	switch {
	case isFirst && containsWord(stepWords, p.previousToken) && parseIndex(token) != noIndex:
		p.current.stepIndex = parseIndex(token)
	case isFirst && len(token) == len("0x20000000") && token[1] == 'x' && len(next) == 2 && isHex(next):
		// This is the address of the bytes that follow.
	case next == ":" || next == "=" || isFirst && (next == "->" || next == ">"):
		p.finishRun()
		p.current.index = parseIndex(token)
	case next == "of" || isFirst && (p.previousToken == "of" || p.previousToken == "first"), next != "" && next[0] > '9' && containsWord(unitWords, next):
		p.finishRun()
	default:
		p.current.text = append(append(p.current.text, token...), ' ')
		p.current.tokenCount++
	}
}

func (p *lineParser) addWord(token, next string) {
	if containsWord(unitWords, token) || token == "->" {
		p.current.kind = unknownLabel
	}
	isSymbol := token[0] == '<' && next == ":"                              // A debugger's symbol and offset.
	isConstructor := (token == "array" || token == "tensor") && next == "(" // NumPy's or PyTorch's repr.
	if len(p.label) > maxLabelBytes || isSymbol || isConstructor {
		return
	}
	for word := range strings.FieldsFuncSeq(strings.ToLower(token), func(r rune) bool { return !unicode.IsLetter(r) }) {
		kind := labelKindsByWord[word]
		// Within a longer name, as in 1x12 or golden_test, only unambiguous words count, and not in "output for input 3".
		isInName := len(word) < len(strings.TrimRight(token, "0123456789_")) && !strings.HasPrefix(word, "input") && word != "expected"
		if kind == nonOutputLabel && (isInName && !strings.HasPrefix(token, "x_") || p.previousToken == "for") {
			kind = unknownLabel
		}
		// "expected output" is a nonOutputLabel, whereas "input 3 output" is not.
		isQualified := p.current.kind == nonOutputLabel && kind == outputLabel && !isNumber(p.previousToken) && p.previousToken != ":"
		if kind != unknownLabel && !isQualified {
			p.current.kind = kind
		}
		p.label = append(append(p.label, word[:min(len(word), maxLabelBytes)]...), ' ')
	}
}

// isWord reports whether a run is letters that happen to be hexadecimal digits, such as "a" or "add".
func (r *run) isWord() bool {
	if slices.ContainsFunc(r.text, isDigit) {
		return false
	}
	for token := range strings.FieldsSeq(string(r.text)) {
		if len(token)%2 == 0 || isDecimal(token) {
			return false
		}
	}
	return true
}

// finishRun ends the current run, if it has numbers.
func (p *lineParser) finishRun() {
	finished := p.current
	if finished.tokenCount == 0 {
		return
	}
	p.current = run{stepIndex: finished.stepIndex, index: noIndex}
	if finished.isWord() {
		p.current.kind = finished.kind
		return
	}
	if len(p.runs) > 0 {
		// A list such as "out[0]=5 out[1]=7" is one run.
		previous := &p.runs[len(p.runs)-1]
		isNextElement := previous.index != noIndex && finished.index == previous.index+previous.tokenCount
		if isNextElement && strings.HasSuffix(previous.label, string(p.label[p.ownLabelStart:])) {
			previous.text = append(previous.text, finished.text...)
			previous.tokenCount += finished.tokenCount
			previous.hasEllipsis = finished.hasEllipsis
			p.label = p.label[:p.ownLabelStart]
			return
		}
	}
	if len(p.runs) < maxRunsPerLine {
		finished.label = string(p.label)
		p.runs = append(p.runs, finished)
		p.label = append(p.label, "# "...)
		p.ownLabelStart = len(p.label)
	}
}
