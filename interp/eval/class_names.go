package eval

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/lazyregexp"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/run"
)

// classNames converts the names and numbers of a truth to the model's class indices.
type classNames struct {
	classCount, offset int
	// byLabel and byAlias map a normalized name to the classes that have it. A label takes precedence over an alias.
	byLabel, byAlias map[string][]int
	// usesIndices is set once a class was given as a number.
	usesIndices bool
}

// getLabelPrefixPattern matches the class number or WordNet ID with which some label files start each line.
var getLabelPrefixPattern = lazyregexp.New(`^(n\d{8}|\d+)[: ]+(.+)`)

// normalizeName makes "Golden_Retriever" equal to "golden retriever".
func normalizeName(name string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(name), "_", " ")), " ")
}

func newClassNames(labels run.Labels, classCount, offset int) *classNames {
	names := &classNames{classCount: classCount, offset: offset, byLabel: map[string][]int{}, byAlias: map[string][]int{}}
	for class, label := range labels {
		label = normalizeName(label)
		if label == "" {
			continue
		}
		names.byLabel[label] = append(names.byLabel[label], class)
		aliases := map[string]bool{}
		if match := getLabelPrefixPattern().FindStringSubmatch(label); match != nil {
			aliases[match[1]] = match[1][0] == 'n'
			label = match[2]
		}
		firstSynonym, _, _ := strings.Cut(label, ",")
		aliases[label] = true
		aliases[firstSynonym] = true
		for alias, isName := range aliases {
			if isName {
				names.byAlias[alias] = append(names.byAlias[alias], class)
			}
		}
	}
	return names
}

func (n *classNames) findClasses(name string) []int {
	name = normalizeName(name)
	if classes := n.byLabel[name]; classes != nil {
		return classes
	}
	return n.byAlias[name]
}

// isClass reports whether text is a label or a number, although resolveName may still reject it.
func (n *classNames) isClass(text string) bool {
	_, err := strconv.ParseFloat(text, 64)
	return err == nil || n.findClasses(text) != nil
}

// resolveName returns the class that text names or numbers.
func (n *classNames) resolveName(text string) (int, error) {
	classes := n.findClasses(text)
	if len(classes) == 1 {
		return classes[0], nil
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return n.resolveIndex(number)
	}
	switch {
	case len(classes) > 1:
		return 0, fmt.Errorf("%.60q is the label of both class %d and class %d; give class numbers instead", text, classes[0], classes[1])
	case len(n.byLabel) == 0:
		return 0, fmt.Errorf("%.60q is not a class number, and the model has no labels; name its classes with %v", text, option.LabelFile)
	}
	return 0, fmt.Errorf("%.60q is neither a class number nor a label of the model", text)
}

// resolveIndex adds the offset to a class number.
func (n *classNames) resolveIndex(number float64) (int, error) {
	n.usesIndices = true
	class := number + float64(n.offset)
	if number != math.Trunc(number) || class < 0 || class >= float64(n.classCount) {
		return 0, fmt.Errorf("class %g is not an integer from 0 to %d; %v shifts the numbers", class, n.classCount-1, option.TruthOffset)
	}
	return int(class), nil
}
