package compaction

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/db"
)

// keyState is the source and accuracy of a file's key range. Its values are stored in the database.
type keyState int

const (
	// keysFromBounds: the range, if any, is from column bounds, and Sorted is from the file's sort-order-id.
	keysFromBounds keyState = iota
	// keysNotInFooter: as keysFromBounds, and the footer has no key range.
	keysNotInFooter
	// keysVerifiedUnsorted and keysVerifiedSorted: the range is exact.
	keysVerifiedUnsorted
	keysVerifiedSorted
)

// fileKeyRange is the key range of one file. Files are immutable, so it never becomes stale.
type fileKeyRange struct {
	path  string
	state keyState
	keys  picker.Range
}

type fileHash [16]byte

// hashFile returns the cache key of a file. A path may be too long for a database index.
func hashFile(fingerprint, path string) fileHash {
	sum := sha256.Sum256([]byte(fingerprint + "\x00" + path))
	return fileHash(sum[:])
}

func (inv *fileInventory) applyKeyRange(id int, keyRange fileKeyRange) {
	inv.keyStates[id] = keyRange.state
	if keyRange.state >= keysVerifiedUnsorted {
		inv.files[id].Keys = keyRange.keys
		inv.files[id].Sorted = keyRange.state == keysVerifiedSorted && inv.hasStandardOrderID[id]
	}
}

const (
	rowsPerStatement = 200
	// maxEvictions bounds the cache entries that one call deletes, and so its memory.
	maxEvictions = 20_000
)

// loadCachedKeys applies the cached key ranges. It evicts those of files that are no longer in the table, since their
// keys may belong to deleted rows.
func (c *Compactor) loadCachedKeys(ctx context.Context, inventory *fileInventory) error {
	fingerprint := inventory.order.Fingerprint()
	ids := make(map[fileHash]int, len(inventory.tasks))
	for id := range inventory.tasks {
		ids[hashFile(fingerprint, inventory.tasks[id].File.Path)] = id
	}
	var staleHashes [][]byte
	err := db.Each(ctx, c.DB, func(row db.Row) error {
		var hash []byte
		var state int64
		keyRange := fileKeyRange{keys: picker.Range{Known: true}}
		if err := row.Scan(&hash, &state, &keyRange.keys.First, &keyRange.keys.Last); err != nil {
			return err
		}
		keyRange.state = keyState(state)
		if id, live := ids[fileHash(hash)]; live {
			inventory.applyKeyRange(id, keyRange)
		} else if !inventory.isPartial && len(staleHashes) < maxEvictions {
			staleHashes = append(staleHashes, hash)
		}
		return nil
	}, `SELECT file_hash, state, first_key, last_key FROM file_keys WHERE table_uuid = $1`, inventory.table.UUID)
	if err != nil || len(staleHashes) == 0 {
		return err
	}
	c.updateCache(ctx, buildCacheDeletes(inventory.table.UUID, staleHashes))
	return nil
}

// buildCacheDeletes returns the statements that delete the cache entries with the given hashes.
func buildCacheDeletes(tableUUID string, hashes [][]byte) (statements []db.Statement) {
	for chunk := range slices.Chunk(hashes, rowsPerStatement) {
		list, args := db.List([]any{tableUUID}, chunk)
		statements = append(statements,
			db.SQL(`DELETE FROM file_keys WHERE table_uuid = $1 AND file_hash IN (`+list+`)`, args...))
	}
	return statements
}

// buildCacheUpserts returns the statements that cache keyRanges.
func buildCacheUpserts(tableUUID, fingerprint string, keyRanges []fileKeyRange) []db.Statement {
	// A consistent lock order prevents deadlock, and Postgres rejects a duplicate key within one statement.
	slices.SortFunc(keyRanges, func(a, b fileKeyRange) int { return strings.Compare(a.path, b.path) })
	keyRanges = slices.CompactFunc(keyRanges, func(a, b fileKeyRange) bool { return a.path == b.path })
	var statements []db.Statement
	for chunk := range slices.Chunk(keyRanges, rowsPerStatement) {
		args, rows := []any{tableUUID}, make([]string, len(chunk))
		for i, keyRange := range chunk {
			hash := hashFile(fingerprint, keyRange.path)
			rows[i], args = db.List(args,
				[]any{hash[:], int64(keyRange.state), keyRange.keys.First, keyRange.keys.Last})
		}
		statements = append(statements, db.SQL(`
			INSERT INTO file_keys (table_uuid, file_hash, state, first_key, last_key) VALUES ($1, `+strings.Join(rows, "), ($1, ")+`)
			ON CONFLICT (table_uuid, file_hash) DO UPDATE SET state = excluded.state, first_key = excluded.first_key, last_key = excluded.last_key
			WHERE excluded.state > file_keys.state`, args...))
	}
	return statements
}

// updateCache runs statements in short transactions. A failure only causes later cache misses, so it is logged.
func (c *Compactor) updateCache(ctx context.Context, statements []db.Statement) {
	for chunk := range slices.Chunk(statements, 10) {
		if err := c.DB.Atomic(ctx, chunk...); err != nil {
			slog.WarnContext(ctx, "cannot update the sort key cache", "error", err)
			return
		}
	}
}

// DeleteKeyCache returns the statement that deletes a table's cached key ranges.
func DeleteKeyCache(tableUUID string) db.Statement {
	return db.SQL(`DELETE FROM file_keys WHERE table_uuid = $1`, tableUUID)
}
