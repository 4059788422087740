package linalg

import (
	"math"
	"math/rand/v2"
	"testing"
)

func newRandomMatrix(random *rand.Rand, rowCount, columnCount int) Matrix {
	m := NewMatrix(rowCount, columnCount)
	for i := range m.Values {
		m.Values[i] = 2*random.Float32() - 1
	}
	return m
}

// The sizes exceed one block of rows and one panel of the factorization, and are not multiples of either.
func TestLeastSquaresRecoversExactSolution(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range [][3]int{{3, 1, 1}, {50, 9, 2}, {600, 201, 70}} {
		a, expected := newRandomMatrix(random, size[0], size[1]), newRandomMatrix(random, size[1], size[2])
		factor, ok := FactorCholesky(ComputeGram(a, 2), 2)
		if !ok {
			t.Fatalf("size %v: the Gram matrix is not positive definite", size)
		}
		actual := MultiplyTransposed(a, Multiply(a, expected, 2), 2)
		SolveCholesky(factor, actual, 2)
		for i, x := range expected.Values {
			if !(math.Abs(float64(actual.Values[i]-x)) < 1e-4) {
				t.Fatalf("size %v: element %d is %g, expected %g", size, i, actual.Values[i], x)
			}
		}
	}
}

func TestCholeskyRejectsIndefiniteMatrix(t *testing.T) {
	if _, ok := FactorCholesky(Matrix{RowCount: 2, ColumnCount: 2, Values: []float32{1, 2, 2, 1}}, 1); ok {
		t.Error("the factorization succeeded")
	}
}
