package rowformat

import (
	"bytes"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/swar"
)

func newCSVLayout(schema *iceberg.Schema, verbatim bool) layout {
	appendText := func(dst, text []byte) []byte {
		if !verbatim && isFormula(text) {
			text = append([]byte{'\''}, text...)
		}
		return appendCSVField(dst, text)
	}
	fields := schema.Fields()
	commas := make([]string, len(fields))
	var header []byte
	for i, field := range fields {
		if i > 0 {
			commas[i] = ","
		}
		header = appendText(append(header, commas[i]...), []byte(field.Name))
	}
	return layout{header: string(header) + "\n", newRowAppender: func(b arrow.RecordBatch) appender {
		cells := make([]appender, len(fields))
		for i, field := range fields {
			values := b.Column(i)
			switch field.Type.(type) {
			case iceberg.StringType:
				texts, _ := column.ViewBytes(values)
				cells[i] = func(dst []byte, row int) []byte {
					text := texts.Value(row)
					if isSafeUnquoted(text) {
						return batch.AppendShort(dst, text)
					}
					return appendText(dst, text)
				}
			case iceberg.NestedType, iceberg.BinaryType: // binary may be empty
				cells[i] = withEscaping(newUnquotedAppender(field.Type, values), appendCSVField)
			default:
				cells[i] = newTextAppender(field.Type, values)
			}
			cells[i] = withNullText(values, "", cells[i])
		}
		return joinAppenders(commas, cells, "\n")
	}}
}

// isFormula reports whether a spreadsheet would evaluate text. A sign or @
// before a plain word or number has no effect, so -5 and @name are not formulas.
func isFormula(text []byte) bool {
	for len(text) > 0 && text[0] <= ' ' {
		text = text[1:]
	}
	if len(text) < 2 {
		return false
	}
	switch text[0] {
	case '=':
		return true
	case '+', '-', '@':
		return bytes.ContainsAny(text[1:], "(+-*/^&|!=<>%[{\"")
	}
	return false
}

// needsQuotes includes the delimiters that CSV readers auto-detect.
var needsQuotes = [256]bool{',': true, '"': true, '\n': true, '\r': true, ';': true, '\t': true}

var mayNeedQuotes = swar.NewSet('\r'+1, [3]byte{',', '"', ';'}, false)

// isSafeUnquoted is a fast check that is true for most text, and false for any that needs quotes or is a formula.
func isSafeUnquoted(text []byte) bool {
	return len(text) > 0 && text[0] > '-' && text[0] != '=' && text[0] != '@' &&
		text[len(text)-1] != ' ' && !mayNeedQuotes.ContainsAny(text)
}

// appendCSVField quotes empty text too, which distinguishes it from null.
func appendCSVField(dst, text []byte) []byte {
	quoted := len(text) == 0 || text[0] == ' ' || text[len(text)-1] == ' '
	for _, b := range text {
		quoted = quoted || needsQuotes[b]
	}
	if !quoted {
		return append(dst, text...)
	}
	dst = append(dst, '"')
	for part := range bytes.SplitAfterSeq(text, []byte{'"'}) {
		dst = append(append(dst, part...), '"') // doubles a quote, or closes the field
	}
	return dst
}
