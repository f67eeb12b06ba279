package scalar_test

import (
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

var primitive = iceberg.PrimitiveTypes

var canonicalValues = []struct {
	typ  iceberg.Type
	json string
}{
	{primitive.Bool, `true`},
	{primitive.Int32, `-2147483648`},
	{primitive.Int64, `9007199254740993`},
	{primitive.Int64, `-9223372036854775808`},
	{primitive.Float32, `0.1`},
	{primitive.Float64, `1.0`},
	{primitive.Float64, `-0.0`},
	{primitive.Float64, `"NaN"`},
	{primitive.Float64, `"-Infinity"`},
	{iceberg.DecimalTypeOf(9, 2), `"-0.05"`},
	{iceberg.DecimalTypeOf(38, 1), `"9000000000000000000000000000000000000.1"`},
	{primitive.Date, `"1969-12-31"`},
	{primitive.Date, `"-0001-03-01"`},
	{primitive.Time, `"22:31:08.000450"`},
	{primitive.Timestamp, `"+250000-01-01T00:00:00"`},
	{primitive.TimestampTz, `"1969-12-31T23:59:59.999999+00:00"`},
	{primitive.TimestampNs, `"1677-09-21T00:12:43.145224192"`},
	{primitive.TimestampTzNs, `"2262-04-11T23:47:16.854775807+00:00"`},
	{primitive.String, `"a\"\\\u0000é"`},
	{primitive.String, `""`},
	{primitive.UUID, `"f79c3e09-677c-4bbd-a479-3f349cb785e7"`},
	{primitive.Binary, `"00ff"`},
	{primitive.Binary, `""`},
	{iceberg.FixedTypeOf(2), `"00ff"`},
	{primitive.Int64, `null`},
}

func TestJSONAndBinaryRoundTrip(t *testing.T) {
	for _, c := range canonicalValues {
		literal, err := scalar.FromJSON(c.typ, []byte(c.json))
		require.NoError(t, err, c.json)
		stored, err := scalar.FromBytes(c.typ, scalar.ToBytes(literal))
		require.NoError(t, err, c.json)
		assert.Equal(t, c.json, string(scalar.ToJSON(c.typ, stored)))
		assert.Zero(t, scalar.Compare(literal, stored), c.json)
	}
}

func TestAlternativeFormats(t *testing.T) {
	for _, c := range []struct {
		typ       iceberg.Type
		json, out string
	}{
		{primitive.Date, `1`, "1970-01-02"},
		{primitive.Time, `1000000`, "00:00:01"},
		{primitive.TimestampTz, `"2026-01-01 02:00+02"`, "2026-01-01T00:00:00+00:00"},
		{primitive.Timestamp, `"2026-01-01"`, "2026-01-01T00:00:00"},
		{primitive.Float64, `"1.5"`, "1.5"},
		{iceberg.DecimalTypeOf(5, 2), `1.2300e1`, "12.30"},
	} {
		literal, err := scalar.FromJSON(c.typ, []byte(c.json))
		require.NoError(t, err)
		assert.Equal(t, c.out, scalar.Format(c.typ, literal))
	}
	literal, err := scalar.FromDefault(primitive.Int64, json.Number("9007199254740993"))
	require.NoError(t, err)
	assert.Equal(t, iceberg.Int64Literal(9007199254740993), literal)
}

func TestUnrepresentableValuesAreRejected(t *testing.T) {
	for typ, texts := range map[iceberg.Type][]string{
		primitive.Bool:  {"", "1"},
		primitive.Int32: {"2147483648", "1.5", "-"},
		primitive.Int64: {"9223372036854775808", "18446744073709551617", "1234:678", "12/45678",
			"1234567\xb9"},
		primitive.Float32:           {"1e39"},
		primitive.Float64:           {"0x10", "1_0", ".", "1.2.3"},
		iceberg.DecimalTypeOf(4, 2): {"100", "0.001", "1e", ".", "1e99999999999"},
		primitive.Date:              {"2023-02-29", "1900-02-29", "2024-13-01", "2024-1-1", "+9999999-01-01"},
		primitive.Time:              {"24:00", "10:00:00.", "10:00:00.0000001"},
		primitive.Timestamp:         {"2024-01-01T", "2024-01-01T00:00+2", "+300000-01-01"},
		primitive.TimestampNs:       {"2262-04-11T23:47:16.854775808", "1677-09-21T00:12:43.145224191"},
		primitive.UUID:              {"f79c3e09-677c-4bbd-a479+3f349cb785e7"},
		iceberg.FixedTypeOf(2):      {"00", "zzzz"},
	} {
		for _, text := range texts {
			_, err := scalar.Parse(typ, text)
			assert.True(t, fault.Is(err, fault.Invalid), "%s %q: %v", typ, text, err)
		}
	}
}

func TestPromotedBoundsAreWidened(t *testing.T) {
	for typ, values := range map[iceberg.Type][2]iceberg.Literal{
		primitive.Int64:       {iceberg.Int32Literal(-7), iceberg.Int64Literal(-7)},
		primitive.Float64:     {iceberg.Float32Literal(1.5), iceberg.Float64Literal(1.5)},
		primitive.Timestamp:   {iceberg.DateLiteral(-1), iceberg.TimestampLiteral(-86400e6)},
		primitive.TimestampNs: {iceberg.DateLiteral(1), iceberg.TimestampNsLiteral(86400e9)},
	} {
		literal, err := scalar.FromBytes(typ, scalar.ToBytes(values[0]))
		require.NoError(t, err)
		assert.Equal(t, values[1], literal)
	}
}

func TestFloatOrder(t *testing.T) {
	ascending := []float64{math.Inf(-1), -1, math.Copysign(0, -1), 0, 1, math.Inf(1), math.NaN()}
	for i, value := range ascending {
		index, found := slices.BinarySearchFunc(ascending, value, scalar.CompareFloats)
		assert.True(t, found && index == i, value)
	}
}

func TestAgreesWithStandardLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timestamp := time.UnixMicro(rapid.Int64Range(-6e16, 25e16).Draw(t, "micros"))
		zone := time.FixedZone("", 60*rapid.IntRange(-720, 840).Draw(t, "offset"))
		parsed, err := scalar.ParseTimestamp(timestamp.In(zone).Format(time.RFC3339Nano))
		require.NoError(t, err)
		require.Equal(t, scalar.Timestamp{Seconds: timestamp.Unix(), Nanos: int32(timestamp.Nanosecond()), Zoned: true},
			parsed)

		n := rapid.Int64().Draw(t, "integer")
		parsedInt, err := scalar.ParseInt(strconv.FormatInt(n, 10))
		require.NoError(t, err)
		require.Equal(t, n, parsedInt)

		text := rapid.StringMatching(`-?[0-9]{1,18}\.[0-9]{1,18}`).Draw(t, "number")
		expected, _ := strconv.ParseFloat(text, 64)
		actual, err := scalar.ParseFloat(text, 64)
		require.NoError(t, err)
		require.Equal(t, math.Float64bits(expected), math.Float64bits(actual))

		whole, fraction, _ := strings.Cut(text, ".")
		unscaled, _ := new(big.Int).SetString(whole+fraction, 10)
		decimal, err := scalar.ParseDecimal(text, 38, len(fraction))
		require.NoError(t, err)
		require.Equal(t, decimal128.FromBigInt(unscaled), decimal)
	})
}

func TestTextAgreesWithStandardLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nanos := rapid.Int64().Draw(t, "nanos")
		expected := strings.TrimSuffix(time.Unix(0, nanos).UTC().Format("2006-01-02T15:04:05.000000000"), ".000000000")
		require.Equal(t, expected, string(scalar.AppendTimestampNs(nil, nanos, false)))
		micros := rapid.Int64Range(-6e16, 25e16).Draw(t, "micros")
		expected = strings.TrimSuffix(time.UnixMicro(micros).UTC().Format("2006-01-02T15:04:05.000000"), ".000000")
		require.Equal(t, expected, string(scalar.AppendTimestamp(nil, micros, false)))

		digits := float64(rapid.Int64Range(-2e16, 2e16).Draw(t, "digits"))
		for _, value := range []float64{
			digits, digits / 10, digits / 1e3, digits / 1e4, math.Nextafter(digits/100, digits), 0 * digits,
		} {
			expected = strconv.FormatFloat(value, 'f', -1, 64)
			if !strings.Contains(expected, ".") {
				expected += ".0"
			}
			require.Equal(t, expected, string(scalar.AppendFloat(nil, value, 64)))
		}
	})
}

func FuzzParse(f *testing.F) {
	for i, c := range canonicalValues {
		f.Add(uint8(i), c.json)
	}
	f.Fuzz(func(t *testing.T, which uint8, raw string) {
		typ := canonicalValues[int(which)%len(canonicalValues)].typ
		literal, err := scalar.FromJSON(typ, []byte(raw))
		if err != nil {
			return
		}
		reparsed, err := scalar.FromJSON(typ, scalar.ToJSON(typ, literal))
		require.NoError(t, err)
		require.Zero(t, scalar.Compare(literal, reparsed))
	})
}
