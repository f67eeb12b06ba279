package scalar

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Parse reads text as a value of a primitive type: ISO dates and times, hex
// for binary and fixed. A timestamp with an offset is converted to UTC, and
// one without is taken as written, whether or not the type is zoned.
func Parse(typ iceberg.Type, text string) (iceberg.Literal, error) {
	literal, err := parse(typ, text)
	if err != nil {
		return nil, NewInvalidError(typ, text, err)
	}
	return literal, nil
}

// NewInvalidError returns the error for text that is not a value of typ.
func NewInvalidError(typ iceberg.Type, text string, cause error) error {
	if cause == ErrSyntax {
		return fault.New(fault.Invalid, "%s is not a valid %s", Quote(text), typ)
	}
	return fault.New(fault.Invalid, "%s is not a valid %s: %w", Quote(text), typ, cause)
}

// Quote quotes user input for an error message, truncated to 80 characters.
func Quote(text string) string {
	const maxRunes = 80
	if utf8.RuneCountInString(text) > maxRunes {
		return fmt.Sprintf("%.*q…", maxRunes, text)
	}
	return strconv.Quote(text)
}

func parse(typ iceberg.Type, text string) (iceberg.Literal, error) {
	switch typ := typ.(type) {
	case iceberg.BooleanType:
		if value := strings.EqualFold(text, "true"); value || strings.EqualFold(text, "false") {
			return iceberg.BoolLiteral(value), nil
		}
		return nil, ErrSyntax
	case iceberg.Int32Type:
		n, err := ParseInt(text)
		if n != int64(int32(n)) {
			return nil, ErrRange
		}
		return iceberg.Int32Literal(n), err
	case iceberg.Int64Type:
		n, err := ParseInt(text)
		return iceberg.Int64Literal(n), err
	case iceberg.Float32Type:
		value, err := ParseFloat(text, 32)
		return iceberg.Float32Literal(value), err
	case iceberg.Float64Type:
		value, err := ParseFloat(text, 64)
		return iceberg.Float64Literal(value), err
	case iceberg.DecimalType:
		unscaled, err := ParseDecimal(text, typ.Precision(), typ.Scale())
		return iceberg.DecimalLiteral{Val: unscaled, Scale: typ.Scale()}, err
	case iceberg.DateType:
		days, err := ParseDate(text)
		return iceberg.DateLiteral(days), err
	case iceberg.TimeType:
		micros, err := ParseTime(text)
		return iceberg.TimeLiteral(micros), err
	case iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		timestamp, err := ParseTimestamp(text)
		if err != nil {
			return nil, err
		}
		return timestampToLiteral(timestamp, typ)
	case iceberg.StringType:
		return iceberg.StringLiteral(text), nil
	case iceberg.UUIDType:
		id, err := ParseUUID(text)
		return iceberg.UUIDLiteral(id), err
	case iceberg.BinaryType:
		value, err := hex.DecodeString(text)
		if err != nil {
			return nil, ErrHex
		}
		return iceberg.BinaryLiteral(value), nil
	case iceberg.FixedType:
		value, err := hex.DecodeString(text)
		if err != nil {
			return nil, ErrHex
		}
		if len(value) != typ.Len() {
			return nil, ErrLength
		}
		return iceberg.FixedLiteral(value), nil
	}
	return nil, errNoText
}

// Format returns a value as the text that Parse reads, and null as "null".
func Format(typ iceberg.Type, literal iceberg.Literal) string {
	return string(AppendText(nil, typ, literal))
}

// AppendText appends what Format returns.
func AppendText(dst []byte, typ iceberg.Type, literal iceberg.Literal) []byte {
	switch value := literal.(type) {
	case nil:
		return append(dst, "null"...)
	case iceberg.Int32Literal:
		if typ == iceberg.PrimitiveTypes.Date { // the day transform gives a plain int
			return AppendDate(dst, int32(value))
		}
	case iceberg.Float32Literal:
		return AppendFloat(dst, float64(value), 32)
	case iceberg.Float64Literal:
		return AppendFloat(dst, float64(value), 64)
	case iceberg.DecimalLiteral:
		return AppendDecimal(dst, value.Val, value.Scale)
	case iceberg.DateLiteral:
		return AppendDate(dst, int32(value))
	case iceberg.TimeLiteral:
		return AppendTime(dst, int64(value))
	case iceberg.TimestampLiteral:
		return AppendTimestamp(dst, int64(value), IsZoned(typ))
	case iceberg.TimestampNsLiteral:
		return AppendTimestampNs(dst, int64(value), IsZoned(typ))
	case iceberg.UUIDLiteral:
		return AppendUUID(dst, value[:])
	case iceberg.BinaryLiteral:
		return hex.AppendEncode(dst, value)
	case iceberg.FixedLiteral:
		return hex.AppendEncode(dst, value)
	}
	return append(dst, literal.String()...)
}

// IsZoned reports whether the type is timestamptz or timestamptz_ns.
func IsZoned(typ iceberg.Type) bool {
	return typ == iceberg.PrimitiveTypes.TimestampTz || typ == iceberg.PrimitiveTypes.TimestampTzNs
}

