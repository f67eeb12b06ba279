package maintenance

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
)

// liveTables is a subquery for the catalog's tables, aliased as t. entryColumns are the columns that scanEntry reads.
const (
	liveTables   = `(SELECT * FROM relations WHERE kind = 'table')`
	entryColumns = `t.uuid, t.namespace, t.name, t.metadata_location, t.inlined_rows`
)

func scanEntry(row db.Row, extraColumns ...any) (entry metadata.Entry, err error) {
	var namespace string
	err = row.Scan(append([]any{
		&entry.UUID, &namespace, &entry.Ident.Name, &entry.MetadataLocation, &entry.Inlined.Rows,
	}, extraColumns...)...)
	entry.Ident.Namespace = ident.ParseNamespace(namespace)
	return entry, err
}

// Page is one page of tables, highest score first.
type Page struct {
	Tables []Health `json:"tables"`
	Next   string   `json:"next-page-token,omitempty"`
	// PausedUntilMS is set while the whole catalog is paused.
	PausedUntilMS int64 `json:"paused-until-ms,omitempty"`
}

// pageCursor identifies the last table of a page.
type pageCursor struct {
	Score           int64
	Namespace, Name string
}

// listRefreshTimeout limits the time that the first page spends assessing changed tables.
const listRefreshTimeout = 2 * time.Second

// List returns the health of the visible tables, worst first. A table whose
// score changes between two pages may be listed twice or not at all.
func (s *Service) List(ctx context.Context, limit int, token string, visible func(ident.Table) bool) (Page, error) {
	after, err := decodePageCursor(token)
	if err == nil && token == "" {
		_, err = s.refreshAssessments(ctx, listRefreshTimeout, math.MaxInt64, visible)
	}
	if err != nil {
		return Page{}, err
	}
	page := Page{Tables: []Health{}}
	paused, err := db.Column[int64](ctx, s.db,
		`SELECT paused_until_ms FROM table_maintenance WHERE table_uuid = $1 AND paused_until_ms > $2`, wholeCatalog,
		nowMS())
	if len(paused) > 0 {
		page.PausedUntilMS = paused[0]
	}
	// The batch size grows, since few of many tables may be visible to the caller.
	for batchSize := limit + 1; err == nil; batchSize = min(4*batchSize, 20_000) {
		var batch []Health
		batch, err = s.queryAssessments(ctx,
			`COALESCE(m.score, 0) < $1 OR COALESCE(m.score, 0) = $1 AND (t.namespace, t.name) > ($2, $3)`,
			batchSize, after.Score, after.Namespace, after.Name)
		for _, health := range batch {
			if !visible(health.Table) {
				continue
			}
			if len(page.Tables) == limit {
				page.Next = newPageCursor(page.Tables[limit-1]).encode()
				return page, err
			}
			health.Maintenance.PausedUntilMS = max(health.Maintenance.PausedUntilMS, page.PausedUntilMS)
			page.Tables = append(page.Tables, health)
		}
		if len(batch) < batchSize {
			break
		}
		after = newPageCursor(batch[batchSize-1])
	}
	return page, err
}

func newPageCursor(h Health) pageCursor {
	return pageCursor{h.Score, h.Table.Namespace.Key(), h.Table.Name}
}

func (p pageCursor) encode() string {
	text := strconv.FormatInt(p.Score, 10) + "\x00" + p.Namespace + "\x00" + p.Name
	return base64.RawURLEncoding.EncodeToString([]byte(text))
}

func decodePageCursor(token string) (pageCursor, error) {
	if token == "" {
		return pageCursor{Score: math.MaxInt64}, nil
	}
	text, err := base64.RawURLEncoding.DecodeString(token)
	if parts := strings.Split(string(text), "\x00"); err == nil && len(parts) == 3 && utf8.Valid(text) {
		if score, err := strconv.ParseInt(parts[0], 10, 64); err == nil {
			return pageCursor{score, parts[1], parts[2]}, nil
		}
	}
	return pageCursor{}, fault.New(fault.Invalid, "invalid page token %q", token)
}

// queryAssessments returns the last assessments of the tables that match an SQL condition, highest score first.
func (s *Service) queryAssessments(
	ctx context.Context, condition string, limit int, args ...any,
) (tables []Health, err error) {
	err = db.Each(ctx, s.db, func(row db.Row) error {
		var encoded, assessedLocation string
		var status Status
		var storageBytes int64
		entry, err := scanEntry(row, &encoded, &assessedLocation, &status.PausedUntilMS, &status.BackoffUntilMS,
			&status.BackoffReason, &status.LastRunMS, &storageBytes)
		if err != nil {
			return err
		}
		var health Health
		if err := json.Unmarshal([]byte(encoded), &health); err != nil {
			return err
		}
		status.Mode = health.Maintenance.Mode
		status.clearExpired()
		health.Table = entry.Ident
		health.UUID = entry.UUID
		health.Maintenance = status
		health.Stale = assessedLocation != entry.MetadataLocation
		health.StorageBytes = storageBytes
		health.addInlined(entry.Inlined.Rows)
		tables = append(tables, health)
		return nil
	}, `SELECT `+entryColumns+`, COALESCE(m.health, '{}'), COALESCE(m.assessed_location, ''),
			COALESCE(m.paused_until_ms, 0), COALESCE(m.backoff_until_ms, 0),
			COALESCE(m.backoff_reason, ''), COALESCE(m.maintained_ms, 0), COALESCE(m.storage_bytes, 0)
		FROM `+liveTables+` t LEFT JOIN table_maintenance m ON m.table_uuid = t.uuid
		WHERE `+condition+` ORDER BY COALESCE(m.score, 0) DESC, t.namespace, t.name LIMIT `+strconv.Itoa(limit), args...)
	return tables, err
}
