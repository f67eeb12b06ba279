package runtimefilter

import (
	"fmt"
	"math"
	"math/big"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/bloom/xxhash"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/transform"
)

// canonicalKeys is a column in canonical form: words, or bytes.
type canonicalKeys struct {
	family typeFamily
	rows   int
	nulls  column.Nulls
	words  []int64 // may be the column's own memory
	// nonIntegers is nil, or contains the text of each number that is not a 64-bit integer. That row's word is the
	// number's floor, saturated.
	nonIntegers []string
	bytes       func(row int) []byte
}

func (k *canonicalKeys) isNonInteger(row int) bool {
	return k.nonIntegers != nil && k.nonIntegers[row] != ""
}

// hash fills hashes with those of the rows from start on. Those of null rows are arbitrary.
func (k *canonicalKeys) hash(hashes []uint64, start int) {
	if k.bytes != nil {
		for i := range hashes {
			if !k.nulls.IsNull(start + i) {
				hashes[i] = xxhash.Sum64(k.bytes(start + i))
			}
		}
		return
	}
	hashWords(hashes, k.words[start:start+len(hashes)])
	for i := 0; k.nonIntegers != nil && i < len(hashes); i++ {
		if k.isNonInteger(start + i) {
			hashes[i] = xxhash.Sum64([]byte(k.nonIntegers[start+i]))
		}
	}
}

func hashWords(hashes []uint64, words []int64) {
	xxhash.MultiSum64Uint64(hashes, arrow.GetData[uint64](arrow.GetBytes(words)))
}

// canonicalizeAs reads a column that must be of one family.
func canonicalizeAs(expected typeFamily, values arrow.Array) (*canonicalKeys, error) {
	if values == nil {
		return nil, fmt.Errorf("the key column is missing")
	}
	k := canonicalize(values)
	if k.family != expected || expected == noFamily {
		return nil, fmt.Errorf("the keys are %s, which do not compare with Arrow type %s", expected, values.DataType())
	}
	return k, nil
}

func canonicalize(values arrow.Array) *canonicalKeys {
	k := &canonicalKeys{rows: values.Len(), nulls: column.ViewNulls(values)}
	switch values := values.(type) {
	case array.ExtensionArray:
		if values.ExtensionType().ExtensionName() == "arrow.uuid" {
			return canonicalize(values.Storage())
		}
	case *array.Dictionary:
		k.decodeDictionary(canonicalize(values.Dictionary()), values.GetValueIndex)
	case *array.String, *array.LargeString, *array.StringView:
		k.family, k.bytes = texts, newBytesAccessor(values)
	case *array.Binary, *array.LargeBinary, *array.BinaryView, *array.FixedSizeBinary:
		k.family, k.bytes = binaries, newBytesAccessor(values)
	case *array.Boolean:
		k.family = booleans
		k.words, _ = column.Int64s(values)
	case *array.Float32, *array.Float64:
		k.family = floats
		k.words, _ = column.OrderedWords(values)
		for row, word := range k.words {
			if word == negativeZero {
				k.words[row] = 0
			}
		}
	default:
		if !k.readNumbers(values) {
			k.readTimes(values)
		}
	}
	return k
}

const negativeZero = -1 // as an ordered word

func newBytesAccessor(values arrow.Array) func(row int) []byte {
	if view, ok := column.ViewBytes(values); ok {
		return view.Value
	}
	if text, ok := values.(interface{ Value(int) string }); ok {
		return func(row int) []byte { return []byte(text.Value(row)) }
	}
	return values.(interface{ Value(int) []byte }).Value
}

func (k *canonicalKeys) decodeDictionary(entries *canonicalKeys, code func(row int) int) {
	k.family = entries.family
	if k.family == noFamily {
		return
	}
	if entries.bytes != nil {
		k.bytes = func(row int) []byte { return entries.bytes(code(row)) }
		return
	}
	k.words = make([]int64, k.rows)
	for row := range k.words {
		if !k.nulls.IsNull(row) {
			k.words[row] = entries.words[code(row)]
			if entries.isNonInteger(code(row)) {
				k.setNumber(row, entries.nonIntegers[code(row)])
			}
		}
	}
}