// TimestampType returns one of the four types of timestamp.
func TimestampType(zoned, nanos bool) iceberg.Type {
	switch {
	case zoned && nanos:
		return iceberg.PrimitiveTypes.TimestampTzNs
	case zoned:
		return iceberg.PrimitiveTypes.TimestampTz
	case nanos:
		return iceberg.PrimitiveTypes.TimestampNs
	}
	return iceberg.PrimitiveTypes.Timestamp
}

// FromBytes reads Iceberg's single-value bytes, as in bounds. Bytes written
// before the column was promoted are widened. Nil is null; the result may
// share memory with data.
func FromBytes(typ iceberg.Type, data []byte) (iceberg.Literal, error) {
	if data == nil {
		return nil, nil
	}
	stored := typ
	if len(data) == 4 {
		switch typ.(type) {
		case iceberg.Int64Type:
			stored = iceberg.PrimitiveTypes.Int32
		case iceberg.Float64Type:
			stored = iceberg.PrimitiveTypes.Float32
		case iceberg.TimestampType, iceberg.TimestampNsType:
			stored = iceberg.PrimitiveTypes.Date
		}
	}
	literal, err := iceberg.LiteralFromBytes(stored, data)
	if err == nil && stored != typ {
		literal, err = promoteLiteral(literal, typ)
	}
	if err != nil {
		return nil, fault.New(fault.Corrupt, "%d bytes are not a stored %s: %w", len(data), typ, err)
	}
	return literal, nil
}

func promoteLiteral(literal iceberg.Literal, typ iceberg.Type) (iceberg.Literal, error) {
	days, isDate := literal.(iceberg.DateLiteral)
	if !isDate {
		return literal.To(typ)
	}
	return timestampToLiteral(Timestamp{Seconds: int64(days) * secondsPerDay}, typ)
}

func timestampToLiteral(timestamp Timestamp, typ iceberg.Type) (iceberg.Literal, error) {
	if typ == iceberg.PrimitiveTypes.TimestampNs || typ == iceberg.PrimitiveTypes.TimestampTzNs {
		nanos, err := timestamp.Nanoseconds()
		return iceberg.TimestampNsLiteral(nanos), err
	}
	micros, err := timestamp.Micros()
	return iceberg.TimestampLiteral(micros), err
}

// ToBytes returns Iceberg's single-value bytes: nil for null, and never nil otherwise.
func ToBytes(literal iceberg.Literal) []byte {
	if literal == nil {
		return nil
	}
	data, _ := literal.MarshalBinary() // fails only for the library's out-of-range markers
	return append([]byte{}, data...)
}

// Compare orders two values of one type as Iceberg sorts them: null first,
// -0.0 below 0.0, NaN last, and strings, UUIDs and binary by unsigned bytes.
// It panics if their types differ.
func Compare(a, b iceberg.Literal) int {
	if a == nil || b == nil {
		return compareBools(a != nil, b != nil)
	}
	switch a := a.(type) {
	case iceberg.BoolLiteral:
		return compareBools(bool(a), bool(b.(iceberg.BoolLiteral)))
	case iceberg.Int32Literal:
		return cmp.Compare(a, b.(iceberg.Int32Literal))
	case iceberg.Int64Literal:
		return cmp.Compare(a, b.(iceberg.Int64Literal))
	case iceberg.Float32Literal:
		return CompareFloats(float64(a), float64(b.(iceberg.Float32Literal)))
	case iceberg.Float64Literal:
		return CompareFloats(float64(a), float64(b.(iceberg.Float64Literal)))
	case iceberg.DecimalLiteral:
		return a.Comparator()(a.Value(), b.(iceberg.DecimalLiteral).Value())
	case iceberg.DateLiteral:
		return cmp.Compare(a, b.(iceberg.DateLiteral))
	case iceberg.TimeLiteral:
		return cmp.Compare(a, b.(iceberg.TimeLiteral))
	case iceberg.TimestampLiteral:
		return cmp.Compare(a, b.(iceberg.TimestampLiteral))
	case iceberg.TimestampNsLiteral:
		return cmp.Compare(a, b.(iceberg.TimestampNsLiteral))
	case iceberg.StringLiteral:
		return cmp.Compare(a, b.(iceberg.StringLiteral))
	case iceberg.UUIDLiteral:
		other := b.(iceberg.UUIDLiteral)
		return bytes.Compare(a[:], other[:])
	case iceberg.BinaryLiteral:
		return bytes.Compare(a, b.(iceberg.BinaryLiteral))
	case iceberg.FixedLiteral:
		return bytes.Compare(a, b.(iceberg.FixedLiteral))
	}
	panic(fmt.Sprintf("scalar: %T has no order", a))
}

// CompareFloats is Compare for floats.
func CompareFloats(a, b float64) int {
	if math.IsNaN(a) || math.IsNaN(b) {
		return compareBools(math.IsNaN(a), math.IsNaN(b))
	}
	return cmp.Or(cmp.Compare(a, b), compareBools(!math.Signbit(a), !math.Signbit(b)))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
