package pool

import "time"

// Controller is an adaptive parallelism controller: it decides whether the invocations of one program use workers. Whether
// they help depends on the machine's load, so it periodically measures a single-threaded baseline, and accumulates the
// time that parallel invocations save against that. The zero value starts in parallel mode.
type Controller struct {
	isSingleThreaded bool
	// phase is the length of the current phase so far. The phase ends when it reaches phaseLimit.
	phase, phaseLimit phaseLength

	// baselineCost is the minimum nanoseconds per estimated cycle in the last single-threaded phase, or 0 before the first.
	baselineCost float64
	// savedTime is the time that parallel invocations have recently saved. It is negative if they were slower.
	savedTime time.Duration
	// backoffExponent counts the consecutive parallel phases that ended in a loss, up to maxBackoffExponent.
	backoffExponent int
}

type phaseLength struct {
	duration        time.Duration
	invocationCount int
}

var (
	firstParallelPhase = phaseLength{2 * time.Millisecond, 16}
	// parallelPhase is long enough that baseline invocations stay out of the 99th percentile of latency.
	parallelPhase = phaseLength{250 * time.Millisecond, 400}
	baselinePhase = phaseLength{200 * time.Microsecond, 2}
)

const (
	// maxLostTime is how much a parallel phase may lose before it ends, since waking the workers takes time.
	maxLostTime = 300 * time.Microsecond
	// maxSavedTime bounds savedTime, so that old gains cannot hide new losses for long.
	maxSavedTime = 20 * time.Millisecond
	// After a loss, the single-threaded phase lasts backoffFactor times the lost time, with exponential backoff.
	backoffFactor      = 8
	maxBackoffExponent = 4
	maxBackoffDuration = 5 * time.Second
)

// recordInvocation updates the controller after an invocation of about cycles that took elapsed, of which the caller was
// blocked on workers for stalled.
func (c *Controller) recordInvocation(elapsed, stalled time.Duration, cycles float64) {
	if !(cycles > 0) {
		return
	}
	c.phase.duration += elapsed
	c.phase.invocationCount++
	if c.isSingleThreaded {
		cost := float64(elapsed) / cycles
		if cost < c.baselineCost || c.phase.invocationCount == 1 {
			c.baselineCost = cost
		}
		if c.phase.hasReached(c.phaseLimit) {
			c.startPhase(false, parallelPhase)
		}
		return
	}
	if c.baselineCost == 0 {
		if c.phase.hasReached(firstParallelPhase) || c.phase.invocationCount > 1 && stalled > elapsed/4 {
			c.startPhase(true, baselinePhase)
		}
		return
	}
	c.savedTime = min(c.savedTime+time.Duration(c.baselineCost*cycles)-elapsed, max(maxSavedTime, 4*elapsed))
	switch {
	case c.savedTime < -maxLostTime:
		lostTime := -c.savedTime
		backoff := min(lostTime*backoffFactor<<c.backoffExponent, max(maxBackoffDuration, lostTime*2*backoffFactor))
		c.savedTime = 0
		c.backoffExponent = min(c.backoffExponent+1, maxBackoffExponent)
		c.startPhase(true, phaseLength{backoff, baselinePhase.invocationCount})
	case c.phase.hasReached(c.phaseLimit):
		c.backoffExponent = 0
		c.startPhase(true, baselinePhase)
	}
}

func (c *Controller) startPhase(isSingleThreaded bool, limit phaseLength) {
	c.isSingleThreaded = isSingleThreaded
	c.phase = phaseLength{}
	c.phaseLimit = limit
}

func (l phaseLength) hasReached(limit phaseLength) bool {
	return l.duration >= limit.duration && l.invocationCount >= limit.invocationCount
}
