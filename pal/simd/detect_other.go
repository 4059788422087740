//go:build !(amd64 || arm64) || purego

package simd

func hasFeature(Feature) bool { return false }
