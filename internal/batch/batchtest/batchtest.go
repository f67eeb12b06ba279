// Package batchtest makes seeded batches of every type, and prints rows for tests to compare.
package batchtest

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// AllTypes returns a schema with a column of each type, named after it, and a required long, id.
func AllTypes() *iceberg.Schema {
	lastID := 0
	id := func() int { lastID++; return lastID }
	field := func(name string, t iceberg.Type) iceberg.NestedField {
		return iceberg.NestedField{ID: id(), Name: name, Type: t}
	}
	required := func(f iceberg.NestedField) iceberg.NestedField { f.Required = true; return f }
	structOf := func(fields ...iceberg.NestedField) iceberg.Type { return &iceberg.StructType{FieldList: fields} }
	listOf := func(t iceberg.Type, required bool) iceberg.Type {
		return &iceberg.ListType{ElementID: id(), Element: t, ElementRequired: required}
	}
	p := iceberg.PrimitiveTypes
	return iceberg.NewSchema(0,
		required(field("id", p.Int64)), field("boolean", p.Bool), field("int", p.Int32), field("long", p.Int64),
		field("float", p.Float32), field("double", p.Float64), field("decimal9", iceberg.DecimalTypeOf(9, 2)),
		field("decimal18", iceberg.DecimalTypeOf(18, 0)), field("decimal25", iceberg.DecimalTypeOf(25, 5)),
		field("decimal38", iceberg.DecimalTypeOf(38, 10)), field("date", p.Date), field("time", p.Time),
		field("timestamp", p.Timestamp), field("timestamptz", p.TimestampTz), field("timestamp_ns", p.TimestampNs),
		field("timestamptz_ns", p.TimestampTzNs), field("string", p.String), field("binary", p.Binary),
		field("uuid", p.UUID), field("fixed", iceberg.FixedTypeOf(3)),
		field("struct", structOf(required(field("a", p.Int32)), field("b", structOf(field("c", p.String))))),
		field("list", listOf(p.Float64, false)),
		required(field("lists", listOf(listOf(p.String, true), false))),
		field("map", &iceberg.MapType{KeyID: id(), KeyType: p.String, ValueID: id(),
			ValueType: structOf(field("flag", p.Bool), required(field("longs", listOf(p.Int64, true))))}),
	)
}

// Random returns rows with nulls, repeats and edge values. Columns vary in how
// many of these they have, are slices of longer ones, and may be dictionaries.
func Random(random *rand.Rand, schema *iceberg.Schema, rows int) arrow.RecordBatch {
	arrowSchema, err := batch.Schema(schema)
	if err != nil {
		panic(err)
	}
	columns := make([]arrow.Array, arrowSchema.NumFields())
	for i, field := range arrowSchema.Fields() {
		nullFraction := []float64{0, 0, 0.1, 0.1, 0.9, 1}[random.IntN(6)]
		g := generator{random, nullFraction, []int64{2, 20, 1 << 31}[random.IntN(3)]}
		builder, skipped := array.NewBuilder(memory.DefaultAllocator, field.Type), random.IntN(11)
		for range skipped + rows {
			g.append(builder, field.Nullable)
		}
		column := builder.NewArray()
		if arrow.IsBaseBinary(field.Type.ID()) && random.IntN(2) == 0 {
			column = Dictionary(column)
		}
		columns[i] = array.NewSlice(column, int64(skipped), int64(skipped+rows))
	}
	return batch.New(arrowSchema, columns, rows)
}

// Dictionary returns a string or binary column in dictionary form.
func Dictionary(column arrow.Array) arrow.Array {
	var set batch.StringSet
	codes, numbers := array.NewInt32Builder(memory.DefaultAllocator), make([]int32, column.Len())
	set.Encode(batch.ViewStrings(column), numbers, batch.Unlimited)
	for row, number := range numbers {
		if column.IsNull(row) {
			codes.AppendNull()
		} else {
			codes.Append(number)
		}
	}
	return array.NewDictionaryArray(
		batch.NewDictionaryType(column.DataType()), codes.NewArray(), set.Values().Array(column.DataType()),
	)
}

type generator struct {
	random        *rand.Rand
	nullFraction  float64
	distinctCount int64
}

