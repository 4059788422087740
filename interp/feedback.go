package interp

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
)

// Feedback holds the arguments of WithFeedback.
type Feedback struct {
	Output string `json:"output"`
	Input  string `json:"input"`
}

// WithFeedback makes an output the value of an input in the next invocation, as a KV cache or the state of a streaming model
// needs. The two then share their memory, which holds zeros initially and after Reset. The option may be repeated.
//
// A name applies to every signature that has it, so one signature can write what another reads. KEY:NAME restricts it to the
// signature with that key. If both names have one *, it matches any text, the same in both: WithFeedback("kv_*", "kv_*").
// A position in the entry point, such as "1", also serves as a name.
func WithFeedback(output, input string) Option {
	return func(s *settings) error {
		wildcardCount := strings.Count(output, "*")
		if wildcardCount > 1 || wildcardCount != strings.Count(input, "*") || output == "" || input == "" {
			return fmt.Errorf("feedback from %q to %q needs two names, with one * in each or in neither", output, input)
		}
		s.planFeedback = newFeedbackPlan
		s.feedback = append(s.feedback, Feedback{Output: output, Input: input})
		return nil
	}
}

// Feedback returns the arguments of each WithFeedback. The slice must not be modified.
func (m *Model) Feedback() []Feedback { return m.feedback.arguments }

// endpoint is an input or an output of a subgraph.
type endpoint struct {
	subgraph, position int
	isOutput           bool
}

func (e endpoint) getKind() string {
	if e.isOutput {
		return "output"
	}
	return "input"
}

func (e endpoint) getTensor(model *schema.Model) *schema.Tensor {
	subgraph := model.Subgraphs[e.subgraph]
	if e.isOutput {
		return subgraph.Tensors[subgraph.Outputs[e.position]]
	}
	return subgraph.Tensors[subgraph.Inputs[e.position]]
}

// feedbackPlan groups the endpoints that WithFeedback connects into states.
type feedbackPlan struct {
	arguments []Feedback
	// stateTensors holds one of the inputs that read each state.
	stateTensors []*schema.Tensor
	// ports has an entry for each state that a subgraph reads or writes, and stateIndices the index of that state.
	ports        map[int][]graph.FeedbackPort
	stateIndices map[int][]int
	// These methods are called indirectly, so that a program without WithFeedback does not link their microkernels.
	setFloats func(*Tensor, []float32) (int, error)
	getFloats func(*Tensor, []float32) ([]float32, error)
}

// markEndpoints sets HasFeedback for the inputs and outputs of e that are bound.
func (p *feedbackPlan) markEndpoints(e *entryPoint) {
	for _, port := range p.ports[e.subgraph] {
		if port.Input != schema.Absent {
			e.inputs[port.Input].HasFeedback = true
		}
		if port.Output != schema.Absent {
			e.outputs[port.Output].HasFeedback = true
		}
	}
}

// feedbackResolver finds the endpoints that names refer to.
type feedbackResolver struct {
	model *schema.Model
	// entryPoints starts with the one that the model is compiled for.
	entryPoints []*entryPoint
	// endpoints lists those that are bound. parents is a disjoint-set forest of them, with one set for each state.
	endpoints []endpoint
	parents   map[endpoint]endpoint
}

func newFeedbackPlan(model *schema.Model, main *entryPoint, arguments []Feedback) (*feedbackPlan, error) {
	plan := &feedbackPlan{
		arguments: arguments, ports: map[int][]graph.FeedbackPort{}, stateIndices: map[int][]int{},
		setFloats: (*Tensor).SetFloats, getFloats: (*Tensor).Floats,
	}
	r := &feedbackResolver{model: model, entryPoints: []*entryPoint{main}, parents: map[endpoint]endpoint{}}
	for _, signature := range model.Signatures {
		if signature.Key != main.signatureKey {
			r.entryPoints = append(r.entryPoints, describeEntryPoint(model, signature))
		}
	}
	for _, feedback := range arguments {
		if err := r.connect(feedback); err != nil {
			return nil, fmt.Errorf("feedback from %q to %q: %w", feedback.Output, feedback.Input, err)
		}
	}
	return plan, r.assignStates(plan)
}

// endpointMatch is an endpoint with the text that the wildcard of its name matched.
type endpointMatch struct {
	endpoint
	wildcardText string
}

// findEndpoints returns the inputs or outputs that a name of WithFeedback refers to.
func (r *feedbackResolver) findEndpoints(name string, isOutput bool) ([]endpointMatch, error) {
	matches := matchEndpoints(r.entryPoints, name, isOutput)
	entryPoints, unqualifiedName := r.entryPoints[:1], name
	for i, e := range r.entryPoints {
		if rest, ok := strings.CutPrefix(name, e.signatureKey+":"); ok && matches == nil {
			entryPoints, unqualifiedName = r.entryPoints[i:i+1], rest
			matches = matchEndpoints(entryPoints, rest, isOutput)
		}
	}
	if matches != nil {
		return matches, nil
	}
	found := endpoint{subgraph: entryPoints[0].subgraph, isOutput: isOutput}
	infos := entryPoints[0].getTensors(isOutput)
	position, err := strconv.ParseUint(strings.TrimPrefix(unqualifiedName, found.getKind()+"_"), 10, 31)
	if err != nil || int(position) >= len(infos) {
		return nil, newMissingTensorError(infos, found.getKind(), name)
	}
	found.position = int(position)
	return []endpointMatch{{endpoint: found}}, nil
}

