// Package csv detects the layout of a CSV file and splits it into rows and cells.
//
// [DetectLayout] examines the first rows and the last line to find the delimiter, the header and the range of
// data rows. It drops only lines that are unambiguous titles or that [Options] excludes; otherwise its error names
// the option to set. [Layout.FindChunkEnd] splits the data at row boundaries, and a [Reader] iterates over one
// chunk, so chunks can be read in parallel. Converting cells to typed values is left to the caller.
package csv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// SampleRows is the number of leading non-blank rows from which the layout is detected.
const SampleRows = 40

const sampleBytes = 256 << 10

// MaxHeaderRows is the limit on Options.HeaderRows, and on the title rows that are detected above a header.
const MaxHeaderRows = 20

// Options override layout detection. The zero value detects everything.
type Options struct {
	Null      string // text that represents null
	Delimiter byte   // 0 detects it
	Skip      *int   // lines above the header; nil detects them
	// HeaderRows counts the header and any unit rows below it. FooterRows counts trailing rows to drop.
	// If either is nil, a row that appears to be of that kind is rejected.
	HeaderRows, FooterRows *int
	NoHeader               bool
}

// Source is the text of a CSV file.
type Source interface {
	Size() int64
	// ReadRange returns a copy of up to size bytes at offset.
	ReadRange(offset, size int64) ([]byte, error)
	// CheckUTF8 returns an error if data, which starts at offset, is not UTF-8.
	CheckUTF8(data []byte, offset int64) error
	// AddLineNumber prefixes err with the number of the line that contains offset.
	AddLineNumber(offset int64, err error) error
}

// Layout describes a CSV file's dialect, header and data range.
type Layout struct {
	dialect
	Header       []string // trimmed; "" for an unnamed column
	HeaderOffset int64
	// The data rows are in the byte range [DataStart, DataEnd).
	DataStart, DataEnd int64
	// QuotesSignificant is false if the file quotes every cell, so that a quoted cell can also be null.
	QuotesSignificant bool

	options Options
}

// detector holds the inputs of DetectLayout.
type detector struct {
	source   Source
	options  Options
	existing *iceberg.Schema
}

// DetectLayout returns the layout of source. existing is the table's schema, or nil for a new table; its column
// names identify the header. It fails if no row ends within maxRowBytes.
func DetectLayout(source Source, options Options, existing *iceberg.Schema, maxRowBytes int64) (*Layout, error) {
	d := detector{source: source, options: options, existing: existing}
	for size := int64(sampleBytes); ; size *= 4 {
		head, err := source.ReadRange(0, size)
		if err != nil {
			return nil, err
		}
		layout, err := d.detectFromHead(head)
		if err != nil {
			return nil, err
		}
		if layout != nil {
			layout.DataEnd, err = d.findDataEnd(layout)
			return layout, err
		}
		if size >= maxRowBytes {
			return nil, fault.New(fault.TooLarge, "no row ends within the limit of %d MiB; "+
				"is a quote not closed, or did curl -d remove the line breaks? Use --data-binary", maxRowBytes>>20)
		}
	}
}

// detectFromHead returns a layout without DataEnd. It returns nil and no error if head is too short.
func (d detector) detectFromHead(head []byte) (*Layout, error) {
	complete := int64(len(head)) == d.source.Size()
	trimmed := bytes.TrimSpace(head)
	if bytes.HasPrefix(trimmed, []byte(`{"`)) || bytes.HasPrefix(trimmed, []byte(`[{`)) {
		return nil, fault.New(fault.Invalid, "the body is JSON, not CSV; use format=json")
	}
	if complete && !d.options.NoHeader && !bytes.ContainsAny(head, "\r\n") {
		return nil, fault.New(fault.Invalid, "the CSV has no line break, so it has a header and no rows; "+
			"curl -d removes line breaks, so use --data-binary @FILE")
	}
	preambleBytes, delimiter := skipPreamble(head, d.options)
	head = head[preambleBytes:]
	best, err := detectDelimiter(head, complete, delimiter, d.existing)
	switch {
	case err != nil:
		return nil, err
	case len(best.rows) == 0 && best.err != nil:
		return nil, d.source.AddLineNumber(int64(preambleBytes+best.errOffset), best.err)
	case len(best.rows) < 2 && best.err == nil && !complete:
		return nil, nil
	case len(best.rows) == 0:
		return nil, fault.New(fault.Invalid, "the CSV has no header and no rows")
	}
	base := int64(preambleBytes)
	layout := &Layout{dialect: best.dialect, HeaderOffset: base, DataStart: base, options: d.options}
	rows := best.rows
	if d.options.NoHeader {
		layout.Header = buildPositionalNames(len(rows[0].cells), d.existing)
	} else {
		headerIndex, err := d.readHeader(layout, &best, head, base)
		if err != nil {
			return nil, err
		}
		rows = rows[headerIndex:]
	}
	hasUnquotedCell := slices.ContainsFunc(rows, func(row sampleRow) bool { return !row.allQuoted })
	layout.QuotesSignificant = len(layout.Header) == 1 || hasUnquotedCell
	if slices.ContainsFunc(rows[:min(2, len(rows))], func(row sampleRow) bool { return !row.allPadded }) {
		layout.padded = false
	}
	return layout, nil
}

