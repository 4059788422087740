package bundle

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/internal/flat"
)

const (
	litertlmMagic        = "LITERTLM"
	litertlmMajorVersion = 1
	maxHeaderBytes       = 16 << 20
)

// litertlmPreamble starts a .litertlm file. The FlatBuffers table wireHeader follows it, up to the offset HeaderEnd.
type litertlmPreamble struct {
	Magic               [8]byte
	Major, Minor, Patch uint32
	_                   uint32
	HeaderEnd           uint64
}

type wireHeader struct {
	Sections *wireSectionList `slot:"1"`
}

type wireSectionList struct {
	Sections []wireSection `slot:"0"`
}

type wireSection struct {
	Items []wireItem `slot:"0"`
	// Begin and End are offsets in the file.
	Begin uint64 `slot:"1"`
	End   uint64 `slot:"2"`
	Type  uint8  `slot:"3"`
}

type wireItem struct {
	Key   string     `slot:"0"`
	Value flat.Union `slot:"1"`
}

type wireString struct {
	Value string `slot:"0"`
}

const (
	sectionModel, sectionWeights = 3, 7
	stringMember                 = 9
)

var sectionNames = map[uint8]string{
	1: "binary_data", sectionModel: "model", 4: "sentencepiece_tokenizer", 5: "llm_metadata", 6: "huggingface_tokenizer", sectionWeights: "weights",
}

// addSections adds the sections of a .litertlm file. A model is named by its model_type item.
func (b *Bundle) addSections(file *io.SectionReader) error {
	data, err := readHeader(file)
	if err != nil {
		return err
	}
	decoder := flat.NewDecoder(data)
	var header wireHeader
	if _, err := decoder.DecodeRoot(&header); err != nil {
		return newHeaderError(err)
	}
	for index, section := range cmp.Or(header.Sections, &wireSectionList{}).Sections {
		if section.Begin > section.End || section.End > uint64(file.Size()) {
			return schema.Invalidf("the .litertlm file is truncated or damaged: section %d spans the bytes %d to %d of %d", index, section.Begin, section.End, file.Size())
		}
		modelType, err := section.findString(decoder, "model_type")
		if err != nil {
			return newHeaderError(err)
		}
		size := int64(section.End - section.Begin)
		e := Entry{
			Name: cmp.Or(sectionNames[section.Type], fmt.Sprint("section_type_", section.Type)), Bytes: size, IsModel: section.Type == sectionModel,
			stored: io.NewSectionReader(file, int64(section.Begin), size),
		}
		switch section.Type {
		case sectionModel:
			e.Name = cmp.Or(modelType, e.Name)
		case sectionWeights:
			e.Name += ":" + modelType
			b.weights[normalizeName(modelType)] = e
		}
		if err := b.addEntry(e); err != nil {
			return err
		}
	}
	return nil
}

func newHeaderError(err error) error {
	return schema.Invalidf("the header of the .litertlm file is truncated or damaged: %v", err)
}

func readHeader(file *io.SectionReader) ([]byte, error) {
	var preamble litertlmPreamble
	reader := io.NewSectionReader(file, 0, file.Size())
	if err := binary.Read(reader, binary.LittleEndian, &preamble); err != nil {
		return nil, newHeaderError(err)
	}
	if preamble.Major != litertlmMajorVersion {
		return nil, schema.Unsupportedf("the .litertlm file has version %d.%d, and only version %d is supported", preamble.Major, preamble.Minor, litertlmMajorVersion)
	}
	headerBytes := preamble.HeaderEnd - uint64(binary.Size(preamble))
	if headerBytes > maxHeaderBytes {
		return nil, newHeaderError(fmt.Errorf("its end offset is %d", preamble.HeaderEnd))
	}
	data := make([]byte, headerBytes)
	if _, err := io.ReadFull(reader, data); err != nil {
		return nil, newHeaderError(err)
	}
	return data, nil
}

// findString returns the string item with that key, or "" if the section has none.
func (s *wireSection) findString(decoder *flat.Decoder, key string) (string, error) {
	for _, item := range s.Items {
		if item.Key == key && item.Value.Member == stringMember {
			var text wireString
			_, err := decoder.DecodeUnion(item.Value, &text)
			return text.Value, err
		}
	}
	return "", nil
}
