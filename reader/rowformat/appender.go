package rowformat

import (
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

// newTextAppender returns an appender of a primitive column's values, unquoted.
func newTextAppender(t iceberg.Type, values arrow.Array) appender {
	zoned := scalar.IsZoned(t)
	integers, _ := column.Int64s(values)
	floats, _ := column.Float64s(values)
	texts, _ := column.ViewBytes(values)
	switch t := t.(type) {
	case iceberg.BooleanType:
		return func(dst []byte, row int) []byte { return strconv.AppendBool(dst, integers[row] != 0) }
	case iceberg.Int32Type, iceberg.Int64Type:
		return func(dst []byte, row int) []byte { return strconv.AppendInt(dst, integers[row], 10) }
	case iceberg.Float32Type:
		return func(dst []byte, row int) []byte { return scalar.AppendFloat(dst, floats[row], 32) }
	case iceberg.Float64Type:
		return func(dst []byte, row int) []byte { return scalar.AppendFloat(dst, floats[row], 64) }
	case iceberg.DecimalType:
		decimals := values.(*array.Decimal128).Values()
		return func(dst []byte, row int) []byte { return scalar.AppendDecimal(dst, decimals[row], t.Scale()) }
	case iceberg.DateType:
		return func(dst []byte, row int) []byte { return scalar.AppendDate(dst, int32(integers[row])) }
	case iceberg.TimeType:
		return func(dst []byte, row int) []byte { return scalar.AppendTime(dst, integers[row]) }
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return func(dst []byte, row int) []byte { return scalar.AppendTimestamp(dst, integers[row], zoned) }
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return func(dst []byte, row int) []byte { return scalar.AppendTimestampNs(dst, integers[row], zoned) }
	case iceberg.UUIDType:
		return func(dst []byte, row int) []byte { return scalar.AppendUUID(dst, texts.Value(row)) }
	case iceberg.StringType:
		return func(dst []byte, row int) []byte { return append(dst, texts.Value(row)...) }
	}
	return func(dst []byte, row int) []byte { return scalar.AppendText(dst, t, batch.Literal(values, t, row)) }
}

// withNullText appends the given text for the null rows of a column.
func withNullText(values arrow.Array, null string, value appender) appender {
	nulls := column.ViewNulls(values)
	if !nulls.MayHaveNulls() {
		return value
	}
	return func(dst []byte, row int) []byte {
		if nulls.IsNull(row) {
			return append(dst, null...)
		}
		return value(dst, row)
	}
}

// joinAppenders appends each column after its prefix, and then the suffix.
func joinAppenders(prefixes []string, columns []appender, suffix string) appender {
	texts := make([][]byte, len(prefixes))
	for i, prefix := range prefixes {
		texts[i] = padCapacity(prefix)
	}
	end := padCapacity(suffix)
	return func(dst []byte, row int) []byte {
		for i, appendCell := range columns {
			dst = appendCell(batch.AppendShort(dst, texts[i]), row)
		}
		return batch.AppendShort(dst, end)
	}
}

// padCapacity returns text with the capacity that the fast path of batch.AppendShort needs.
func padCapacity(text string) []byte { return append(make([]byte, 0, batch.ShortCopyBytes), text...) }

// withEscaping passes the output of value through escape.
func withEscaping(value appender, escape func(dst, text []byte) []byte) appender {
	var text []byte
	return func(dst []byte, row int) []byte {
		text = value(text[:0], row)
		return escape(dst, text)
	}
}

func isFinite(value float64) bool { return math.Abs(value) <= math.MaxFloat64 }
