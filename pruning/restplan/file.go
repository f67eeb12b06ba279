package restplan

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

// fileWriter encodes data and delete files as the REST protocol's JSON.
type fileWriter struct {
	table  *metadata.Table
	token  *planToken
	client Client
	types  map[int][]iceberg.Type // by spec; a nil type is sent as null
}

var contentNames = [...]string{"data", "position-deletes", "equality-deletes"}

// appendFile writes a file, with its statistics for the given ascending field ids.
func (w *fileWriter) appendFile(dst []byte, f *manifest.File, stats []int) ([]byte, error) {
	dst = append(append(append(dst, `{"content":"`...), contentNames[f.Content]...), `","file-path":`...)
	dst = appendString(dst, f.Path)
	if f.Format == manifest.Parquet {
		dst = append(dst, `,"file-format":"parquet"`...)
	} else {
		dst = appendString(append(dst, `,"file-format":`...), strings.ToLower(f.Format))
	}
	dst = appendNumber(dst, `,"spec-id":`, int64(f.SpecID))
	dst, err := w.appendPartition(dst, f)
	if err != nil {
		return nil, err
	}
	dst = appendNumber(dst, `,"file-size-in-bytes":`, f.FileSizeBytes)
	dst = appendNumber(dst, `,"record-count":`, f.RecordCount)
	dst = appendNumbers(dst, `,"split-offsets":[`, f.SplitOffsets)
	dst = appendNumbers(dst, `,"equality-ids":[`, f.EqualityIDs)
	if f.SortOrderID != nil {
		dst = appendNumber(dst, `,"sort-order-id":`, int64(*f.SortOrderID))
	}
	if f.FirstRowID != nil && f.Content == manifest.Data {
		dst = appendNumber(dst, `,"first-row-id":`, *f.FirstRowID)
	}
	if f.KeyMetadata != nil {
		dst = appendHex(append(dst, `,"key-metadata":`...), f.KeyMetadata)
	}
	if f.ReferencedDataFile != "" {
		dst = appendString(append(dst, `,"referenced-data-file":`...), f.ReferencedDataFile)
	}
	if f.IsDeletionVector() {
		dst = appendNumber(dst, `,"content-offset":`, f.ContentOffset)
		dst = appendNumber(dst, `,"content-size-in-bytes":`, f.ContentSizeBytes)
	}
	if len(stats) > 0 {
		dst = appendStats(dst, f.Columns, stats)
	}
	return append(dst, '}'), nil
}

func (w *fileWriter) appendPartition(dst []byte, f *manifest.File) ([]byte, error) {
	isNull := func(value []byte) bool { return value == nil }
	if w.client.Python && slices.ContainsFunc(f.Partition, isNull) {
		return dst, nil // PyIceberg rejects a null value, but accepts a missing array
	}
	dst = append(dst, `,"partition":[`...)
	for i, stored := range f.Partition {
		if i > 0 {
			dst = append(dst, ',')
		}
		types := w.getPartitionTypes(f.SpecID)
		if i >= len(types) {
			return nil, fault.New(fault.Unsupported, "cannot describe the partition of %s: "+
				"spec %d has an unknown transform or source column; plan this table on the client", f.Path, f.SpecID)
		}
		if types[i] == nil {
			dst = append(dst, "null"...)
			continue
		}
		value, err := scalar.FromBytes(types[i], stored)
		if err != nil {
			return nil, fault.New(fault.Corrupt, "partition value of %s: %w", f.Path, err)
		}
		dst = w.appendValue(dst, types[i], value)
	}
	return append(dst, ']'), nil
}

// appendValue writes an infinity as Java can read it: a number too large for a double.
func (w *fileWriter) appendValue(dst []byte, t iceberg.Type, value iceberg.Literal) []byte {
	start := len(dst)
	dst = scalar.AppendJSON(dst, t, value)
	switch value.(type) {
	case iceberg.Float32Literal, iceberg.Float64Literal:
		if sign, infinite := bytes.CutSuffix(dst[start:], []byte(`Infinity"`)); infinite && w.client.Java {
			return append(append(dst[:start], sign[1:]...), "1.0e999"...)
		}
	}
	return dst
}

