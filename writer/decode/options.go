package decode

import (
	"fmt"
	"mime"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/syntax"
	"github.com/restcatalog/restcatalog/writer/decode/csv"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// Format is the format of a request body, as given by the format parameter.
type Format string

// The formats.
const (
	CSV     Format = "csv"
	NDJSON  Format = "ndjson"
	JSON    Format = "json"
	Parquet Format = "parquet"
	Arrow   Format = "arrow"
)

// IsText reports whether the format is CSV or JSON.
func (f Format) IsText() bool { return f != Parquet && f != Arrow }

var formatsByName = map[string]Format{
	"csv": CSV, "tsv": CSV, "ndjson": NDJSON, "jsonl": NDJSON, "json": JSON, "parquet": Parquet, "arrow": Arrow,
}

var formatsByMediaType = map[string]Format{
	"text/csv":                            CSV,
	"text/tab-separated-values":           CSV,
	"application/x-ndjson":                NDJSON,
	"application/jsonl":                   NDJSON,
	"application/json":                    JSON,
	"application/vnd.apache.parquet":      Parquet,
	"application/vnd.apache.arrow.stream": Arrow,
	"application/vnd.apache.arrow.file":   Arrow,
}

// Options configure how a body is decoded. Only Format is required.
type Options struct {
	Format   Format
	Encoding encoding.Encoding // of text without a byte-order mark; nil is UTF-8

	CSV     csv.Options
	Decimal byte // '.' or ','; 0 detects it

	DateOrder textvalue.DateOrder
	Epoch     int64 // ticks per second of numeric timestamps; 0 rejects them

	Types map[string]iceberg.Type // for new columns, in place of inference
}

// OptionNames are the query parameters that ParseOptions reads.
var OptionNames = []string{
	"format", "encoding", "null", "delimiter", "skip", "header", "header-rows", "footer-rows", "decimal", "date-order",
	"epoch", "types",
}

// ParseOptions reads the options of an HTTP request.
func ParseOptions(query url.Values, contentType, contentEncoding string) (options Options, err error) {
	mediaType, parameters, _ := mime.ParseMediaType(contentType) // an invalid value matches no format
	options.Format = formatsByMediaType[mediaType]
	requested := fmt.Sprintf("Content-Type %q", contentType)
	if query.Has("format") {
		options.Format = formatsByName[strings.ToLower(query.Get("format"))]
		requested = "format=" + scalar.Quote(query.Get("format"))
	}
	if options.Format == "" {
		return options, fault.New(fault.UnsupportedMedia,
			"cannot read rows with %s; add format=csv, ndjson, json, parquet or arrow "+
				"to the URL, or send a header such as -H 'Content-Type: text/csv' with --data-binary @FILE", requested)
	}
	if !slices.Contains([]string{"", "identity", "gzip", "x-gzip", "zstd"}, strings.ToLower(contentEncoding)) {
		return options, fault.New(fault.UnsupportedMedia, "cannot read Content-Encoding %q; use gzip or zstd",
			contentEncoding)
	}
	charset := parameters["charset"]
	if query.Has("encoding") {
		charset = query.Get("encoding")
	}
	if charset != "" {
		options.Encoding, err = htmlindex.Get(charset)
		if err != nil {
			return options, fault.New(fault.Invalid, "the encoding %s is unknown; try utf-8, utf-16le or windows-1252",
				scalar.Quote(charset))
		}
	}
	options.CSV.Null = query.Get("null")
	lineOptions := map[string]**int{
		"skip": &options.CSV.Skip, "header-rows": &options.CSV.HeaderRows, "footer-rows": &options.CSV.FooterRows,
	}
	for name, option := range lineOptions {
		if !query.Has(name) {
			continue
		}
		lines, err := strconv.Atoi(query.Get(name))
		inRange := lines >= 0
		if name == "header-rows" {
			inRange = lines >= 1 && lines <= csv.MaxHeaderRows
		}
		if err != nil || !inRange {
			return options, fault.New(fault.Invalid, "%s=%s is not a valid number of lines",
				name, scalar.Quote(query.Get(name)))
		}
		*option = &lines
	}
	parseEnumOption(query, "delimiter", &options.CSV.Delimiter, &err, "comma, semicolon, tab, pipe, colon or space",
		map[string]byte{
			",": ',', "comma": ',', ";": ';', "semicolon": ';', "\t": '\t', `\t`: '\t', "tab": '\t',
			"|": '|', "pipe": '|', ":": ':', "colon": ':', " ": ' ', "space": ' ',
		})
	parseEnumOption(query, "header", &options.CSV.NoHeader, &err, "true or false",
		map[string]bool{"true": false, "false": true})
	parseEnumOption(query, "decimal", &options.Decimal, &err, "point or comma",
		map[string]byte{".": '.', "point": '.', ",": ',', "comma": ','})
	parseEnumOption(query, "date-order", &options.DateOrder, &err, "dmy, mdy or ymd",
		map[string]textvalue.DateOrder{
			"dmy": textvalue.DayFirst,
			"mdy": textvalue.MonthFirst,
			"ymd": textvalue.YearFirst,
		})
	parseEnumOption(query, "epoch", &options.Epoch, &err, "s, ms, us or ns",
		map[string]int64{"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9})
	if query.Has("header") && options.CSV.Skip == nil {
		options.CSV.Skip = new(0)
	}
	if err == nil && query.Has("types") {
		options.Types, err = parseTypes(query.Get("types"))
	}
	return options, err
}

// parseEnumOption sets option to the entry of values that the query parameter selects, or sets err.
func parseEnumOption[T any](
	query url.Values, name string, option *T, err *error, expected string, values map[string]T,
) {
	if !query.Has(name) {
		return
	}
	var ok bool
	*option, ok = values[strings.ToLower(query.Get(name))]
	if !ok {
		*err = fault.New(fault.Invalid, "%s=%s must be %s", name, scalar.Quote(query.Get(name)), expected)
	}
}

var typeDeclaration = regexp.MustCompile(`^(.+?)\s*:\s*(\w+(?:\([^)]*\)|\[\d+\])?)$`)

// parseTypes parses a list such as "zip:string,amount:decimal(9,2)".
func parseTypes(list string) (map[string]iceberg.Type, error) {
	types := map[string]iceberg.Type{}
	for _, item := range syntax.SplitNames(list) {
		match := typeDeclaration.FindStringSubmatch(item)
		if match == nil {
			return nil, fault.New(fault.Invalid,
				"types= must be a list such as zip:string,amount:decimal(9,2); cannot read %s", scalar.Quote(item))
		}
		column, typeName := match[1], match[2]
		typ, err := scalar.ParseType(strings.ToLower(typeName))
		if err != nil {
			return nil, fault.New(fault.Invalid, "types= for column %q: %w", column, err)
		}
		types[column] = typ
	}
	return types, nil
}

// newCharsetDecoder returns a transformer to UTF-8. UTF-8 input is not transformed, so that an invalid byte is reported
// and not replaced.
func (o *Options) newCharsetDecoder() transform.Transformer {
	if o.Encoding == nil || o.Encoding == unicode.UTF8 {
		return transform.Nop
	}
	return o.Encoding.NewDecoder()
}