// readHeader sets the layout's Header, HeaderOffset and DataStart, and returns the header's index in s.rows.
// s was read from head, which starts at the offset base in the file.
func (d detector) readHeader(layout *Layout, s *sample, head []byte, base int64) (index int, err error) {
	errorInRow := func(row sampleRow, err error) error { return d.source.AddLineNumber(base+int64(row.start), err) }
	if d.options.Skip == nil {
		index, err = s.findHeader(d.existing)
		if err != nil {
			return 0, errorInRow(s.rows[index], err)
		}
	}
	header, below := s.rows[index], s.rows[index+1:]
	layout.Header, layout.HeaderOffset = header.cells, base+int64(header.start)
	layout.DataStart = base + int64(header.end)
	if d.options.HeaderRows != nil {
		for _, row := range below[:min(*d.options.HeaderRows-1, len(below))] {
			if row.afterBlank && row.hasTypedValue() {
				return 0, errorInRow(row, errDataInHeaderRows)
			}
			layout.DataStart = base + int64(row.end)
		}
	} else if d.existing == nil && startsWithUnitsRow(below) {
		return 0, errorInRow(below[0], errPossibleUnitsRow)
	}
	line := head[header.start:header.end]
	if bytes.IndexByte(line, 0) >= 0 {
		return 0, fault.New(fault.Invalid, "the CSV's header contains a NUL byte; "+
			"if the file is UTF-16 add encoding=utf-16le, and otherwise check format=")
	}
	return index, d.source.CheckUTF8(line, layout.HeaderOffset)
}

var (
	errDataInHeaderRows = errors.New("header-rows= does not count empty rows, so it would drop this one, " +
		"which looks like data; lower it")
	errPossibleUnitsRow = errors.New("the row has text where the rows below have numbers or dates; " +
		"add header-rows=2 if it is part of the header, or header-rows=1 if it is data")
)

// skipPreamble returns the byte length of the lines that options.Skip excludes and of a spreadsheet's "sep=;"
// line. It also returns the delimiter, if options or that line give one.
func skipPreamble(head []byte, options Options) (length int, delimiter byte) {
	lineCount := 0
	delimiter = options.Delimiter
	if len(head) > 5 && bytes.HasPrefix(head, []byte("sep=")) && isLineBreak(head[5]) {
		lineCount, delimiter = 1, cmp.Or(delimiter, head[4])
	}
	if options.Skip != nil {
		lineCount = max(lineCount, *options.Skip)
	}
	for ; lineCount > 0 && length < len(head); lineCount-- {
		length = findCellEnd(head, length, '\n') + 1
		if length < len(head) && head[length-1] == '\r' && head[length] == '\n' {
			length++
		}
	}
	return min(length, len(head)), delimiter
}

func buildPositionalNames(width int, existing *iceberg.Schema) []string {
	names := make([]string, width)
	for i := range names {
		names[i] = PositionalName(i)
		if existing != nil && i < existing.NumFields() {
			names[i] = existing.Field(i).Name
		}
	}
	return names
}

// PositionalName returns the name of the unnamed column at index: column1, column2 and so on.
func PositionalName(index int) string { return fmt.Sprint("column", index+1) }
