package manifest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/uuidorder"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// partitionWriter encodes the tuples of one manifest and gathers their summaries.
type partitionWriter struct {
	fields   []partitionFieldWriter
	avroType string
	specJSON string
}

type partitionFieldWriter struct {
	typ             iceberg.Type
	hasNull, hasNaN bool
	lower, upper    iceberg.Literal
	signedUUIDs     uuidorder.SignedRange
}

func newPartitionWriter(table *tablemeta.Metadata, spec *iceberg.PartitionSpec) (*partitionWriter, error) {
	if spec.NumFields() > maxPartitionFields { // the manifest could not be read back
		return nil, fault.New(fault.Unsupported, "partition spec %d has %d fields, and the limit is %d",
			spec.ID(), spec.NumFields(), maxPartitionFields)
	}
	w := &partitionWriter{}
	var avroFields, names []string
	specFields := []iceberg.PartitionField{}
	for _, field := range spec.Fields() {
		typ := getStoredPartitionType(table, field)
		avroType, ok := avroTypeJSON(typ, field.FieldID)
		if !ok {
			return nil, fault.New(fault.Unsupported,
				"cannot write partition field %q of spec %d: its transform or source column is unknown",
				field.Name, spec.ID())
		}
		name := sanitizeAvroName(field.Name)
		for slices.Contains(names, name) {
			name += "_"
		}
		names, specFields = append(names, name), append(specFields, field)
		avroFields = append(avroFields, optionalJSON(field.FieldID, name, avroType))
		w.fields = append(w.fields, partitionFieldWriter{typ: typ})
	}
	specJSON, err := json.Marshal(specFields)
	w.avroType, w.specJSON = recordJSON("r102", avroFields...), string(specJSON)
	return w, err
}

// getStoredPartitionType returns the type of a field's values, or nil if it is unknown.
func getStoredPartitionType(table *tablemeta.Metadata, field iceberg.PartitionField) iceberg.Type {
	source, found := table.FieldByID(field.SourceID())
	switch field.Transform.(type) {
	case iceberg.DayTransform:
		return iceberg.PrimitiveTypes.Date
	case iceberg.BucketTransform, iceberg.YearTransform, iceberg.MonthTransform, iceberg.HourTransform:
		return iceberg.PrimitiveTypes.Int32
	case iceberg.VoidTransform:
		if !found {
			return iceberg.PrimitiveTypes.Int32
		}
		return source.Type
	case iceberg.IdentityTransform, iceberg.TruncateTransform:
		return source.Type
	}
	return nil
}

// findSchemaForSpec returns the schema for a manifest's header, against which readers bind its spec.
func findSchemaForSpec(table *tablemeta.Metadata, spec *iceberg.PartitionSpec) *iceberg.Schema {
	hasSourceColumns := func(schema *iceberg.Schema) bool {
		for _, field := range spec.Fields() {
			if _, found := schema.FindFieldByID(field.SourceID()); !found {
				return false
			}
		}
		return true
	}
	for _, schema := range slices.Backward(append(table.Schemas(), table.CurrentSchema())) {
		if hasSourceColumns(schema) {
			return schema
		}
	}
	return table.CurrentSchema()
}

// sanitizeAvroName escapes what an Avro name cannot hold, as Iceberg's Java library does.
func sanitizeAvroName(name string) string {
	var sanitized strings.Builder
	for i, r := range name {
		switch isDigit := '0' <= r && r <= '9'; {
		case isDigit && i == 0:
			sanitized.WriteString("_" + string(r))
		case isDigit || r == '_' || ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z'):
			sanitized.WriteRune(r)
		default:
			fmt.Fprintf(&sanitized, "_x%X", r)
		}
	}
	return sanitized.String()
}

func avroTypeJSON(typ iceberg.Type, fieldID int) (string, bool) {
	fixed := func(size int, logical string) string {
		return fmt.Sprintf(`{"type":"fixed","name":"fixed_%d","size":%d%s}`, fieldID, size, logical)
	}
	switch t := typ.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Int64Type,
		iceberg.Float32Type, iceberg.Float64Type, iceberg.StringType:
		return `"` + typ.String() + `"`, true
	case iceberg.BinaryType:
		return `"bytes"`, true
	case iceberg.DateType:
		return `{"type":"int","logicalType":"date"}`, true
	case iceberg.TimeType:
		return `{"type":"long","logicalType":"time-micros"}`, true
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return fmt.Sprintf(
			`{"type":"long","logicalType":"timestamp-micros","adjust-to-utc":%t}`, scalar.IsZoned(typ),
		), true
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return fmt.Sprintf(
			`{"type":"long","logicalType":"timestamp-nanos","adjust-to-utc":%t}`, scalar.IsZoned(typ),
		), true
	case iceberg.UUIDType:
		return fixed(16, `,"logicalType":"uuid"`), true
	case iceberg.FixedType:
		return fixed(t.Len(), ""), true
	case iceberg.DecimalType:
		return fixed(
			getDecimalWidth(t),
			fmt.Sprintf(`,"logicalType":"decimal","precision":%d,"scale":%d`, t.Precision(), t.Scale()),
		), true
	}
	return "", false
}

