package json

import (
	"bytes"
	"errors"
)

// Space is the set of JSON white space characters.
const Space = " \t\r\n"

// FindChunkEnd returns the end offset of the last complete row in data, or 0. isArray is true if the rows are
// the elements of one array; each chunk of those starts with the bracket or with a comma.
func FindChunkEnd(data []byte, isArray bool) int {
	if isArray {
		return findLastBoundary(data[1:], ',')
	}
	// A string cannot contain a line break, and nested objects are separated by a comma,
	// so "}\n{" is always a row boundary.
	for offset := len(data); ; {
		offset = bytes.LastIndex(data[:offset], []byte("\n{"))
		if offset < 0 {
			return findLastBoundary(data, '}')
		}
		if bytes.HasSuffix(bytes.TrimRight(data[:offset], Space), []byte("}")) {
			return offset
		}
	}
}

// findLastBoundary returns the offset after the last terminator at nesting depth 0, or 0.
func findLastBoundary(data []byte, terminator byte) (boundary int) {
	depth := 0
	for offset := 0; offset < len(data); offset++ {
		switch data[offset] {
		case '"':
			for offset++; offset < len(data) && data[offset] != '"'; offset++ {
				if data[offset] == '\\' {
					offset++
				}
			}
			continue
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		if depth == 0 && data[offset] == terminator {
			boundary = offset + 1
		}
	}
	return boundary
}

// Rows iterates over the rows of a chunk. After each call of Next, the caller must read one value from Scanner.
type Rows struct {
	Scanner
	isArray, isLastChunk bool
}

// NewRows returns an iterator over a chunk that FindChunkEnd delimited.
func NewRows(chunk []byte, isArray, isLastChunk bool) *Rows {
	return &Rows{data: chunk, isArray: isArray, isLastChunk: isLastChunk}
}

// Next advances to the next row, and reports whether there is one.
func (r *Rows) Next() (bool, error) {
	switch {
	case !r.isArray:
		return !r.AtEnd(), nil
	case r.AtEnd() && !r.isLastChunk:
		return false, nil
	case r.offset == 0 && r.Accept('[') && r.peek() != ']', r.Accept(','):
		return true, nil
	case !r.Accept(']'):
		return false, r.newSyntaxError("a comma or ]")
	case !r.AtEnd() || !r.isLastChunk:
		return false, errors.New("text follows the end of the array")
	}
	return false, nil
}
