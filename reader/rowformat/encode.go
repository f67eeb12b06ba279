// Package rowformat encodes batches as NDJSON, JSON, CSV, Arrow IPC or Parquet.
//
// Values in text are in Iceberg's JSON single-value form, which uploads also
// accept. If the input fails before any output has been sent, nothing is written.
// If it fails later, the output is made invalid in its format, so that no
// reader mistakes it for a complete response.
package rowformat

import (
	"bufio"
	"context"
	"io"
	"mime"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

// Format is an output format with its options.
type Format struct {
	// Name is the value of the format parameter, and the file extension.
	Name      string
	MediaType string
	// Verbatim disables the escaping of CSV text that a spreadsheet would evaluate as a formula.
	Verbatim bool
	// SpillDir is the directory for a large Parquet footer.
	// Empty means the system's temporary directory.
	SpillDir string
}

// The supported formats.
var (
	NDJSON  = Format{Name: "ndjson", MediaType: "application/x-ndjson"}
	JSON    = Format{Name: "json", MediaType: "application/json"}
	CSV     = Format{Name: "csv", MediaType: "text/csv"}
	Arrow   = Format{Name: "arrow", MediaType: "application/vnd.apache.arrow.stream"}
	Parquet = Format{Name: "parquet", MediaType: "application/vnd.apache.parquet"}
)

// formats lists the default first.
var formats = []Format{NDJSON, JSON, CSV, Arrow, Parquet}

const formatHint = "use format=ndjson, json, csv, arrow or parquet"

// Negotiate returns the format with the given name or, if that is empty, the one that an Accept header prefers.
func Negotiate(name, accept string) (Format, error) {
	if name != "" {
		for _, format := range formats {
			if strings.EqualFold(name, format.Name) {
				return format, nil
			}
		}
		return Format{}, fault.New(fault.Invalid, "unknown format %s; %s", scalar.Quote(name), formatHint)
	}
	if strings.TrimSpace(accept) == "" {
		return formats[0], nil
	}
	var best Format
	var bestPreference preference
	for _, format := range formats {
		if p := findPreference(format.MediaType, accept); p.isAbove(bestPreference) {
			best, bestPreference = format, p
		}
	}
	if bestPreference.quality == 0 {
		return Format{}, fault.New(fault.Unsupported, "no supported media type in Accept %s; %s",
			scalar.Quote(accept), formatHint)
	}
	return best, nil
}

type preference struct {
	quality     float64
	specificity int // of the media range that set quality
}

func (p preference) isAbove(other preference) bool {
	if p.quality != other.quality {
		return p.quality > other.quality
	}
	return p.specificity > other.specificity
}

func findPreference(mediaType, accept string) (found preference) {
	mainType, _, _ := strings.Cut(mediaType, "/")
	specificities := map[string]int{"*/*": 1, mainType + "/*": 2, mediaType: 3}
	for item := range strings.SplitSeq(accept, ",") {
		accepted, parameters, _ := mime.ParseMediaType(item) // a malformed one matches nothing
		if specificities[accepted] > found.specificity {
			found = preference{1, specificities[accepted]}
			if quality, err := strconv.ParseFloat(parameters["q"], 64); err == nil {
				found.quality = max(quality, 0)
			}
		}
	}
	return found
}

// ContentType returns the value of the Content-Type header.
func (f Format) ContentType() string {
	if f.Name == CSV.Name {
		return f.MediaType + "; charset=utf-8"
	}
	return f.MediaType
}

// MemoryBytes estimates Write's peak memory.
func (f Format) MemoryBytes() int64 {
	if f.Name == Parquet.Name {
		return parquetwrite.WriteMemoryBytes
	}
	const copies = 4 // a task's rows, and their text, which is larger
	return int64(getTextWorkerCount()) * copies * taskBytes
}

// outputBufferBytes is buffered before the first write, so that an early error can still set the HTTP status.
const outputBufferBytes = 32 << 10

// Write writes rows of the given schema, whose string and binary columns may be dictionaries.
func Write(ctx context.Context, w io.Writer, format Format, schema *iceberg.Schema, rows batch.Stream) error {
	counter := &countingWriter{Writer: w}
	out := bufio.NewWriterSize(counter, outputBufferBytes)
	var err error
	var errorPrefix string // opens a token that is never closed
	switch format.Name {
	case Parquet.Name: // a file with no footer is already invalid
		err = parquetwrite.WriteWithSpillDir(out, schema, nil, rows, format.SpillDir)
	case Arrow.Name:
		err, errorPrefix = writeArrow(out, schema, rows), arrowErrorPrefix
	case CSV.Name:
		err, errorPrefix = writeText(ctx, out, newCSVLayout(schema, format.Verbatim), rows), `"`
	default:
		err, errorPrefix = writeText(ctx, out, newJSONLayout(schema, format.Name == JSON.Name), rows), `{"error":"`
	}
	if err == nil {
		return out.Flush()
	}
	if counter.bytes > 0 {
		message := "this answer is incomplete"
		if fault.KindOf(err) != fault.Internal {
			message += ": " + strings.NewReplacer(`"`, "'", "\n", " ").Replace(err.Error())
		}
		_, _ = out.WriteString(errorPrefix + message) // err takes precedence over a write error
		_ = out.Flush()
	}
	return err
}

type countingWriter struct {
	io.Writer
	bytes int64
}

func (c *countingWriter) Write(data []byte) (int, error) {
	c.bytes += int64(len(data))
	return c.Writer.Write(data)
}
