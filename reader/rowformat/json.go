package rowformat

import (
	"bytes"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/swar"
)

func newJSONLayout(schema *iceberg.Schema, asArray bool) layout {
	fields := schema.Fields()
	keys := encodeObjectKeys(fields)
	l, end := layout{}, "\n"
	if asArray {
		l, end = layout{header: "[", separator: ",\n", trailer: "]\n"}, ""
	}
	l.newRowAppender = func(b arrow.RecordBatch) appender { return newJSONObjectAppender(fields, keys, b.Column, end) }
	return l
}

// encodeObjectKeys returns the text that precedes each value of an object.
func encodeObjectKeys(fields []iceberg.NestedField) []string {
	keys, before := make([]string, len(fields)), byte('{')
	for i, field := range fields {
		keys[i], before = string(appendJSONString([]byte{before}, []byte(field.Name)))+":", ','
	}
	return keys
}

func newJSONObjectAppender(
	fields []iceberg.NestedField, keys []string, values func(int) arrow.Array, end string,
) appender {
	if len(fields) == 0 {
		return joinAppenders(nil, nil, "{}"+end)
	}
	members := make([]appender, len(fields))
	for i, field := range fields {
		members[i] = newJSONAppender(field.Type, values(i))
	}
	return joinAppenders(keys, members, "}"+end)
}

func newJSONAppender(t iceberg.Type, values arrow.Array) appender {
	return withNullText(values, "null", newNonNullJSONAppender(t, values))
}

func newNonNullJSONAppender(t iceberg.Type, values arrow.Array) appender {
	switch t := t.(type) {
	case *iceberg.StructType:
		return newJSONObjectAppender(t.FieldList, encodeObjectKeys(t.FieldList), values.(*array.Struct).Field, "")
	case *iceberg.ListType:
		list := values.(array.ListLike)
		return newJSONListAppender(list, '[', newJSONAppender(t.Element, list.ListValues()), ']')
	case *iceberg.MapType:
		entries := values.(*array.Map)
		key := withEscaping(newUnquotedAppender(t.KeyType, entries.Keys()), appendJSONString)
		value := newJSONAppender(t.ValueType, entries.Items())
		return newJSONListAppender(entries, '{', joinAppenders([]string{"", ":"}, []appender{key, value}, ""), '}')
	case iceberg.StringType:
		texts, _ := column.ViewBytes(values)
		return func(dst []byte, row int) []byte { return appendJSONString(dst, texts.Value(row)) }
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Int64Type:
		return newTextAppender(t, values)
	}
	text := newTextAppender(t, values)
	floats, isFloat := column.Float64s(values)
	return func(dst []byte, row int) []byte {
		if isFloat && isFinite(floats[row]) {
			return text(dst, row)
		}
		return append(text(append(dst, '"'), row), '"')
	}
}

// newUnquotedAppender is for CSV fields and map keys. It encodes a nested type as JSON.
func newUnquotedAppender(t iceberg.Type, values arrow.Array) appender {
	if _, nested := t.(iceberg.NestedType); nested {
		return newNonNullJSONAppender(t, values)
	}
	return newTextAppender(t, values)
}

func newJSONListAppender(list array.ListLike, opening byte, item appender, closing byte) appender {
	return func(dst []byte, row int) []byte {
		dst = append(dst, opening)
		from, to := list.ValueOffsets(row)
		for i := from; i < to; i++ {
			if i > from {
				dst = append(dst, ',')
			}
			dst = item(dst, int(i))
		}
		return append(dst, closing)
	}
}

var needsEscapes = swar.NewSet(' ', [3]byte{'"', '\\', 0x7f}, true)

// appendJSONString quotes text. Bytes that are not UTF-8 become U+FFFD.
func appendJSONString(dst, text []byte) []byte {
	if needsEscapes.ContainsAny(text) {
		return appendEscapedJSON(dst, text)
	}
	return append(batch.AppendShort(append(dst, '"'), text), '"')
}

func appendEscapedJSON(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte(string(utf8.RuneError)))
	}
	writer := jx.Writer{Buf: dst}
	writer.ByteStr(text)
	return writer.Buf
}
