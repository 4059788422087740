package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/serve"
)

func TestConcurrentRequests(t *testing.T) {
	model, err := interp.Open("../../../testdata/digits/int8/model.tflite")
	if err != nil {
		t.Fatal(err)
	}
	classifier, err := serve.NewClassifier(model, serve.Options{PoolSize: 2})
	if err != nil {
		t.Fatal(err)
	}
	seven, err := os.ReadFile("../../../testdata/digits/seven.png")
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(newHandler(classifier))
	defer server.Close()
	checkResponse := func(body []byte, expectedStatus int, expectedPrefix string) {
		response, err := server.Client().Post(server.URL, "image/png", bytes.NewReader(body))
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = response.Body.Close() }()
		actual, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != expectedStatus || !strings.HasPrefix(string(actual), expectedPrefix) {
			t.Errorf("response is %d %q, error %v; expected %d %q", response.StatusCode, actual, err, expectedStatus, expectedPrefix)
		}
	}
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() { checkResponse(seven, http.StatusOK, `[{"index":7,"label":"seven","score":0.9`) })
		requests.Go(func() { checkResponse(seven[:len(seven)-20], http.StatusBadRequest, "invalid image: cannot decode") })
		requests.Go(func() { checkResponse(nil, http.StatusBadRequest, "invalid image: not a PNG") })
	}
	requests.Wait()
	classifier.Close()
	checkResponse(seven, http.StatusInternalServerError, "the interpreter is closed")
}
