package manifest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
)

// avroEncoder appends values in Avro's binary encoding. The library's reflection-based encoder is slower on large
// manifests; see BenchmarkWrite.
type avroEncoder struct{ data []byte }

func (e *avroEncoder) writeLong(n int64)   { e.data = binary.AppendVarint(e.data, n) }
func (e *avroEncoder) writeFixed(b []byte) { e.data = append(e.data, b...) }
func (e *avroEncoder) writeBytes(b []byte) {
	e.writeLong(int64(len(b)))
	e.writeFixed(b)
}

func (e *avroEncoder) writeString(s string) {
	e.writeLong(int64(len(s)))
	e.data = append(e.data, s...)
}

func (e *avroEncoder) writeBoolean(set bool) {
	if set {
		e.data = append(e.data, 1)
	} else {
		e.data = append(e.data, 0)
	}
}

// writeUnionBranch writes the branch of a ["null", T] union, and returns its argument.
func (e *avroEncoder) writeUnionBranch(isSet bool) bool {
	if isSet {
		e.writeLong(1)
	} else {
		e.writeLong(0)
	}
	return isSet
}

func (e *avroEncoder) writeLongIf(isSet bool, n int64) {
	if e.writeUnionBranch(isSet) {
		e.writeLong(n)
	}
}

func (e *avroEncoder) writeOptionalBytes(b []byte) {
	if e.writeUnionBranch(b != nil) {
		e.writeBytes(b)
	}
}

func writeOptionalLong[T int | int64](e *avroEncoder, n *T) {
	if e.writeUnionBranch(n != nil) {
		e.writeLong(int64(*n))
	}
}

// writeOptionalArray writes an optional array, which is null when it has no items.
func writeOptionalArray[T int | int64](e *avroEncoder, items []T) {
	if e.writeUnionBranch(len(items) > 0) {
		e.writeLong(int64(len(items)))
		for _, item := range items {
			e.writeLong(int64(item))
		}
		e.writeLong(0)
	}
}

const writeBlockBytes = 256 << 10

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // fails only on a bad level
	return w
}}

// pooledDeflate is the deflate codec with pooled compressors. The library's
// allocates one for each file, which adds 40% to the CPU time of a small commit.
type pooledDeflate struct{ ocf.Codec }

func (pooledDeflate) Compress(block []byte) ([]byte, error) {
	deflater := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	var compressed bytes.Buffer
	deflater.Reset(&compressed)
	if _, err := deflater.Write(block); err != nil {
		return nil, err
	}
	err := deflater.Close()
	return compressed.Bytes(), err
}

// placeholderSchema is never used to encode: records are passed already encoded, and the header gets the schema's text.
var placeholderSchema = avro.MustParse(`"bytes"`)

// writeContainer returns an Avro object container file of recordCount records.
func writeContainer(
	schemaJSON string, header map[string]string, recordCount int, encodeRecord func(e *avroEncoder, i int) error,
) ([]byte, error) {
	metadata := make(map[string][]byte, len(header))
	for key, value := range header {
		metadata[key] = []byte(value)
	}
	var file bytes.Buffer
	writer, err := ocf.NewWriter(&file, placeholderSchema, ocf.WithSchema(schemaJSON), ocf.WithMetadata(metadata),
		ocf.WithCodec(pooledDeflate{ocf.DeflateCodec(flate.BestSpeed)}), ocf.WithBlockBytes(writeBlockBytes))
	if err != nil {
		return nil, err
	}
	var record avroEncoder
	for i := range recordCount {
		record.data = record.data[:0]
		if err := encodeRecord(&record, i); err != nil {
			return nil, err
		}
		if _, err := writer.Write(record.data); err != nil {
			return nil, err
		}
	}
	err = writer.Close()
	return file.Bytes(), err
}

// The functions below build the JSON of Avro schemas, with Iceberg's field ids.

func requiredJSON(id int, name, typ string) string {
	return fmt.Sprintf(`{"name":"%s","type":%s,"field-id":%d}`, name, typ, id)
}

func optionalJSON(id int, name, typ string) string {
	return fmt.Sprintf(`{"name":"%s","type":["null",%s],"default":null,"field-id":%d}`, name, typ, id)
}

// recordJSON leaves out the fields that are "".
func recordJSON(name string, fields ...string) string {
	fields = slices.DeleteFunc(fields, func(field string) bool { return field == "" })
	return `{"type":"record","name":"` + name + `","fields":[` + strings.Join(fields, ",") + `]}`
}

func includeIf(isIncluded bool, field string) string {
	if !isIncluded {
		return ""
	}
	return field
}

func listJSON(elementID int, typ string) string {
	return fmt.Sprintf(`{"type":"array","items":%s,"element-id":%d}`, typ, elementID)
}

func columnMapJSON(keyID int, valueType string) string {
	pair := recordJSON(
		fmt.Sprintf("k%d_v%d", keyID, keyID+1), requiredJSON(keyID, "key", `"int"`),
		requiredJSON(keyID+1, "value", valueType),
	)
	return `{"type":"array","items":` + pair + `,"logicalType":"map"}`
}