func (w *fileWriter) getPartitionTypes(specID int) []iceberg.Type {
	if types, known := w.types[specID]; known {
		return types
	}
	types := manifest.StoredPartitionTypes(w.table.Metadata, specID)
	for i := range types {
		if w.client.Java && w.isDroppedAndUnselected(w.table.SpecByID(specID).Field(i).SourceID()) {
			types[i] = nil // Java accepts only null for a field whose source column was dropped
		}
	}
	if w.types == nil {
		w.types = map[int][]iceberg.Type{}
	}
	w.types[specID] = types
	return types
}

// isDroppedAndUnselected reports whether a column was dropped, and the scan does not select it.
func (w *fileWriter) isDroppedAndUnselected(fieldID int) bool {
	if _, current := w.table.SchemaByID(w.token.SchemaID).FindColumnName(fieldID); current {
		return false
	}
	return !slices.ContainsFunc(w.table.Schemas(), func(schema *iceberg.Schema) bool {
		name, found := schema.FindColumnName(fieldID)
		return found && slices.Contains(w.token.Request.Select, name)
	})
}

var statsMaps = []struct {
	name  string
	count func(*manifest.ColumnStats) int64
	bound func(*manifest.ColumnStats) []byte
}{
	{name: "column-sizes", count: func(c *manifest.ColumnStats) int64 { return c.SizeBytes }},
	{name: "value-counts", count: func(c *manifest.ColumnStats) int64 { return c.ValueCount }},
	{name: "null-value-counts", count: func(c *manifest.ColumnStats) int64 { return c.NullCount }},
	{name: "nan-value-counts", count: func(c *manifest.ColumnStats) int64 { return c.NaNCount }},
	{name: "lower-bounds", bound: func(c *manifest.ColumnStats) []byte { return c.Lower }},
	{name: "upper-bounds", bound: func(c *manifest.ColumnStats) []byte { return c.Upper }},
}

// appendStats writes bounds as the hex of their stored bytes, which is what Java parses.
func appendStats(dst []byte, columns []manifest.ColumnStats, fieldIDs []int) []byte {
	var keys, values []byte
	for _, m := range statsMaps {
		keys, values = keys[:0], values[:0]
		for i := range columns {
			c := &columns[i]
			if _, found := slices.BinarySearch(fieldIDs, c.FieldID); !found {
				continue
			}
			switch {
			case m.count != nil && m.count(c) >= 0:
				values = strconv.AppendInt(appendSeparator(values), m.count(c), 10)
			case m.bound != nil && m.bound(c) != nil:
				values = appendHex(appendSeparator(values), m.bound(c))
			default:
				continue
			}
			keys = strconv.AppendInt(appendSeparator(keys), int64(c.FieldID), 10)
		}
		if len(keys) > 0 {
			dst = append(append(append(dst, `,"`...), m.name...), `":{"keys":[`...)
			dst = append(append(append(append(dst, keys...), `],"values":[`...), values...), "]}"...)
		}
	}
	return dst
}

func appendString(dst []byte, text string) []byte {
	return scalar.AppendJSON(dst, iceberg.PrimitiveTypes.String, iceberg.StringLiteral(text))
}

func appendHex(dst, data []byte) []byte {
	dst = append(dst, '"')
	start := len(dst)
	dst = hex.AppendEncode(dst, data)
	copy(dst[start:], bytes.ToUpper(dst[start:]))
	return append(dst, '"')
}

func appendNumber(dst []byte, key string, value int64) []byte {
	return strconv.AppendInt(append(dst, key...), value, 10)
}

func appendNumbers[T int | int64](dst []byte, opening string, values []T) []byte {
	if len(values) == 0 {
		return dst
	}
	dst = append(dst, opening...)
	for _, value := range values {
		dst = append(strconv.AppendInt(dst, int64(value), 10), ',')
	}
	dst[len(dst)-1] = ']'
	return dst
}
