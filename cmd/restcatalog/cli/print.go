package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/go-faster/jx"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/text/width"
)

// escapeControl escapes the non-graphic characters of a user's text, which a terminal could interpret as control sequences.
func escapeControl(text string) string {
	if strings.IndexFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) < 0 {
		return text
	}
	quoted := strconv.QuoteToGraphic(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

func (c *client) printLine(format string, args ...any) error {
	_, err := fmt.Fprintln(c.env.Stdout, escapeControl(fmt.Sprintf(format, args...)))
	return err
}

// grid prints rows with their columns aligned.
type grid struct {
	rows   [][]string
	client *client
}

func (c *client) newGrid(headings ...any) *grid {
	g := &grid{client: c}
	if len(headings) > 0 {
		g.addRow(headings...)
	}
	return g
}

func (g *grid) addRow(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = escapeControl(fmt.Sprint(cell))
	}
	g.rows = append(g.rows, texts)
}

// flush prints the rows so far.
func (g *grid) flush() error {
	widths := map[int]int{}
	for _, row := range g.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], measureWidth(cell))
		}
	}
	var text bytes.Buffer
	for _, row := range g.rows {
		padding := 0
		for i, cell := range row {
			if cell != "" {
				text.WriteString(strings.Repeat(" ", padding) + cell)
				padding = 0
			}
			padding += widths[i] - measureWidth(cell) + 2
		}
		text.WriteByte('\n')
	}
	g.rows = nil
	_, err := text.WriteTo(g.client.env.Stdout)
	return err
}

// measureWidth counts a terminal's cells: two for an East Asian character, and none for a combining mark.
func measureWidth(text string) (cells int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			cells += 2
		default:
			cells++
		}
	}
	return cells
}

// printRows prints one row for each item.
func printRows[T any](c *client, items []T, cells func(T) []any, headings ...any) error {
	g := c.newGrid(headings...)
	for _, item := range items {
		g.addRow(cells(item)...)
	}
	return g.flush()
}

// printFields prints any JSON object as one line for each value, in the server's order.
func (c *client) printFields(object json.RawMessage) error {
	g := c.newGrid()
	var walk func(d *jx.Decoder, name string) error
	walk = func(d *jx.Decoder, name string) error {
		switch d.Next() {
		case jx.Object:
			return d.Obj(func(d *jx.Decoder, key string) error { return walk(d, strings.TrimPrefix(name+"."+key, ".")) })
		case jx.Array:
			return d.Arr(func(d *jx.Decoder) error { return walk(d, name) })
		}
		raw, err := d.Raw()
		g.addRow(formatField(name, formatCell(raw)))
		return err
	}
	if err := walk(jx.DecodeBytes(object), ""); err != nil {
		return err
	}
	return g.flush()
}

// formatField formats byte sizes and timestamps, which it recognizes by the field's name.
func formatField(name, value string) (string, string) {
	number, err := strconv.ParseInt(value, 10, 64)
	switch {
	case err != nil:
	case strings.Contains(name[strings.LastIndex(name, ".")+1:], "bytes"):
		return name, formatBytes(number)
	case strings.HasSuffix(name, "-ms") && number == 0:
		return strings.TrimSuffix(name, "-ms"), "never"
	case strings.HasSuffix(name, "-ms"):
		return strings.TrimSuffix(name, "-ms"), formatAge(number)
	}
	return name, value
}

// formatCell returns a JSON string's text, and any other value as it is written.
func formatCell(raw []byte) string {
	if text, err := jx.DecodeBytes(raw).Str(); err == nil {
		return text
	}
	return string(bytes.TrimSpace(raw))
}

func formatBytes(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func formatAge(milliseconds int64) string { return humanize.Time(time.UnixMilli(milliseconds)) }

// newProgressBar returns a bar that shows only in a terminal. A total of -1 is unknown.
func (c *client) newProgressBar(label string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(c.env.Stderr),
		progressbar.OptionSetVisibility(c.env.Interactive),
		progressbar.OptionSetDescription(escapeControl(label)),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)...)
}