// getDecimalWidth is the fewest bytes that hold the type's digits and a sign.
func getDecimalWidth(t iceberg.DecimalType) int {
	return int(math.Ceil((float64(t.Precision())*math.Log2(10) + 1) / 8))
}

func (w *partitionWriter) encode(encoder *avroEncoder, f *File) error {
	if len(f.Partition) != len(w.fields) {
		return fault.New(fault.Corrupt, "%s has %d partition values, but its spec has %d fields",
			f.Path, len(f.Partition), len(w.fields))
	}
	for i, stored := range f.Partition {
		field := &w.fields[i]
		if !encoder.writeUnionBranch(stored != nil) {
			field.hasNull = true
			continue
		}
		// Decoding to a literal widens a value that was written before a type promotion.
		value, err := scalar.FromBytes(field.typ, stored)
		if err == nil {
			err = field.encode(encoder, scalar.ToBytes(value))
		}
		if err != nil {
			return fault.New(fault.Corrupt, "partition value of %s: %w", f.Path, err)
		}
		field.updateSummary(value)
	}
	return nil
}

func (w *partitionFieldWriter) encode(encoder *avroEncoder, value []byte) error {
	switch t := w.typ.(type) {
	case iceberg.Int32Type, iceberg.DateType:
		encoder.writeLong(int64(int32(binary.LittleEndian.Uint32(value))))
	case iceberg.StringType, iceberg.BinaryType:
		encoder.writeBytes(value)
	case iceberg.BooleanType, iceberg.Float32Type, iceberg.Float64Type, iceberg.UUIDType:
		encoder.writeFixed(value)
	case iceberg.FixedType:
		if len(value) != t.Len() {
			return fmt.Errorf("a value of %d bytes does not match type %s", len(value), t)
		}
		encoder.writeFixed(value)
	case iceberg.DecimalType:
		padding := getDecimalWidth(t) - len(value)
		if padding < 0 {
			return fmt.Errorf("a value of %d bytes overflows type %s", len(value), t)
		}
		encoder.writeFixed(slices.Repeat([]byte{byte(int8(value[0]) >> 7)}, padding))
		encoder.writeFixed(value)
	default:
		encoder.writeLong(int64(binary.LittleEndian.Uint64(value)))
	}
	return nil
}

func (w *partitionFieldWriter) updateSummary(value iceberg.Literal) {
	if isUUID(w.typ) {
		w.signedUUIDs.Add(scalar.ToBytes(value))
	}
	floatValue, isFloat := value.(iceberg.Float32Literal)
	doubleValue, isDouble := value.(iceberg.Float64Literal)
	switch {
	case isFloat && math.IsNaN(float64(floatValue)), isDouble && math.IsNaN(float64(doubleValue)):
		w.hasNaN = true
	case w.lower == nil:
		w.lower, w.upper = value, value
	case scalar.Compare(value, w.lower) < 0:
		w.lower = value
	case scalar.Compare(value, w.upper) > 0:
		w.upper = value
	}
}

// buildSummaries returns nil if a field's UUID bounds differ between signed and unsigned order.
// Omitting only that field's bounds would mean that all of its values are null.
func (w *partitionWriter) buildSummaries() []PartitionSummary {
	summaries := make([]PartitionSummary, len(w.fields))
	for i, field := range w.fields {
		summaries[i] = PartitionSummary{
			ContainsNull: field.hasNull, ContainsNaN: &field.hasNaN,
			Lower: scalar.ToBytes(field.lower), Upper: scalar.ToBytes(field.upper),
		}
		if field.signedUUIDs.Contradicts(summaries[i].Lower, summaries[i].Upper) {
			return nil
		}
	}
	return summaries
}

// StoredPartitionTypes returns the type of each of a spec's values, or nil if
// the spec, a transform or a source column is unknown.
func StoredPartitionTypes(table *tablemeta.Metadata, specID int) []iceberg.Type {
	spec := table.SpecByID(specID)
	if spec == nil {
		return nil
	}
	types := []iceberg.Type{}
	for _, field := range spec.Fields() {
		typ := getStoredPartitionType(table, field)
		if _, ok := avroTypeJSON(typ, field.FieldID); !ok {
			return nil
		}
		types = append(types, typ)
	}
	return types
}

// CanWrite reports whether Write can encode the partition values of a spec.
func CanWrite(table *tablemeta.Metadata, specID int) bool {
	return StoredPartitionTypes(table, specID) != nil
}
