package csv

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
)

var totalLabels = []string{"total", "totals", "grand total", "sum"}

// findDataEnd returns the offset at which the footer starts, or the file's size if there is none.
func (d detector) findDataEnd(layout *Layout) (int64, error) {
	tailBytes := int64(2048)
	if d.options.FooterRows != nil {
		tailBytes = sampleBytes
	}
	size := d.source.Size()
	tailOffset := max(layout.DataStart, size-tailBytes)
	tail, err := d.source.ReadRange(tailOffset, tailBytes)
	if err != nil || len(tail) == 0 {
		return size, err
	}
	if d.options.FooterRows == nil {
		return size, d.checkNoTotalsRow(layout, tail, tailOffset)
	}
	for dropped := 0; dropped < *d.options.FooterRows && len(tail) > 0; dropped++ {
		tail = tail[:layout.findLastLine(tail)]
		if len(tail) == 0 && tailOffset > layout.DataStart {
			return 0, fault.New(fault.Invalid, "footer-rows= exceeds the limit of %d KiB", sampleBytes>>10)
		}
	}
	return tailOffset + int64(len(tail)), nil
}

// findLastLine returns the start offset of the last non-blank line in text.
func (d dialect) findLastLine(text []byte) int {
	return bytes.LastIndexAny(bytes.TrimRight(text, "\r\n "+string(d.Delimiter)), "\r\n") + 1
}

// checkNoTotalsRow rejects a last row that appears to contain totals, which would double every sum.
func (d detector) checkNoTotalsRow(layout *Layout, tail []byte, tailOffset int64) error {
	lineStart := layout.findLastLine(tail)
	lower := bytes.ToLower(tail[lineStart:])
	mayHaveLabel := bytes.Contains(lower, []byte("total")) || bytes.Contains(lower, []byte("sum"))
	if lineStart == 0 || !mayHaveLabel {
		return nil
	}
	rows := readSample(tail[lineStart:], true, layout.dialect).rows
	if len(rows) != 1 || !rows[0].hasTypedValue() {
		return nil
	}
	row := rows[0]
	if d.existing != nil && row.nonEmptyCount == len(layout.Header) {
		return nil
	}
	label := row.cells[slices.IndexFunc(row.cells, func(text string) bool { return text != "" })]
	if !slices.Contains(totalLabels, strings.ToLower(strings.TrimSuffix(label, ":"))) {
		return nil
	}
	return d.source.AddLineNumber(tailOffset+int64(lineStart),
		fmt.Errorf("the last row starts with %q; add footer-rows=1 to drop it, or footer-rows=0 if it is data", label))
}
