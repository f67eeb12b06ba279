package decode

import (
	"bytes"
	"errors"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// Profiling costs nearly as much as decoding. The schema of a large new table is therefore inferred from a sample (the
// first chunk), and rows are decoded by builders that reject any value that could have changed that schema. If none is
// rejected, the schema equals the one from a full profile. Otherwise the insert is retried with a full profile.

var errSampleMismatch = errors.New("the value does not match the type inferred from the first rows")

// newSampledBuilder returns a builder that accepts only values consistent with typ, which was inferred from the sample.
func newSampledBuilder(typ iceberg.Type, profile *columnProfile, format *textvalue.Format) valueBuilder {
	isPlainNumber := func(cell []byte) bool {
		digits := cell
		if cell[0] == '-' {
			digits = cell[1:]
		}
		return len(digits) > 0 && digits[0]-'0' <= 9 && (digits[0] != '0' || len(digits) == 1 || digits[1] == '.') &&
			format.IsUnambiguous(cell)
	}
	switch typ.(type) {
	case iceberg.StringType:
		if profile.Kinds&textvalue.KindText != 0 {
			return new(newStringBuilder())
		}
	case iceberg.BooleanType:
		return newBooleanBuilder(2)
	case iceberg.Int64Type:
		return &fixedWidthBuilder[int64]{parse: func(cell []byte) (int64, error) {
			if !isPlainNumber(cell) {
				return 0, errSampleMismatch
			}
			return scalar.ParseInt(cell)
		}}
	case iceberg.Float64Type:
		return &fixedWidthBuilder[float64]{parse: func(cell []byte) (float64, error) {
			value, err := scalar.ParseFloat(cell, 64)
			if !isPlainNumber(cell) || value >= textvalue.MaxExactInteger || value <= -textvalue.MaxExactInteger ||
				textvalue.LosesDigits(bytes.TrimPrefix(cell, []byte("-"))) {
				return 0, errSampleMismatch
			}
			return value, err
		}}
	case iceberg.DateType:
		return &fixedWidthBuilder[int32]{parse: scalar.ParseDate[[]byte]}
	case iceberg.TimeType:
		return &fixedWidthBuilder[int64]{parse: scalar.ParseTime[[]byte]}
	case iceberg.TimestampType, iceberg.TimestampTzType:
		zoned := scalar.IsZoned(typ)
		return &fixedWidthBuilder[int64]{parse: func(cell []byte) (int64, error) {
			timestamp, err := scalar.ParseTimestamp(cell)
			if err != nil || timestamp.Zoned != zoned {
				return 0, errSampleMismatch
			}
			return timestamp.Micros()
		}}
	}
	return nullOnlyBuilder{newPrimitiveBuilder(typ, format)}
}

// nullOnlyBuilder rejects every non-null value, because any value could change the inferred type.
type nullOnlyBuilder struct{ valueBuilder }

func (nullOnlyBuilder) appendText([]byte) error { return errSampleMismatch }
