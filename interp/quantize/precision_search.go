package quantize

import (
	"maps"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/schema"
)

// precisionLevel is one precision of an operator, with the size of its weights and the output distortion that it causes
// if all other operators are float.
type precisionLevel struct {
	precision  Precision
	sizeBytes  int64
	distortion float64
}

// tunableLayer is an operator whose precision the search chooses. Its levels are ascending.
type tunableLayer struct {
	site   location
	levels []precisionLevel
}

// upgrade raises the precision of one operator.
type upgrade struct {
	site       location
	precision  Precision
	addedBytes int64
}

// precisionSearch finds the precisions that meet Options.MinSQNR and Options.MaxSize.
type precisionSearch struct {
	*quantizer
	base   *evaluation
	layers []tunableLayer
	// allFloat assigns FloatPrecision to every operator.
	allFloat map[location]Precision
}

// searchPrecisions starts with the lowest precisions, and applies upgrades in the order of their gain per byte: as few as
// MinSQNR needs or, without it, as many as MaxSize allows. The result may miss the targets.
func (q *quantizer) searchPrecisions(base *evaluation) (*evaluation, error) {
	if q.MaxSize == 0 {
		if e, err := q.chooseRounding(base); err != nil || q.describeLowSQNR(e) == "" {
			return e, err
		}
	}
	s := &precisionSearch{quantizer: q, base: base, allFloat: map[location]Precision{}}
	if err := s.listLayers(); err != nil {
		return nil, err
	}
	if err := s.measureLevels(); err != nil {
		return nil, err
	}
	upgrades := s.rankUpgrades()
	if q.MinSQNR == 0 {
		return s.fillSize(upgrades)
	}
	// The quality rises with the number of upgrades only approximately, so the search returns a model that it has measured.
	var best *evaluation
	for low, high := 0, len(upgrades); low <= high; {
		count := (low + high) / 2
		e, err := s.evaluateUpgrades(upgrades[:count])
		if err != nil {
			return nil, err
		}
		isSufficient := q.describeLowSQNR(e) == ""
		if isSufficient || best == nil && count == len(upgrades) {
			best = e
		}
		if isSufficient {
			high = count - 1
		} else {
			low = count + 1
		}
	}
	return best, nil
}

func (s *precisionSearch) listLayers() error {
	b, err := s.planCandidate(s.base.candidate)
	if err != nil {
		return err
	}
	for _, p := range b.plans {
		for _, n := range p.nodes {
			site := location{p.subgraphIndex, n.index}
			s.allFloat[site] = FloatPrecision
			if n.form == "" || n.form == Float || s.overrides[site] != "" {
				continue
			}
			if levels := s.listLevels(p, n); len(levels) > 1 {
				s.layers = append(s.layers, tunableLayer{site: site, levels: levels})
			}
		}
	}
	return nil
}

// listLevels returns the precisions of n. Only MaxSize goes below the recipe's, and only MinSQNR above int8 weights.
func (s *precisionSearch) listLevels(p *plan, n *node) (levels []precisionLevel) {
	hasWeights := n.weights != schema.Absent
	weightBitCount := n.config.WeightType.Bits()
	isWide := n.config.ActivationType == schema.Int16
	add := func(precision Precision, isAllowed bool) {
		config := precision.apply(n.config)
		if !isAllowed || config.CheckSupport(n.Name()) != "" || config.Check() != nil {
			return
		}
		level := precisionLevel{precision: precision}
		if hasWeights {
			level.sizeBytes = int64(weightTypes[precision].Bytes(p.graph.Tensors[n.weights].Shape.Elements()))
		}
		levels = append(levels, level)
	}
	add(Int2Precision, weightBitCount == 2)
	add(Int4Precision, hasWeights && (weightBitCount <= 4 || s.MaxSize != 0))
	add(Int8Precision, !isWide && (weightBitCount <= 8 || s.MaxSize != 0))
	add(Int16Precision, n.form == Static && (isWide || s.MinSQNR != 0 && s.rules.SupportsType(n.Operator, schema.Int16)))
	add(Float16Precision, !s.recipe.IsStatic() && (weightBitCount == 16 || s.MinSQNR != 0))
	add(FloatPrecision, s.MinSQNR != 0)
	return levels
}

