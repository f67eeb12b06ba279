package handlers

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/idempotency"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/writer"
	"github.com/restcatalog/restcatalog/writer/decode"
)

func (s *Server) ingestRoutes() []route {
	return []route{
		{
			method: "POST", pattern: apiTable + "/rows", operation: "insert_rows",
			access: requireOnTable(auth.Write), serve: s.insertRows,
			idempotent: true, maxBodyBytes: s.services.Uploads.MaxBytes,
		},
		{
			method: "POST", pattern: apiTable + "/flush", operation: "flush_table",
			access: requireOnTable(auth.Write), serve: s.flushTable,
		},
	}
}

var insertParameters = slices.Concat([]string{"create", "evolve", "sort", "partition", "format-version"},
	decode.OptionNames)

func (s *Server) insertRows(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, insertParameters...)
	request := writer.Request{
		Table: parseTable(r), Create: q.Bool("create", false), Evolve: q.Bool("evolve", false),
		FormatVersion: int(q.Int("format-version", 0)),
		Record: func(result writer.Result) ([]db.Statement, error) {
			body, _ := json.Marshal(result) // a number and a boolean
			return idempotency.Statements(r.Context(), http.StatusOK, body)
		},
	}
	if q.Has("format-version") && (request.FormatVersion < 1 || request.FormatVersion > tablemeta.MaxFormatVersion) {
		q.fail("format-version must be from 1 to %d", tablemeta.MaxFormatVersion)
	}
	if q.Has("sort") {
		request.Sort = new(q.Get("sort"))
	}
	if q.Has("partition") {
		request.Partition = new(q.Get("partition"))
	}
	if q.Err() != nil {
		return q.Err()
	}
	options, err := decode.ParseOptions(q.Values, r.Header.Get("Content-Type"), r.Header.Get("Content-Encoding"))
	if err != nil {
		return err
	}
	upload, release, err := s.receiveUpload(r, request, options)
	if err != nil {
		return err
	}
	defer release()
	defer upload.Close()
	request.Upload = upload
	result, err := s.services.Writer.Insert(r.Context(), request)
	return writeResult(w, result, err)
}

// receiveUpload stores the body and takes a request slot, which the caller must release. A large body is
// checked and takes its slot before it goes to disk. A small one takes a slot only once it has arrived.
func (s *Server) receiveUpload(r *http.Request, request writer.Request, options decode.Options) (
	upload *decode.Upload, release func(), err error,
) {
	body := &thresholdReader{Reader: r.Body, remainingBytes: smallBodyBytes - 1, onThreshold: func() (err error) {
		err = s.services.Writer.CheckTable(r.Context(), request)
		if err == nil {
			release, err = s.uploadSlots.acquire(request.Table.Key())
		}
		return err
	}}
	if r.ContentLength >= smallBodyBytes {
		body.remainingBytes = -1
	}
	spool := s.services.Uploads
	spool.Reserve = func(memoryBytes, bodyBytes int64) (func(), error) {
		return s.services.Writer.ReserveToDecompress(r.Context(), memoryBytes, bodyBytes)
	}
	upload, err = spool.Receive(body, options)
	if err == nil && release == nil {
		if release, err = s.heavySlots.acquire(request.Table.Key()); err != nil {
			upload.Close()
		}
	}
	if err != nil && release != nil {
		release()
	}
	return upload, release, cmp.Or(body.err, err)
}

func (s *Server) flushTable(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "dry-run", "wait")
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	if q.Bool("dry-run", false) {
		return writeResult(w, map[string]any{"dry-run": true, "rows": table.Inlined.Rows}, q.Err())
	}
	return startJob(w, r, q, func(wait bool) (*jobs.Job, error) {
		return s.services.Writer.StartFlush(r.Context(), table, wait)
	})
}
