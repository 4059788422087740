//go:build !stress

// Package stress makes every thread execute a part of every job, however small. Workers rarely claim a chunk of a short job,
// so the race detector would otherwise see most kernels on one thread only.
package stress

// Enabled is set by the build tag "stress".
const Enabled = false
