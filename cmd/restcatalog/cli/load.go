package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/sethvargo/go-retry"
)

type loadCommand struct {
	client
	tableArgument
	Files []string `arg:"" optional:"" name:"file" help:"CSV, NDJSON, JSON, Parquet or Arrow, each in a commit of its own. None, or -, is standard input."`

	Create    bool              `help:"Create the namespace and the table if they are missing."`
	Sort      string            `help:"A new table's sort order, such as 'user_id, ts DESC'." placeholder:"ORDER"`
	Partition string            `help:"A new table's partitioning, such as 'day(ts)'." placeholder:"SPEC"`
	Evolve    bool              `help:"Add the columns that the table lacks."`
	Format    string            `help:"csv, tsv, ndjson, json, parquet or arrow. The default is detected from the file's extension or first bytes."`
	Null      *string           `help:"The CSV text for null." placeholder:"TEXT"`
	Key       string            `help:"Any unique text. Repeating a command with the same key, within a day, adds no file twice."`
	Option    map[string]string `short:"o" mapsep:"none" help:"Any other parameter of the upload, such as date-order=dmy." placeholder:"NAME=VALUE"`
}

var (
	encodingsBySuffix = map[string]string{".gz": "gzip", ".zst": "zstd"}
	formatsBySuffix   = map[string]string{
		".csv": "csv", ".tsv": "tsv", ".ndjson": "ndjson", ".jsonl": "ndjson", ".json": "json",
		".parquet": "parquet", ".arrow": "arrow", ".arrows": "arrow",
	}
)

// loadBackoff waits 15.5 seconds in all, which is longer than a server's restart.
var loadBackoff = retry.WithMaxRetries(5, retry.NewExponential(500*time.Millisecond))

// source is a file to load, or standard input.
type source struct {
	path, label string
	// length is -1 for a stream, which can be read only once.
	length int64
}

// resolveSources validates every path first, so that a wrong one does not cause a partial load.
func (l *loadCommand) resolveSources() ([]source, error) {
	stdin := source{"-", "standard input", -1}
	if len(l.Files) == 0 {
		return []source{stdin}, nil
	}
	var sources []source
	for _, path := range l.Files {
		if path == stdin.path {
			if slices.Contains(sources, stdin) {
				return nil, errors.New("standard input can be read only once; give - once")
			}
			sources = append(sources, stdin)
			continue
		}
		switch info, err := os.Stat(path); {
		case err != nil:
			return nil, errors.New(escapeControl(err.Error()))
		case info.IsDir():
			return nil, fmt.Errorf("%s is a directory; pass its files, as in %s", escapeControl(path), escapeControl(filepath.Join(path, "*")))
		case info.Mode().IsRegular():
			sources = append(sources, source{path, escapeControl(path), info.Size()})
		default:
			sources = append(sources, source{path, escapeControl(path), -1})
		}
	}
	return sources, nil
}

func (l *loadCommand) Run(ctx context.Context) error {
	sources, err := l.resolveSources()
	if err != nil {
		return err
	}
	l.Key = cmp.Or(l.Key, rand.Text())
	for i, from := range sources {
		response, outcomeUnknown, err := l.sendWithRetries(ctx, from, fmt.Sprint(url.QueryEscape(l.Key), "-", i))
		switch {
		case err == nil:
		case outcomeUnknown:
			return fmt.Errorf("%s: %w\nit may have been loaded; repeat the whole command with --key=%s, and no row is added twice", from.label, err, l.Key)
		case i > 0:
			return fmt.Errorf("%s: %w\nthe files before it are loaded; resume from this file", from.label, err)
		default:
			return fmt.Errorf("%s: %w", from.label, err)
		}
		if err := printResponse(&l.client, response, func(inserted struct{ Rows int64 }) error {
			return l.printLine("%s: %s rows into %s", from.label, humanize.Comma(inserted.Rows), l.Table)
		}); err != nil {
			return err
		}
	}
	return nil
}

// sendWithRetries also reports whether a failed attempt may have been applied.
func (l *loadCommand) sendWithRetries(ctx context.Context, from source, key string) (response json.RawMessage, outcomeUnknown bool, err error) {
	isRetry := false
	response, err = retry.DoValue(ctx, loadBackoff, func(ctx context.Context) (json.RawMessage, error) {
		response, err := l.send(ctx, from, key)
		failure, ok := errors.AsType[*requestError](err)
		if !ok {
			return response, err
		}
		outcomeUnknown = outcomeUnknown || failure.outcomeUnknown
		// A server that was reachable in an earlier attempt is probably restarting.
		isTransient := failure.transient || (failure.unreachable && isRetry)
		if !isTransient || from.length < 0 {
			return nil, err
		}
		isRetry = true
		return nil, retry.RetryableError(err)
	})
	return response, outcomeUnknown, err
}

func (l *loadCommand) send(ctx context.Context, from source, key string) (json.RawMessage, error) {
	input := l.env.Stdin
	if from.path != "-" {
		file, err := os.Open(from.path)
		if err != nil {
			return nil, errors.New(escapeControl(err.Error()))
		}
		defer file.Close()
		input = file
	}
	header, plainName := http.Header{"Expect": {"100-continue"}, "Idempotency-Key": {key}}, strings.ToLower(from.path)
	if encoding := encodingsBySuffix[filepath.Ext(plainName)]; encoding != "" {
		header.Set("Content-Encoding", encoding)
		plainName = strings.TrimSuffix(plainName, filepath.Ext(plainName))
	}
	format := cmp.Or(l.Format, formatsBySuffix[filepath.Ext(plainName)])
	if format == "" {
		buffered := bufio.NewReader(input)
		start, err := buffered.Peek(64)
		if err != nil && err != io.EOF {
			return nil, err
		}
		input, format = buffered, detectFormat(start)
	}
	query := parameters{"create": l.Create, "sort": l.Sort, "partition": l.Partition, "evolve": l.Evolve, "null": l.Null, "format": format}
	for option, value := range l.Option {
		query[option] = &value
	}
	bar := l.newProgressBar(from.label, from.length, progressbar.OptionShowBytes(true))
	defer func() { _ = bar.Finish() }() // a rendering error does not affect the result
	response, err := l.api.Fetch(ctx, "POST", query.appendTo(l.Table.path("/rows")), io.TeeReader(input, bar), header)
	return response, l.explainError(ctx, err)
}

func detectFormat(start []byte) string {
	text := strings.Join(strings.Fields(string(start)), "")
	switch {
	case bytes.HasPrefix(start, []byte("PAR1\x15")):
		return "parquet"
	case bytes.HasPrefix(start, []byte("ARROW1\x00")), bytes.HasPrefix(start, []byte("\xff\xff\xff\xff")):
		return "arrow"
	case strings.HasPrefix(text, `{"`), strings.HasPrefix(text, "[{"):
		return "json"
	}
	return "csv"
}