func widen[T int8 | int16 | int32 | uint8 | uint16 | uint32](values arrow.Array) []int64 {
	return column.Convert[int64](column.Values[T](values))
}

func (k *canonicalKeys) readNumbers(values arrow.Array) bool {
	scale := 0
	if decimal, ok := values.DataType().(arrow.DecimalType); ok {
		scale = int(decimal.GetScale())
		if scale < 0 {
			return false
		}
	}
	switch values := values.(type) {
	case *array.Int64, *array.Decimal64:
		k.words = column.Values[int64](values)
		k.divide(scale)
	case *array.Int32, *array.Decimal32:
		k.words = widen[int32](values)
		k.divide(scale)
	case *array.Int16:
		k.words = widen[int16](values)
	case *array.Int8:
		k.words = widen[int8](values)
	case *array.Uint32:
		k.words = widen[uint32](values)
	case *array.Uint16:
		k.words = widen[uint16](values)
	case *array.Uint8:
		k.words = widen[uint8](values)
	case *array.Uint64:
		k.readDecimals(0, func(row int) decimal128.Num { return decimal128.FromU64(values.Value(row)) })
	case *array.Decimal128:
		k.readDecimals(scale, values.Value)
	default:
		return false
	}
	k.family = exactNumbers
	return true
}

// divide divides the words by 10^scale.
func (k *canonicalKeys) divide(scale int) {
	if unscaled := k.words; scale > 0 {
		k.readDecimals(scale, func(row int) decimal128.Num { return decimal128.FromI64(unscaled[row]) })
	}
}

func (k *canonicalKeys) readDecimals(scale int, unscaled func(row int) decimal128.Num) {
	const maxDigits = 18
	k.words = make([]int64, k.rows)
	unit := int64(math.Pow10(min(scale, maxDigits)))
	var text []byte
	for row := range k.words {
		value := unscaled(row)
		switch low := int64(value.LowBits()); {
		case k.nulls.IsNull(row):
		case scale <= maxDigits && value.HighBits() == low>>63 && low%unit == 0:
			k.words[row] = low / unit
		default:
			text = scalar.AppendDecimal(text[:0], value, scale)
			k.setNumber(row, string(text))
		}
	}
}

// setNumber stores plain decimal text.
func (k *canonicalKeys) setNumber(row int, text string) {
	if strings.Contains(text, ".") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	var isInteger bool
	k.words[row], isInteger = parseFloor(text)
	if !isInteger {
		if k.nonIntegers == nil {
			k.nonIntegers = make([]string, k.rows)
		}
		k.nonIntegers[row] = text
	}
}

// parseFloor rounds canonical decimal text down, to the nearest 64-bit integer.
func parseFloor(text string) (floor int64, exact bool) {
	integerPart, _, hasFraction := strings.Cut(text, ".")
	floor, err := scalar.ParseInt(integerPart)
	switch negative := text[0] == '-'; {
	case err != nil && negative:
		return math.MinInt64, false
	case err != nil:
		return math.MaxInt64, false
	case hasFraction && negative && floor > math.MinInt64:
		floor--
	}
	return floor, !hasFraction
}

func (k *canonicalKeys) readTimes(values arrow.Array) {
	micros := int64(1000) // in one unit; 0 for nanoseconds
	if typ, ok := values.DataType().(arrow.TemporalWithUnit); ok {
		micros = int64(typ.TimeUnit().Multiplier() / 1000)
	}
	switch typ := values.DataType().(type) {
	case *arrow.Date32Type:
		k.family, k.words, micros = localInstants, widen[int32](values), transform.MicrosPerDay
	case *arrow.Date64Type:
		k.family, k.words = localInstants, column.Values[int64](values)
	case *arrow.Time32Type:
		k.family, k.words = times, widen[int32](values)
	case *arrow.Time64Type:
		k.family, k.words = times, column.Values[int64](values)
	case *arrow.TimestampType:
		k.family, k.words = localInstants, column.Values[int64](values)
		if typ.TimeZone != "" {
			k.family = zonedInstants
		}
	default:
		return
	}
	if ticks := k.words; micros == 0 {
		k.divide(3)
	} else if micros > 1 {
		k.readDecimals(0, func(row int) decimal128.Num {
			return decimal128.FromI64(ticks[row]).Mul(decimal128.FromI64(micros))
		})
	}
}

