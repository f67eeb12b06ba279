package csv

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

// ErrUnquotedCell reports an unquoted cell in a file whose sampled rows were fully quoted. The caller must set
// Layout.QuotesSignificant and read the file again, because "" then means the empty string and not null.
var ErrUnquotedCell = errors.New("the row has a cell without quotes, unlike the first rows")

// Reader iterates over the rows of one chunk. Every row has as many cells as the header.
type Reader struct {
	scanner
	header            []string
	null              string
	hasHeaderRow      bool
	quotesSignificant bool
}

// NewReader returns a reader of chunk, which must consist of complete rows. The reader modifies chunk.
func (l *Layout) NewReader(chunk []byte) *Reader {
	return &Reader{
		dialect:           l.dialect,
		data:              chunk,
		header:            l.Header,
		null:              l.options.Null,
		hasHeaderRow:      !l.options.NoHeader,
		quotesSignificant: l.QuotesSignificant,
	}
}

// Next advances to the next non-blank row, and reports whether there is one.
func (r *Reader) Next() (bool, error) {
	for r.hasMore() {
		if err := r.scanRow(); err != nil {
			return false, err
		}
		if r.isBlank(r.quotesSignificant) && !r.isSingleNull() {
			continue
		}
		if !r.quotesSignificant && !r.allQuoted() {
			return false, ErrUnquotedCell
		}
		if len(r.cells) != len(r.header) {
			return true, r.fitToHeader()
		}
		return true, nil
	}
	return false, nil
}

// RowOffset returns the offset of the current row in the chunk.
func (r *Reader) RowOffset() int64 { return int64(r.rowStart) }

// Cell returns the unescaped text of the cell at index. The result aliases the chunk.
func (r *Reader) Cell(index int) []byte { return r.cellText(r.cells[index]) }

// IsNull reports whether the cell at index equals Options.Null.
func (r *Reader) IsNull(index int) bool {
	c := r.cells[index]
	return int(c.end-c.start) == len(r.null) && (!c.quoted || !r.quotesSignificant) && string(r.cellText(c)) == r.null
}

// IsRepeatedHeader reports whether the row equals the header, as occurs in concatenated files.
func (r *Reader) IsRepeatedHeader() bool {
	last := len(r.header) - 1
	if string(r.Cell(last)) != r.header[last] || !r.hasHeaderRow {
		return false
	}
	for i, name := range r.header {
		if string(bytes.TrimSpace(bytes.TrimPrefix(r.Cell(i), []byte("\ufeff")))) != name {
			return false
		}
	}
	return true
}

// isSingleNull reports whether the row is a null in a single-column file, where a null is a blank line.
func (r *Reader) isSingleNull() bool { return len(r.header) == 1 && len(r.cells) == 1 && r.IsNull(0) }

// fitToHeader pads or truncates the row to the header's width. Only trailing empty cells may differ.
func (r *Reader) fitToHeader() error {
	width, cellCount := len(r.header), len(r.cells)
	for i := cellCount; i < width; i++ {
		if r.header[i] != "" {
			return fmt.Errorf("the row has %d cells and the header has %d, so column %q has no value; "+
				"the row starts with %s", cellCount, width, r.header[i], scalar.Quote(string(r.Cell(0))))
		}
		r.cells = append(r.cells, cell{})
	}
	for i := width; i < cellCount; i++ {
		if text := bytes.TrimSpace(r.Cell(i)); len(text) > 0 {
			return fmt.Errorf("the row has %d cells and the header has %d, so %s has no column; "+
				"quote values that contain %q", cellCount, width, scalar.Quote(string(text)), r.Delimiter)
		}
	}
	r.cells = r.cells[:width]
	return nil
}