var (
	edgeFloats  = []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1)}
	edgeStrings = []string{"", "\x00", "a\x00b", "é", strings.Repeat("\U0010FFFF", 20), strings.Repeat("long ", 30)}
)

func (g generator) append(builder array.Builder, nullable bool) {
	if nullable && g.random.Float64() < g.nullFraction {
		builder.AppendNull()
		return
	}
	n, edge := g.random.Int64N(g.distinctCount)-g.distinctCount/2, g.random.IntN(40)
	float, text := float64(n)/4, fmt.Sprint("value ", n)
	if edge < len(edgeFloats) {
		float = edgeFloats[edge]
	}
	if edge < len(edgeStrings) {
		text = edgeStrings[edge]
	}
	switch b := builder.(type) {
	case *array.BooleanBuilder:
		b.Append(n%2 == 0)
	case *array.Int32Builder:
		b.Append(int32(n))
	case *array.Int64Builder:
		b.Append(n << 32)
	case *array.Float32Builder:
		b.Append(float32(float))
	case *array.Float64Builder:
		b.Append(float)
	case *array.Decimal128Builder:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(b.Type().(*arrow.Decimal128Type).Precision-9)), nil)
		b.Append(decimal128.FromBigInt(scale.Mul(scale, big.NewInt(n%1e9))))
	case *array.Date32Builder:
		b.Append(arrow.Date32(n % 50_000))
	case *array.Time64Builder:
		b.Append(arrow.Time64(max(n, -n) * 80))
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(n * 1_000_003))
	case *array.StringBuilder:
		b.Append(text)
	case *array.BinaryBuilder:
		b.Append([]byte(strings.ReplaceAll(text, "\U0010FFFF", "\xff")))
	case *array.FixedSizeBinaryBuilder:
		value := make([]byte, b.Type().(*arrow.FixedSizeBinaryType).ByteWidth)
		for i := range value {
			value[i] = byte(n >> (i % 4 * 8))
		}
		b.Append(value)
	default:
		g.appendNested(builder)
	}
}

func (g generator) appendNested(builder array.Builder) {
	g.nullFraction = min(g.nullFraction, 0.3)
	switch b := builder.(type) {
	case *array.StructBuilder:
		b.Append(true)
		for i, field := range b.Type().(*arrow.StructType).Fields() {
			g.append(b.FieldBuilder(i), field.Nullable)
		}
	case *array.ListBuilder:
		b.Append(true)
		for range g.random.IntN(4) {
			g.append(b.ValueBuilder(), b.Type().(*arrow.ListType).ElemField().Nullable)
		}
	case *array.MapBuilder:
		b.Append(true)
		for i := range g.random.IntN(3) {
			b.KeyBuilder().(*array.StringBuilder).Append(fmt.Sprint("key ", i))
			g.append(b.ItemBuilder(), b.Type().(*arrow.MapType).ItemField().Nullable)
		}
	}
}

// Rows formats each row of the batches. Equal rows give equal strings, regardless of their encoding.
func Rows(batches ...arrow.RecordBatch) []string {
	rows := []string{}
	for _, b := range batches {
		for row := range int(b.NumRows()) {
			var text strings.Builder
			for _, column := range b.Columns() {
				printCell(&text, column, row)
			}
			rows = append(rows, strings.TrimSpace(text.String()))
		}
	}
	return rows
}

func printCell(text *strings.Builder, column arrow.Array, row int) {
	if column.IsNull(row) {
		text.WriteString("null ")
		return
	}
	switch column := column.(type) {
	case *array.Struct:
		text.WriteString("{ ")
		for i := range column.NumField() {
			printCell(text, column.Field(i), row)
		}
		text.WriteString("} ")
	case array.ListLike:
		text.WriteString("[ ")
		for index, offsets := 0, batch.ListOffsets(column); index < int(offsets[row+1]-offsets[row]); index++ {
			printCell(text, column.ListValues(), int(offsets[row])+index)
		}
		text.WriteString("] ")
	case *array.Decimal128:
		fmt.Fprintf(text, "%v ", column.Value(row).BigInt())
	default:
		fmt.Fprintf(text, "%#v ", batch.Literal(column, nil, row))
	}
}