// literalToArray returns a one-element array. A timestamp literal has no zone flag, so keyFamily determines it.
func literalToArray(keyFamily typeFamily, value iceberg.Literal) (arrow.Array, error) {
	typ := value.Type()
	switch value := value.(type) {
	case iceberg.DecimalLiteral:
		return column.FromValues(&arrow.Decimal128Type{Precision: 38, Scale: int32(value.Scale)}, []decimal128.Num{value.Val},
			column.Nulls{}), nil
	case iceberg.TimestampLiteral:
		if keyFamily == zonedInstants {
			typ = iceberg.PrimitiveTypes.TimestampTz
		}
	case iceberg.TimestampNsLiteral:
		if keyFamily == zonedInstants {
			typ = iceberg.PrimitiveTypes.TimestampTzNs
		}
	}
	return batch.FromLiterals(typ, []iceberg.Literal{value})
}

// wordToLiteral returns a canonical word as a value of the type, or nil if the type has none equal to it.
func wordToLiteral(typ iceberg.Type, word int64) iceberg.Literal {
	switch typ.(type) {
	case iceberg.BooleanType:
		return iceberg.BoolLiteral(word != 0)
	case iceberg.Int64Type:
		return iceberg.Int64Literal(word)
	case iceberg.Int32Type:
		if word == int64(int32(word)) {
			return iceberg.Int32Literal(word)
		}
	case iceberg.TimeType:
		return iceberg.TimeLiteral(word)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.TimestampLiteral(word)
	case iceberg.Float64Type:
		return iceberg.Float64Literal(column.FromOrderedFloat(word))
	case iceberg.Float32Type:
		if narrow := float32(column.FromOrderedFloat(word)); column.OrderedFloat(float64(narrow)) == word {
			return iceberg.Float32Literal(narrow)
		}
	default:
		return numberToLiteral(typ, new(big.Rat).SetInt64(word))
	}
	return nil
}

// numberToLiteral is wordToLiteral for the types whose unit is not the canonical one.
func numberToLiteral(typ iceberg.Type, number *big.Rat) iceberg.Literal {
	switch typ := typ.(type) {
	case iceberg.DecimalType:
		number.Mul(number, new(big.Rat).SetInt(decimal128.GetScaleMultiplier(typ.Scale()).BigInt()))
		if number.IsInt() && number.Num().CmpAbs(decimal128.GetScaleMultiplier(typ.Precision()).BigInt()) < 0 {
			return iceberg.DecimalLiteral{Val: decimal128.FromBigInt(number.Num()), Scale: typ.Scale()}
		}
	case iceberg.DateType:
		number.Mul(number, big.NewRat(1, transform.MicrosPerDay))
		if number.IsInt() && number.Num().BitLen() <= 32 {
			if days := number.Num().Int64(); days == int64(int32(days)) {
				return iceberg.DateLiteral(days)
			}
		}
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		number.Mul(number, big.NewRat(1000, 1))
		if number.IsInt() && number.Num().IsInt64() {
			return iceberg.TimestampNsLiteral(number.Num().Int64())
		}
	}
	return nil
}

// bytesToLiteral is wordToLiteral for the families that have bytes.
func bytesToLiteral(typ iceberg.Type, value string) iceberg.Literal {
	switch typ := typ.(type) {
	case iceberg.StringType:
		return iceberg.StringLiteral(value)
	case iceberg.BinaryType:
		return iceberg.BinaryLiteral(value)
	case iceberg.FixedType:
		if len(value) == typ.Len() {
			return iceberg.FixedLiteral(value)
		}
	case iceberg.UUIDType:
		if len(value) == 16 {
			return iceberg.UUIDLiteral([]byte(value))
		}
	}
	return nil
}
