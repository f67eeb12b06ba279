package metadata

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"time"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const (
	releasedFilesPerRow = 500
	releasedRowsPerPage = 16
	// maxClockError is the maximum by which the timestamp of a server's snapshot may be ahead of its commit.
	maxClockError = 2 * time.Hour
	// maxReleaseAge is how long a release record is retained if cleanup does not delete it.
	maxReleaseAge = 90 * 24 * time.Hour
)

// ReleasedFile is a manifest list or a statistics file that a commit removed from a table. The commit records it in the
// same transaction, so every server can determine when a file became unreferenced. Its JSON form is stored in the
// database.
type ReleasedFile struct {
	Path         string `json:"path"`
	IsStatistics bool   `json:"statistics,omitempty"`
	// OwnSnapshotMS is the timestamp of the list's snapshot if the server wrote that, and otherwise 0.
	OwnSnapshotMS int64 `json:"own-snapshot-ms,omitempty"`
	// IsAmended marks a list that the server wrote for one of its own snapshots later, without a lease.
	IsAmended bool `json:"amended,omitempty"`
}

// Walk visits the file and everything that it references. The walker must have an OnFile.
func (f ReleasedFile) Walk(ctx context.Context, walker *snapshot.Walker) error {
	if f.IsStatistics {
		return walker.OnFile(snapshot.StatisticsFile, f.Path)
	}
	return walker.WalkSnapshot(ctx, &tablemeta.Snapshot{ManifestList: f.Path})
}

// IsCoveredByParent reports whether the file is the manifest list of a server's snapshot whose parent was still in the
// table after cutoff. A walk over the table's history since cutoff can skip it, because the snapshot adds only files
// with its list's lease id. This skips nearly all snapshots of a streaming table.
func (f ReleasedFile) IsCoveredByParent(cutoff time.Time) bool {
	return time.UnixMilli(f.OwnSnapshotMS).After(cutoff.Add(maxClockError))
}

// isOwnSnapshot reports whether the server wrote a snapshot. Such a snapshot references only
// files that its parent references, and files that have the lease id of its manifest list in their names.
func isOwnSnapshot(s *tablemeta.Snapshot) bool {
	return s.Summary[tablemeta.OriginKey] != "" && lease.ExtractID(s.ManifestList) != ""
}

// recordReleasedFiles returns the statements that record what before references and after does not.
func recordReleasedFiles(before, after *tablemeta.Metadata) []db.Statement {
	var statements []db.Statement
	now := nowMS()
	for files := range slices.Chunk(findReleasedFiles(before, after, now), releasedFilesPerRow) {
		hasEngineFiles := 0
		if slices.ContainsFunc(files, func(file ReleasedFile) bool { return file.OwnSnapshotMS == 0 }) {
			hasEngineFiles = 1
		}
		encoded, _ := json.Marshal(files) // strings and numbers always marshal
		statements = append(statements, db.SQL(
			`INSERT INTO released_files (table_uuid, released_ms, id, has_engine_files, files)
				VALUES ($1, $2, $3, $4, $5)`,
			before.UUID, now, uuid.New().String(), hasEngineFiles, string(encoded)))
	}
	return statements
}

func findReleasedFiles(before, after *tablemeta.Metadata, nowMS int64) (released []ReleasedFile) {
	keptPaths := map[string]bool{"": true}
	for _, file := range slices.Concat(after.Statistics, after.PartitionStatistics) {
		keptPaths[file.Path] = true
	}
	for _, file := range slices.Concat(before.Statistics, before.PartitionStatistics) {
		if !keptPaths[file.Path] {
			released = append(released, ReleasedFile{Path: file.Path, IsStatistics: true})
		}
	}
	// Most commits only append, which a comparison of pointers shows.
	count := len(before.Snapshots)
	if count <= len(after.Snapshots) && slices.Equal(before.Snapshots, after.Snapshots[:count]) {
		return released
	}
	for _, s := range after.Snapshots {
		keptPaths[s.ManifestList] = true
	}
	for _, s := range before.Snapshots {
		if keptPaths[s.ManifestList] {
			continue
		}
		file := ReleasedFile{Path: s.ManifestList, IsAmended: s.Summary[tablemeta.OriginKey] != "" && !isOwnSnapshot(s)}
		if isOwnSnapshot(s) && s.TimestampMS <= nowMS+tablemeta.MaxClockLead.Milliseconds() {
			file.OwnSnapshotMS = s.TimestampMS
		}
		released = append(released, file)
	}
	return released
}

// recordReplacedVersion is recordReleasedFiles for a registration that replaces a version of the same table. It records
// nothing if the replaced metadata file is unreadable, which is a common reason to register another.
func (c *Catalog) recordReplacedVersion(
	ctx context.Context, replaced pointer, next *tablemeta.Metadata,
) []db.Statement {
	if replaced.UUID != next.UUID {
		return nil
	}
	previous, err := c.loadFromPointer(ctx, replaced)
	if err != nil {
		return nil
	}
	return recordReleasedFiles(previous.Metadata, next)
}

// ListReleasedFiles yields the files that a table released at or after since, oldest first.
// Call it after loading the table: a snapshot is then in the loaded version, in this list, or in both.
func (c *Catalog) ListReleasedFiles(
	ctx context.Context, tableUUID string, since time.Time,
) iter.Seq2[ReleasedFile, error] {
	return c.selectReleasedFiles(ctx, tableUUID, `TRUE`, since.UnixMilli())
}

// ListUnleasedReleases yields the released files that do not have OwnSnapshotMS, and a few that do.
// On a streaming table it reads far fewer rows than ListReleasedFiles.
func (c *Catalog) ListUnleasedReleases(ctx context.Context, tableUUID string) iter.Seq2[ReleasedFile, error] {
	return c.selectReleasedFiles(ctx, tableUUID, `has_engine_files = 1`, 0)
}

// selectReleasedFiles reads a page at a time, so that no connection is held while the caller works.
func (c *Catalog) selectReleasedFiles(
	ctx context.Context, tableUUID, condition string, sinceMS int64,
) iter.Seq2[ReleasedFile, error] {
	return func(yield func(ReleasedFile, error) bool) {
		lastMS, lastID := sinceMS, ""
		for rowCount := releasedRowsPerPage; rowCount == releasedRowsPerPage; {
			var page []ReleasedFile
			rowCount = 0
			err := db.Each(ctx, c.db, func(row db.Row) error {
				var encoded string
				if err := row.Scan(&lastMS, &lastID, &encoded); err != nil {
					return err
				}
				var files []ReleasedFile
				err := json.Unmarshal([]byte(encoded), &files)
				page = append(page, files...)
				rowCount++
				return err
			}, `SELECT released_ms, id, files FROM released_files
				WHERE table_uuid = $1 AND (released_ms, id) > ($2, $3) AND `+condition+`
					ORDER BY released_ms, id LIMIT $4`,
				tableUUID, lastMS, lastID, releasedRowsPerPage)
			if err != nil {
				yield(ReleasedFile{}, err)
				return
			}
			for _, file := range page {
				if !yield(file, nil) {
					return
				}
			}
		}
	}
}

// DeleteReleaseRecords deletes the records of the server's own snapshots that a table released before the given time.
// Call it after cleanup has deleted their files. Records of engines' files are retained, because those files may still
// exist.
func (c *Catalog) DeleteReleaseRecords(ctx context.Context, tableUUID string, before time.Time) error {
	_, err := c.db.Exec(ctx, `DELETE FROM released_files
		WHERE table_uuid = $1 AND released_ms < $2 AND has_engine_files = 0`,
		tableUUID, before.UnixMilli())
	return err
}
