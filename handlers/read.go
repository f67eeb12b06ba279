package handlers

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/reader/rowformat"
)

func (s *Server) readRoutes() []route {
	return []route{
		{
			method: http.MethodGet, pattern: apiTable + "/rows", operation: "read_rows",
			access: requireOnTable(auth.Read), serve: s.readRows, heavy: true,
		},
		{
			method: http.MethodGet, pattern: apiTable + "/check", operation: "check_table",
			access: requireOnTable(auth.Read), serve: s.checkTable, heavy: true,
		},
	}
}

func (s *Server) readRows(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "where", "select", "limit", "ordered", "snapshot-id", "ref", "as-of", "format", "verbatim")
	request := reader.ReadRequest{
		Where: q.Get("where"), Select: q.Get("select"), Ordered: q.Bool("ordered", false), At: parseVersion(q),
		Limit: parseParam(q, "limit", nil, parseLimit, "a whole number that is not negative"),
	}
	if err := q.Err(); err != nil {
		return err
	}
	format, err := parseFormat(r)
	if err != nil {
		return err
	}
	request.ConsumerBytes = format.MemoryBytes()
	schema, rows, err := s.services.Reader.Read(r.Context(), parseTable(r), request)
	if err != nil {
		return err
	}
	return s.writeRows(w, r, format, schema, rows)
}

func parseLimit(text string) (*int64, error) {
	limit, err := strconv.ParseUint(text, 10, 63)
	return new(int64(limit)), err
}

// parseVersion reads the parameters snapshot-id, ref and as-of.
func parseVersion(q *query) (version reader.Version) {
	if q.Has("snapshot-id") {
		version.SnapshotID = new(q.Int("snapshot-id", 0))
	}
	if q.Has("ref") {
		version.Ref = new(q.Get("ref"))
	}
	version.AsOf = parseParam(q, "as-of",
		nil, parseInstant, "a time such as 2026-01-31T12:00:00Z, or milliseconds since 1970")
	return version
}

func parseInstant(text string) (*time.Time, error) {
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
		return new(time.UnixMilli(millis)), nil
	}
	timestamp, err := scalar.ParseTimestamp(text)
	return new(time.Unix(timestamp.Seconds, int64(timestamp.Nanos))), err
}

// parseFormat returns the format that the parameters format and verbatim, or the Accept header, select.
func parseFormat(r *http.Request) (rowformat.Format, error) {
	q := parseQuery(r)
	format, err := rowformat.Negotiate(q.Get("format"), r.Header.Get("Accept"))
	format.Verbatim = q.Bool("verbatim", false)
	return format, errors.Join(err, q.Err())
}

func (s *Server) writeRows(
	w http.ResponseWriter, r *http.Request, format rowformat.Format, schema *iceberg.Schema, rows batch.Stream,
) error {
	w.Header().Set("Content-Type", format.ContentType())
	w.Header().Add("Vary", "Accept")
	format.SpillDir = s.services.SpillDir
	return rowformat.Write(r.Context(), w, format, schema, rows)
}

func (s *Server) checkTable(w http.ResponseWriter, r *http.Request) error {
	report, err := s.services.Maintenance.Check(r.Context(), parseTable(r))
	return writeResult(w, report, err)
}
