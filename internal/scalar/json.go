package scalar

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// FromJSON reads Iceberg's JSON single-value form of a primitive. It also
// takes what clients send in its place: a number or boolean inside a string, a
// bare decimal, and a date, time or timestamp as a count in the type's own unit.
func FromJSON(typ iceberg.Type, raw []byte) (iceberg.Literal, error) {
	text := string(bytes.TrimSpace(raw))
	if text == "null" {
		return nil, nil
	}
	if strings.HasPrefix(text, `"`) {
		if json.Unmarshal(raw, &text) != nil {
			return nil, NewInvalidError(typ, text, ErrSyntax)
		}
		return Parse(typ, text)
	}
	literal, err := fromUnquotedJSON(typ, text)
	if err != nil {
		return nil, NewInvalidError(typ, text, err)
	}
	return literal, nil
}

func fromUnquotedJSON(typ iceberg.Type, text string) (iceberg.Literal, error) {
	count, err := ParseInt(text)
	switch typ.(type) {
	case iceberg.StringType, iceberg.UUIDType, iceberg.BinaryType, iceberg.FixedType:
		return nil, ErrSyntax
	case iceberg.DateType:
		if count != int64(int32(count)) {
			return nil, ErrRange
		}
		return iceberg.DateLiteral(count), err
	case iceberg.TimeType:
		if count < 0 || count >= microsPerDay {
			return nil, ErrRange
		}
		return iceberg.TimeLiteral(count), err
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.TimestampLiteral(count), err
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return iceberg.TimestampNsLiteral(count), err
	}
	return parse(typ, text)
}

// ParseType parses the name of a non-nested Iceberg type, such as "decimal(9,2)".
func ParseType(name string) (iceberg.Type, error) {
	// iceberg-go parses a type only as part of a field's JSON.
	document := map[string]any{"id": 1, "name": "value", "required": false, "type": name}
	encoded, _ := json.Marshal(document) // cannot fail for these value types
	var field iceberg.NestedField
	if err := json.Unmarshal(encoded, &field); err != nil {
		return nil, fault.New(fault.Invalid, "%s is not an Iceberg type", Quote(name))
	}
	return field.Type, nil
}

// FromDefault reads a primitive field's InitialDefault or WriteDefault, which
// holds a literal or any decoded JSON value. Nil is null.
func FromDefault(typ iceberg.Type, value any) (iceberg.Literal, error) {
	if literal, ok := value.(iceberg.Literal); ok {
		return literal, nil
	}
	raw, err := json.Marshal(value)
	if err != nil {
		return nil, NewInvalidError(typ, "default", err)
	}
	return FromJSON(typ, raw)
}

// ToJSON returns Iceberg's JSON single-value form. NaN and the infinities,
// which JSON numbers cannot express, are strings.
func ToJSON(typ iceberg.Type, literal iceberg.Literal) json.RawMessage {
	return AppendJSON(nil, typ, literal)
}

// AppendJSON appends what ToJSON returns.
func AppendJSON(dst []byte, typ iceberg.Type, literal iceberg.Literal) []byte {
	unquoted := false
	switch value := literal.(type) {
	case nil, iceberg.BoolLiteral, iceberg.Int64Literal:
		unquoted = true
	case iceberg.Int32Literal:
		unquoted = typ != iceberg.PrimitiveTypes.Date
	case iceberg.Float32Literal:
		unquoted = isFinite(float64(value))
	case iceberg.Float64Literal:
		unquoted = isFinite(float64(value))
	case iceberg.StringLiteral:
		writer := jx.Writer{Buf: dst}
		writer.Str(strings.ToValidUTF8(string(value), "\uFFFD"))
		return writer.Buf
	}
	if unquoted {
		return AppendText(dst, typ, literal)
	}
	return append(AppendText(append(dst, '"'), typ, literal), '"')
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }
