// Package junit writes results as JUnit XML, which CI systems display.
package junit

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tflrun/tflrun/internal/text"
)

// Status is the result of a test case.
type Status int

// The values of Status.
const (
	Passed Status = iota
	Failed
	Errored
	Skipped
)

// Case is one test case. Its strings may be untrusted text.
type Case struct {
	ClassName, Name string
	Elapsed         time.Duration
	Status          Status
	// Details holds lines of text. The first is the message of a case that did not pass.
	Details []string
}

type xmlDocument struct {
	XMLName xml.Name `xml:"testsuites"`
	Suite   xmlSuite `xml:"testsuite"`
}

type xmlSuite struct {
	Name         string    `xml:"name,attr"`
	TestCount    int       `xml:"tests,attr"`
	FailureCount int       `xml:"failures,attr"`
	ErrorCount   int       `xml:"errors,attr"`
	SkippedCount int       `xml:"skipped,attr"`
	Cases        []xmlCase `xml:"testcase"`
}

type xmlCase struct {
	ClassName string      `xml:"classname,attr"`
	Name      string      `xml:"name,attr"`
	Seconds   string      `xml:"time,attr"`
	Failure   *xmlMessage `xml:"failure"`
	Error     *xmlMessage `xml:"error"`
	Skipped   *xmlMessage `xml:"skipped"`
	Output    string      `xml:"system-out,omitempty"`
}

type xmlMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// Write writes a document with one test suite.
func Write(w io.Writer, suiteName string, cases []Case) error {
	suite := xmlSuite{Name: suiteName, TestCount: len(cases)}
	for _, c := range cases {
		message := &xmlMessage{Text: strings.Join(c.Details, "\n")}
		message.Message, _, _ = strings.Cut(message.Text, "\n")
		element := xmlCase{
			ClassName: text.EscapeNonPrintable(c.ClassName),
			Name:      text.EscapeNonPrintable(c.Name),
			Seconds:   fmt.Sprintf("%.3f", c.Elapsed.Seconds()),
		}
		switch c.Status {
		case Passed:
			element.Output = message.Text
		case Failed:
			element.Failure = message
			suite.FailureCount++
		case Errored:
			element.Error = message
			suite.ErrorCount++
		case Skipped:
			element.Skipped = message
			suite.SkippedCount++
		}
		suite.Cases = append(suite.Cases, element)
	}
	content, err := xml.MarshalIndent(xmlDocument{Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, content)
	return err
}