// measureLevels sets the distortion of each level. It uses fewer samples for a larger model.
func (s *precisionSearch) measureLevels() error {
	const maxTotalMACs, minSampleCount, maxSampleCount = 2e11, 2, 32
	var macCount int64
	for _, c := range s.calibrations {
		macCount += c.macCount
	}
	sampleCount := int(min(max(maxTotalMACs/(2*macCount*int64(len(s.layers))+1), minSampleCount), maxSampleCount))
	c := s.base.candidate
	c.hasFloatInterface = true
	for _, layer := range s.layers {
		for i, level := range layer.levels {
			if level.precision == FloatPrecision || level.precision == Float16Precision {
				continue
			}
			c.precisions = maps.Clone(s.allFloat)
			c.precisions[layer.site] = level.precision
			e, err := s.evaluateCandidate(c, sampleCount)
			if err != nil {
				return err
			}
			layer.levels[i].distortion = e.computeDistortion()
		}
	}
	return nil
}

// rankUpgrades returns a sequence of upgrades that ends with every layer at its highest level. Each has the largest gain
// per byte that is left.
func (s *precisionSearch) rankUpgrades() (upgrades []upgrade) {
	// overheadBytes stands for the conversions and the slower kernel that a higher precision needs.
	const overheadBytes = 512
	layers := slices.Clone(s.layers)
	for {
		bestLayer, bestLevel, maxEfficiency := schema.Absent, 0, 0.0
		for i, layer := range layers {
			current := layer.levels[0]
			for j, level := range layer.levels[1:] {
				efficiency := (current.distortion - level.distortion) / float64(level.sizeBytes-current.sizeBytes+int64(j+1)*overheadBytes)
				if bestLayer == schema.Absent || efficiency > maxEfficiency {
					bestLayer, bestLevel, maxEfficiency = i, j+1, efficiency
				}
			}
		}
		if bestLayer == schema.Absent {
			return upgrades
		}
		layer := &layers[bestLayer]
		level := layer.levels[bestLevel]
		upgrades = append(upgrades, upgrade{site: layer.site, precision: level.precision, addedBytes: level.sizeBytes - layer.levels[0].sizeBytes})
		layer.levels = layer.levels[bestLevel:]
	}
}

func (s *precisionSearch) newCandidate(upgrades []upgrade) candidate {
	c := s.base.candidate
	c.precisions = map[location]Precision{}
	for _, layer := range s.layers {
		c.precisions[layer.site] = layer.levels[0].precision
	}
	for _, u := range upgrades {
		c.precisions[u.site] = u.precision
	}
	return c
}

func (s *precisionSearch) evaluateUpgrades(upgrades []upgrade) (*evaluation, error) {
	e, err := s.evaluateCandidate(s.newCandidate(upgrades), s.countComparisonSamples())
	if err != nil {
		return nil, err
	}
	if e, err = s.chooseRounding(e); err == nil && s.MaxSize != 0 {
		e.sizeBytes, err = measureSize(e.result)
	}
	return e, err
}

// fillSize applies each upgrade that fits into MaxSize.
func (s *precisionSearch) fillSize(upgrades []upgrade) (*evaluation, error) {
	smallest, err := s.buildModel(s.newCandidate(nil))
	if err != nil {
		return nil, err
	}
	smallestBytes, err := measureSize(smallest)
	if err != nil {
		return nil, err
	}
	// An upgrade also changes the scales and the padding, so the budget shrinks until the measured size fits.
	for budget := s.MaxSize - smallestBytes; ; {
		var selected []upgrade
		var usedBytes int64
		for _, u := range upgrades {
			if usedBytes+u.addedBytes <= budget {
				selected = append(selected, u)
				usedBytes += u.addedBytes
			}
		}
		e, err := s.evaluateUpgrades(selected)
		if err != nil || e.sizeBytes <= s.MaxSize || len(selected) == 0 {
			return e, err
		}
		budget = usedBytes - (e.sizeBytes - s.MaxSize)
	}
}

// measureSize returns the size of the file of a result.
func measureSize(result *Result) (int64, error) {
	if err := memlimit.Check(result.Model.EstimateMarshalBytes()); err != nil {
		return 0, err
	}
	file, err := result.Model.Marshal()
	return int64(len(file)), err
}
