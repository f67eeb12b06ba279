package csv

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// isTypedValue reports whether a cell is a number, date or time.
func isTypedValue(text string) bool {
	var stats textvalue.TypeStats
	stats.AddCell([]byte(text), &textvalue.Format{})
	return stats.Kinds&^(textvalue.KindText|textvalue.KindNonFinite|textvalue.KindBool) != 0
}

func (r sampleRow) hasTypedValue() bool { return slices.ContainsFunc(r.cells, isTypedValue) }

func (s *sample) countTypedCells() (count int) {
	for _, text := range s.rows[len(s.rows)-1].cells {
		if isTypedValue(text) {
			count++
		}
	}
	return count
}

// findHeader returns the index of the header row. The rows above it are dropped, so they must be unambiguous title
// rows. With an error, it returns the index of the offending row.
func (s *sample) findHeader(existing *iceberg.Schema) (int, error) {
	index, matchCount := s.matchColumnNames(existing)
	if matchCount == 0 {
		index = s.countTitleRows()
	}
	above, header, below := s.rows[:index], s.rows[index], s.rows[index+1:]
	if matchCount > 0 {
		complete := slices.IndexFunc(above,
			func(row sampleRow) bool { return row.nonEmptyCount >= header.nonEmptyCount })
		if complete >= 0 && header.nonEmptyCount > 1 && !header.afterBlank {
			return complete, fmt.Errorf("a complete row precedes the header; %s", headerHint)
		}
		return index, nil
	}
	if len(above) > 0 {
		multipleCellsAbove := slices.ContainsFunc(above, func(row sampleRow) bool { return row.nonEmptyCount > 1 })
		if header.hasTypedValue() && !multipleCellsAbove && s.widthCount == 1 {
			return 0, nil // a single column with an extra delimiter, which decoding reports
		}
		headerIsDistinct := header.afterBlank || slices.ContainsFunc(below, sampleRow.hasTypedValue)
		firstIsPaddedTitle := len(above[0].cells) == s.width && above[0].nonEmptyCount <= 1
		if header.hasTypedValue() || (!headerIsDistinct && !firstIsPaddedTitle) {
			return 0, fmt.Errorf("the row has fewer cells than the rows below, and may be a title or a header; "+
				"quote values that contain %q, set delimiter=, or %s", s.Delimiter, headerHint)
		}
	}
	if typed := slices.IndexFunc(header.cells, isTypedValue); typed >= 0 {
		value := scalar.Quote(header.cells[typed])
		return index, fmt.Errorf("the header contains %s, which looks like data; %s", value, headerHint)
	}
	if startsWithSeparateHeader(below) {
		return index, fmt.Errorf("the row may be a title or a header; %s", headerHint)
	}
	return index, nil
}

const headerHint = "add skip=N with the number of lines above the header (skip=0 if this is it), " +
	"or header=false if there is none"

// startsWithSeparateHeader reports whether rows starts with a blank line, a row of text and then a row of data.
func startsWithSeparateHeader(rows []sampleRow) bool {
	if len(rows) < 2 {
		return false
	}
	return rows[0].afterBlank && !rows[0].hasTypedValue() && !rows[1].afterBlank && rows[1].hasTypedValue()
}

// countTitleRows returns the number of leading rows that are titles.
func (s *sample) countTitleRows() (count int) {
	maxNonEmpty := 0
	for _, row := range s.rows {
		if len(row.cells) == s.width {
			maxNonEmpty = max(maxNonEmpty, row.nonEmptyCount)
		}
	}
	for count < min(len(s.rows)-1, MaxHeaderRows) && isTitle(s.rows[count], s.width, maxNonEmpty) {
		count++
	}
	return count
}

// isTitle reports whether row has too few non-empty cells to be the header of rows that have up to maxNonEmpty.
func isTitle(row sampleRow, width, maxNonEmpty int) bool {
	if strings.HasPrefix(row.cells[0], "# ") && len(row.cells) != width {
		return true
	}
	if len(row.cells) < width {
		return row.nonEmptyCount < maxNonEmpty
	}
	return row.cells[0] != "" && row.nonEmptyCount < maxNonEmpty &&
		(row.nonEmptyCount == 1 || row.nonEmptyCount*2 <= maxNonEmpty)
}

// startsWithUnitsRow reports whether rows[0] is a second header row, such as units: it has text in columns that are
// otherwise typed.
func startsWithUnitsRow(rows []sampleRow) bool {
	if len(rows) < 3 || rows[0].hasTypedValue() {
		return false
	}
	typed, hasText := 0, false
	for i, text := range rows[0].cells {
		if isTypedColumn(rows[1:], i) {
			typed, hasText = typed+1, hasText || !textvalue.IsNullMarker([]byte(text))
		}
	}
	return typed > 1 && hasText
}

// isTypedColumn reports whether a column has at least two numbers, dates or times, and otherwise only nulls.
func isTypedColumn(rows []sampleRow, column int) bool {
	typed := 0
	for _, row := range rows {
		if column < len(row.cells) && isTypedValue(row.cells[column]) {
			typed++
		} else if column >= len(row.cells) || !textvalue.IsNullMarker([]byte(row.cells[column])) {
			return false
		}
	}
	return typed > 1
}
