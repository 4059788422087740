// Command httpclassifier is an example server: it answers a POST of an image with the top five classes as JSON.
//
//	go run ./interp/serve/httpclassifier testdata/digits/int8/model.tflite localhost:8080
//	curl --data-binary @testdata/digits/seven.png localhost:8080
package main

import (
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/serve"
)

func newHandler(classifier *serve.Classifier) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		classes, err := classifier.Classify(r.Context(), http.MaxBytesReader(w, r.Body, 32<<20), 5)
		switch {
		case errors.Is(err, inputs.ErrInvalidImage):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(classes)
		}
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: httpclassifier MODEL ADDRESS")
	}
	model, err := interp.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	classifier, err := serve.NewClassifier(model, serve.Options{})
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Addr: os.Args[2], Handler: newHandler(classifier), ReadTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