// matchEndpoints returns the endpoints whose signature name matches pattern or, if there are none, whose tensor name does.
func matchEndpoints(entryPoints []*entryPoint, pattern string, isOutput bool) []endpointMatch {
	var bySignatureName, byTensorName []endpointMatch
	for _, e := range entryPoints {
		for position, info := range e.getTensors(isOutput) {
			candidate := endpoint{subgraph: e.subgraph, position: position, isOutput: isOutput}
			if text, ok := matchWildcard(pattern, info.SignatureName); ok && info.SignatureName != "" {
				bySignatureName = append(bySignatureName, endpointMatch{candidate, text})
			}
			if text, ok := matchWildcard(pattern, info.Name); ok {
				byTensorName = append(byTensorName, endpointMatch{candidate, text})
			}
		}
	}
	if bySignatureName != nil {
		return bySignatureName
	}
	return byTensorName
}

// matchWildcard reports whether name matches pattern, and returns the text in place of the pattern's *, if it has one.
func matchWildcard(pattern, name string) (text string, ok bool) {
	prefix, suffix, hasWildcard := strings.Cut(pattern, "*")
	if !hasWildcard {
		return "", name == pattern
	}
	text, hasPrefix := strings.CutPrefix(name, prefix)
	text, hasSuffix := strings.CutSuffix(text, suffix)
	return text, hasPrefix && hasSuffix
}

// connect puts the endpoints of feedback whose wildcard texts are equal into one state.
func (r *feedbackResolver) connect(feedback Feedback) error {
	outputs, err := r.findEndpoints(feedback.Output, true)
	if err != nil {
		return err
	}
	inputs, err := r.findEndpoints(feedback.Input, false)
	if err != nil {
		return err
	}
	inputsByText := map[string][]endpoint{}
	for _, input := range inputs {
		inputsByText[input.wildcardText] = append(inputsByText[input.wildcardText], input.endpoint)
	}
	isConnected := false
	for _, output := range outputs {
		for _, input := range inputsByText[output.wildcardText] {
			r.parents[r.findRoot(output.endpoint)] = r.findRoot(input)
			isConnected = true
		}
	}
	if !isConnected {
		return fmt.Errorf("no input has the same text in place of the * as an output, such as %q", outputs[0].wildcardText)
	}
	return nil
}

// findRoot returns the representative of the state of e, and adds e as a new state if necessary. The root of a state with
// an input is an input.
func (r *feedbackResolver) findRoot(e endpoint) endpoint {
	parent, ok := r.parents[e]
	switch {
	case !ok:
		r.endpoints = append(r.endpoints, e)
		parent = e
	case parent != e:
		parent = r.findRoot(parent)
	}
	r.parents[e] = parent
	return parent
}

// assignStates numbers the states, and checks that the endpoints of each can share it.
func (r *feedbackResolver) assignStates(plan *feedbackPlan) error {
	type portKey struct{ subgraph, state int }
	stateIndices, portIndices := map[endpoint]int{}, map[portKey]int{}
	isBoundInput := map[*schema.Tensor]bool{}
	for _, e := range r.endpoints {
		root := r.findRoot(e)
		t, stateTensor := e.getTensor(r.model), root.getTensor(r.model)
		if _, ok := stateIndices[root]; !ok {
			stateIndices[root] = len(plan.stateTensors)
			plan.stateTensors = append(plan.stateTensors, stateTensor)
		}
		key := portKey{e.subgraph, stateIndices[root]}
		if _, ok := portIndices[key]; !ok {
			portIndices[key] = len(plan.ports[e.subgraph])
			plan.ports[e.subgraph] = append(plan.ports[e.subgraph], graph.FeedbackPort{Input: schema.Absent, Output: schema.Absent})
			plan.stateIndices[e.subgraph] = append(plan.stateIndices[e.subgraph], key.state)
		}
		port := &plan.ports[e.subgraph][portIndices[key]]
		position := &port.Input
		if e.isOutput {
			position = &port.Output
			port.NeedsConversion = !haveSameScales(t, stateTensor)
		}
		switch {
		case *position != schema.Absent:
			return fmt.Errorf("feedback connects %ss %d and %d (%q) of one signature to each other", e.getKind(), *position, e.position, t.Name)
		case t.Type != stateTensor.Type:
			return fmt.Errorf("feedback connects the %v %s %q to the %v input %q", t.Type, e.getKind(), t.Name, stateTensor.Type, stateTensor.Name)
		case t.Type.Size() == 0 || t.Type == schema.Resource || t.Type == schema.String || t.Variable:
			return schema.Unsupportedf("%s %q cannot take part in feedback: its type is %v, or it is a variable", e.getKind(), t.Name, t.Type)
		case !e.isOutput && isBoundInput[t]:
			return fmt.Errorf("feedback binds tensor %q twice, because the graph lists it as two inputs", t.Name)
		case !e.isOutput && !haveSameScales(t, stateTensor):
			return schema.Unsupportedf("feedback connects the inputs %q and %q, whose quantization parameters differ", t.Name, stateTensor.Name)
		}
		isBoundInput[t] = isBoundInput[t] || !e.isOutput
		*position = e.position
	}
	return nil
}

// haveSameScales reports whether equal bytes of two tensors of one type have equal real values.
func haveSameScales(a, b *schema.Tensor) bool {
	if _, _, isInteger := a.Type.Range(); !isInteger || a.Quantization == nil || b.Quantization == nil {
		return true
	}
	return slices.Equal(a.Quantization.Scales, b.Quantization.Scales) && slices.Equal(a.Quantization.ZeroPoints, b.Quantization.ZeroPoints)
}
