package csv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/restcatalog/restcatalog/internal/swar"
)

var (
	errUnclosedQuote  = errors.New("a quoted value is never closed")
	errTextAfterQuote = errors.New(`text follows a closing quote; inside a quoted value, write a quote as ""`)
)

// dialect is how a CSV file separates its cells.
type dialect struct {
	Delimiter byte
	// padded is true if a space that is not part of the value follows each delimiter.
	padded bool
}

// cell locates a value in a scanner's data.
type cell struct {
	start, end int32
	quoted     bool
}

// scanner splits CSV text into rows. It unescapes quotes in place. A row ends
// at LF, CR or both, and a quote inside an unquoted value is plain text.
type scanner struct {
	dialect
	data     []byte
	offset   int
	rowStart int // of the current row
	cells    []cell
}

func (s *scanner) hasMore() bool { return s.offset < len(s.data) }

func (s *scanner) cellText(c cell) []byte { return s.data[c.start:c.end] }

// maxRowCells bounds the memory of a row that consists only of delimiters.
const maxRowCells = 1 << 16

var errWideRow = fmt.Errorf("the row has too many cells (limit %d); "+
	"are the line breaks missing? Send a file with curl --data-binary, not -d", maxRowCells)

// scanRow reads one row into s.cells.
func (s *scanner) scanRow() (err error) {
	data, offset, cells := s.data, s.offset, s.cells[:0]
	s.rowStart = offset
	for ; len(cells) < maxRowCells; offset++ {
		for s.padded && offset < len(data) && data[offset] == ' ' {
			offset++
		}
		value := cell{start: int32(offset)}
		if offset < len(data) && data[offset] == '"' {
			value, offset, err = s.scanQuoted(offset)
			if err != nil {
				return err
			}
		} else {
			offset = findCellEnd(data, offset, s.Delimiter)
			value.end = int32(offset)
		}
		cells = append(cells, value)
		if offset == len(data) || data[offset] != s.Delimiter {
			if offset+1 < len(data) && data[offset] == '\r' && data[offset+1] == '\n' {
				offset++
			}
			s.offset, s.cells = min(offset+1, len(data)), cells
			return nil
		}
	}
	return errWideRow
}

// findCellEnd finds the next delimiter or line break, eight bytes at a time.
func findCellEnd(data []byte, offset int, delimiter byte) int {
	for offset+8 <= len(data) {
		word := binary.LittleEndian.Uint64(data[offset:])
		flags := swar.MatchEqual(word, delimiter) | swar.MatchBelow(word, '\r'+1)
		if flags == 0 {
			offset += 8
			continue
		}
		offset += bits.TrailingZeros64(flags) / 8
		if c := data[offset]; c == delimiter || isLineBreak(c) {
			return offset
		}
		offset++
	}
	for offset < len(data) && data[offset] != delimiter && !isLineBreak(data[offset]) {
		offset++
	}
	return offset
}

func isLineBreak(c byte) bool { return c == '\n' || c == '\r' }

// scanQuoted reads the value whose opening quote is at offset.
func (s *scanner) scanQuoted(offset int) (value cell, end int, err error) {
	data, from := s.data, offset+1
	to := from
	for offset = from; ; offset++ {
		length := bytes.IndexByte(data[offset:], '"')
		if length < 0 {
			return value, 0, errUnclosedQuote
		}
		if to != offset {
			copy(data[to:], data[offset:offset+length])
		}
		to, offset = to+length, offset+length+1
		if offset == len(data) || data[offset] != '"' {
			break
		}
		data[to] = '"'
		to++
	}
	for offset < len(data) && data[offset] == ' ' && s.Delimiter != ' ' {
		offset++
	}
	if offset < len(data) && data[offset] != s.Delimiter && !isLineBreak(data[offset]) {
		return value, 0, errTextAfterQuote
	}
	return cell{start: int32(from), end: int32(to), quoted: true}, offset, nil
}

// isBlank reports whether the row contains only delimiters and spaces.
func (s *scanner) isBlank(quotesSignificant bool) bool {
	for _, c := range s.cells {
		if (c.quoted && quotesSignificant) ||
			(c.end > c.start && (s.data[c.start] > ' ' || len(bytes.TrimSpace(s.cellText(c))) > 0)) {
			return false
		}
	}
	return true
}

func (s *scanner) allQuoted() bool {
	return !slices.ContainsFunc(s.cells, func(c cell) bool { return !c.quoted })
}

// allPadded reports whether the row has delimiters, and a space after each.
func (s *scanner) allPadded() bool {
	return len(s.cells) > 1 && !slices.ContainsFunc(s.cells[1:], func(c cell) bool {
		if c.quoted {
			c.start--
		}
		return s.data[c.start-1] != ' '
	})
}

// FindChunkEnd returns the end offset of the last complete row in data, which must start at a row boundary.
func (d dialect) FindChunkEnd(data []byte) (end int) {
	for offset := 0; ; {
		quoteOffset := len(data)
		if length := bytes.IndexByte(data[offset:], '"'); length >= 0 {
			quoteOffset = offset + length
		}
		for i := quoteOffset - 1; i >= offset; i-- {
			// A boundary between CR and LF would start the next chunk with an empty line.
			if isLineBreak(data[i]) && (data[i] != '\r' || i < len(data)-1) {
				end = i + 1
				break
			}
		}
		if quoteOffset == len(data) {
			return end
		}
		before := quoteOffset - 1
		for d.padded && before >= 0 && data[before] == ' ' {
			before--
		}
		offset = quoteOffset + 1
		if before >= 0 && data[before] != d.Delimiter && !isLineBreak(data[before]) {
			continue
		}
		for ; ; offset++ {
			length := bytes.IndexByte(data[offset:], '"')
			if length < 0 {
				return end
			}
			offset += length + 1
			if offset == len(data) || data[offset] != '"' {
				break
			}
		}
	}
}
