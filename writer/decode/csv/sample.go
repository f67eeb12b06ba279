package csv

import (
	"bytes"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

var delimiters = []byte{',', ';', '\t', '|'}

// sampleRow is one non-blank row of a sample.
type sampleRow struct {
	cells         []string
	nonEmptyCount int // number of non-empty cells
	start, end    int
	afterBlank    bool
	allQuoted     bool
	allPadded     bool
}

// sample is the start of the file, parsed with one dialect.
type sample struct {
	dialect
	rows       []sampleRow
	width      int // most frequent cell count
	widthCount int // number of rows with that cell count
	err        error
	errOffset  int
}

func readSample(head []byte, complete bool, d dialect) sample {
	result := sample{dialect: d}
	s := scanner{dialect: d, data: bytes.Clone(head)}
	widths := map[int]int{}
	for afterBlank := false; s.hasMore() && len(result.rows) < SampleRows; {
		if err := s.scanRow(); err != nil || (!complete && !s.hasMore()) {
			if complete || err != errUnclosedQuote {
				result.err, result.errOffset = err, s.rowStart
			}
			break
		}
		if s.isBlank(false) {
			afterBlank = true
			continue
		}
		row := sampleRow{
			cells:      make([]string, len(s.cells)),
			start:      s.rowStart,
			end:        s.offset,
			afterBlank: afterBlank,
			allQuoted:  s.allQuoted(),
			allPadded:  s.allPadded(),
		}
		for i, c := range s.cells {
			row.cells[i] = string(bytes.TrimSpace(s.cellText(c)))
			row.nonEmptyCount += min(len(row.cells[i]), 1)
		}
		result.rows, afterBlank = append(result.rows, row), false
		width := len(row.cells)
		widths[width]++
		if result.width <= 1 || (width > 1 && widths[width] >= result.widthCount) {
			result.width, result.widthCount = width, widths[width]
		}
	}
	return result
}

// detectDelimiter returns the sample for the best delimiter: the one with which a row matches the most table columns,
// or else the one that gives the most rows the same width.
func detectDelimiter(head []byte, complete bool, delimiter byte, existing *iceberg.Schema) (sample, error) {
	read := func(delimiter byte) sample {
		return readSample(head, complete, dialect{Delimiter: delimiter, padded: delimiter != ' '})
	}
	if delimiter != 0 {
		return read(delimiter), nil
	}
	var best sample
	var bestScore []int
	var tiedDelimiter byte
	for _, delimiter := range delimiters {
		if bestScore != nil && bytes.IndexByte(head, delimiter) < 0 {
			continue
		}
		candidate := read(delimiter)
		_, matchCount := candidate.matchColumnNames(existing)
		// Scores compare lexicographically: matching names, rows of equal width, typed cells, absence of errors.
		score := []int{matchCount, 0, 0, 0}
		if candidate.width > 1 &&
			(candidate.widthCount > 1 || len(candidate.rows) == 1 || len(candidate.rows[0].cells) > 1) {
			score[1], score[2] = candidate.widthCount, candidate.countTypedCells()
		}
		if candidate.err == nil {
			score[3] = 1
		}
		switch order := slices.Compare(score, bestScore); {
		case order > 0:
			best, bestScore, tiedDelimiter = candidate, score, 0
		case order == 0 && score[1] > 0:
			tiedDelimiter = delimiter
		}
	}
	if tiedDelimiter != 0 {
		return best, fault.New(fault.Invalid,
			"both %q and %q could separate the CSV's columns; add delimiter=comma, semicolon, tab or pipe",
			best.Delimiter, tiedDelimiter)
	}
	return best, nil
}

// matchColumnNames returns the index of the first row that matches the most table column names, and the number of
// matches.
func (s *sample) matchColumnNames(existing *iceberg.Schema) (best, matchCount int) {
	if existing == nil {
		return 0, 0
	}
	names := make(map[string]bool, existing.NumFields())
	for _, field := range existing.Fields() {
		names[textvalue.FoldName(field.Name)] = true
	}
	for index, row := range s.rows[:min(len(s.rows), MaxHeaderRows)] {
		count := 0
		for _, text := range row.cells {
			if names[textvalue.FoldName(text)] {
				count++
			}
		}
		if count > matchCount {
			best, matchCount = index, count
		}
		if count == row.nonEmptyCount && len(row.cells) >= s.width && count > 1 {
			break
		}
	}
	return best, matchCount
}
