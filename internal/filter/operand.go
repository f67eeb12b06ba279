package filter

import (
	"errors"
	"math"
	"math/big"
	"regexp"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

// operand is a literal converted to a column's type. A literal that the type cannot represent, such as 1.5 for an int,
// is rounded to an adjacent value.
type operand struct {
	value    iceberg.Literal
	rounding rounding
}

type rounding int8

const (
	exact       rounding = iota
	roundedDown          // the literal is above value and below the type's next value
	roundedUp
)

// maxNumberLength and the three-digit exponent bound the cost of exact arithmetic.
const maxNumberLength = 1000

var numberSyntax = regexp.MustCompile(`^[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?$`)

// parseOperand reads text as a value to compare with those of a type.
func parseOperand(t iceberg.Type, text string) (operand, error) {
	value, err := scalar.Parse(t, text)
	if err == nil {
		return operand{value: value}, nil
	}
	switch t.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.DecimalType:
		if number, ok := parseNumber(text); ok {
			return roundNumber(t, number), nil
		}
	case iceberg.Float32Type:
		if _, cause := scalar.ParseFloat(text, 32); errors.Is(cause, scalar.ErrRange) {
			return clampToFinite(iceberg.Float32Literal(math.MaxFloat32), text), nil
		}
	case iceberg.Float64Type:
		if _, cause := scalar.ParseFloat(text, 64); errors.Is(cause, scalar.ErrRange) {
			return clampToFinite(iceberg.Float64Literal(math.MaxFloat64), text), nil
		}
	case iceberg.DateType, iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType,
		iceberg.TimestampTzNsType:
		if timestamp, cause := scalar.ParseTimestamp(text); cause == nil {
			return roundTimestamp(t, timestamp), nil
		}
	}
	return operand{}, err
}

func parseNumber(text string) (*big.Rat, bool) {
	if len(text) > maxNumberLength || !numberSyntax.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

func clampToFinite[T interface {
	~float32 | ~float64
	iceberg.Literal
}](largest T, text string) operand {
	if text[0] == '-' {
		return operand{-largest, roundedUp}
	}
	return operand{largest, roundedDown}
}

func roundTimestamp(t iceberg.Type, timestamp scalar.Timestamp) operand {
	seconds := big.NewRat(int64(timestamp.Nanos), 1e9)
	seconds.Add(seconds, big.NewRat(timestamp.Seconds, 1))
	perDay := map[domain]int64{dates: 1, microseconds: microsPerDay, nanoseconds: nanosPerDay}[getDomain(t)]
	return roundNumber(t, seconds.Mul(seconds, big.NewRat(perDay, secondsPerDay)))
}

// roundNumber rounds number, which is in the unit of t, to a value of the integer, decimal or temporal type t.
func roundNumber(t iceberg.Type, number *big.Rat) operand {
	minimum, maximum := big.NewInt(math.MinInt64), big.NewInt(math.MaxInt64)
	switch t := t.(type) {
	case iceberg.Int32Type, iceberg.DateType:
		minimum, maximum = big.NewInt(math.MinInt32), big.NewInt(math.MaxInt32)
	case iceberg.DecimalType:
		maximum = decimal128.GetMaxValue(int32(t.Precision())).BigInt()
		minimum = new(big.Int).Neg(maximum)
		number.Mul(number, new(big.Rat).SetInt(decimal128.GetScaleMultiplier(t.Scale()).BigInt()))
	}
	floor, direction := new(big.Int).Div(number.Num(), number.Denom()), exact
	switch {
	case floor.Cmp(minimum) < 0:
		floor, direction = minimum, roundedUp
	case floor.Cmp(maximum) > 0:
		floor, direction = maximum, roundedDown
	case !number.IsInt():
		direction = roundedDown
	}
	return operand{newIntegralLiteral(t, floor), direction}
}

func newIntegralLiteral(t iceberg.Type, count *big.Int) iceberg.Literal {
	switch t := t.(type) {
	case iceberg.Int32Type:
		return iceberg.Int32Literal(count.Int64())
	case iceberg.DateType:
		return iceberg.DateLiteral(count.Int64())
	case iceberg.TimeType:
		return iceberg.TimeLiteral(count.Int64())
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.TimestampLiteral(count.Int64())
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return iceberg.TimestampNsLiteral(count.Int64())
	case iceberg.DecimalType:
		return iceberg.DecimalLiteral{Val: decimal128.FromBigInt(count), Scale: t.Scale()}
	}
	return iceberg.Int64Literal(count.Int64())
}
