package handlers

import (
	"net/http"
	"strconv"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/reader"
)

// inlinedRowRoutes let an operator export and discard rows that cannot be flushed.
func (s *Server) inlinedRowRoutes() []route {
	const pattern = apiTable + "/inlined-rows"
	return []route{
		{
			method: http.MethodGet, pattern: pattern, operation: "export_inlined_rows",
			access: requireOnTable(auth.Read), serve: s.exportInlinedRows, heavy: true,
		},
		{
			method: http.MethodDelete, pattern: pattern, operation: "discard_inlined_rows",
			access: requireOnTable(auth.Admin), serve: s.discardInlinedRows, idempotent: true,
		},
	}
}

const lastBatchHeader = "Restcatalog-Last-Batch"

func (s *Server) exportInlinedRows(w http.ResponseWriter, r *http.Request) error {
	if err := parseQuery(r, "format", "verbatim").Err(); err != nil {
		return err
	}
	format, err := parseFormat(r)
	if err != nil {
		return err
	}
	schema, rows, lastBatch, err := s.services.Reader.ReadInlined(r.Context(), parseTable(r),
		reader.ReadRequest{ConsumerBytes: format.MemoryBytes()})
	if err != nil {
		return err
	}
	w.Header().Set(lastBatchHeader, strconv.FormatInt(lastBatch, 10))
	return s.writeRows(w, r, format, schema, rows)
}

func (s *Server) discardInlinedRows(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "last-batch", "dry-run")
	lastBatch, dryRun := q.Int("last-batch", 0), q.Bool("dry-run", false)
	if !q.Has("last-batch") {
		q.fail("last-batch is required: export the rows with GET, and pass the value of its %s header", lastBatchHeader)
	}
	if q.Err() != nil {
		return q.Err()
	}
	rowCount, err := s.services.Tables.DiscardInlined(r.Context(), parseTable(r), lastBatch, dryRun)
	return writeResult(w, map[string]any{"dry-run": dryRun, "rows": rowCount}, err)
}
