package maintenance

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/metadata"
)

// A table's storage-bytes is the total of the last listing of its location.
const (
	// requestListingTimeout bounds the listing in a health request. A slower one is left to background work.
	requestListingTimeout = time.Second
	// A listing that takes less than listingThrottleThreshold is not rate-limited for requests.
	listingThrottleThreshold = 100 * time.Millisecond
	// After a listing, the next waits this many times its duration.
	listingCooldownFactor = 20
	// failedListingCooldown is the wait after a listing that failed, or whose server may have died.
	failedListingCooldown = 10 * time.Minute
	// listingPassIntervals is the period of background listings, in multiples of Config.Interval.
	listingPassIntervals = 5
	maxListingsPerPass   = 1000
)

// isAmongLargest is the condition for the 20 tables that take the most storage, which may all have a score of 0.
const isAmongLargest = `m.table_uuid IN (SELECT table_uuid FROM table_maintenance ORDER BY storage_bytes DESC LIMIT 20)`

// getStorageBytes lists the table's location if that is cheap, and otherwise returns the last total.
func (s *Service) getStorageBytes(ctx context.Context, table *metadata.Table) (int64, error) {
	var lastBytes, durationMS, nextListingMS int64
	var listedLocation string
	err := s.db.QueryRow(ctx, `SELECT storage_bytes, listed_location, listing_duration_ms, next_listing_ms
		FROM table_maintenance WHERE table_uuid = $1`, table.UUID).Scan(&lastBytes, &listedLocation, &durationMS, &nextListingMS)
	if err != nil && !errors.Is(err, db.ErrNoRows) {
		return 0, err
	}
	isSlow := durationMS >= requestListingTimeout.Milliseconds()
	isThrottled := durationMS >= listingThrottleThreshold.Milliseconds() && nowMS() < nextListingMS
	if isSlow || isThrottled {
		return lastBytes, nil
	}
	listingCtx, cancel := context.WithTimeout(ctx, requestListingTimeout)
	defer cancel()
	totalBytes, duration, err := sumFileSizes(listingCtx, table)
	switch {
	case err != nil && duration >= requestListingTimeout:
		totalBytes = lastBytes
		err = s.db.Atomic(ctx, ensureRecord(table.UUID), db.SQL(
			`UPDATE table_maintenance SET listing_duration_ms = $2, listed_location = '' WHERE table_uuid = $1`,
			table.UUID, duration.Milliseconds()))
	case err != nil:
		totalBytes = lastBytes
	case totalBytes != lastBytes || listedLocation != table.MetadataLocation || duration >= listingThrottleThreshold:
		err = s.saveListing(ctx, table, totalBytes, duration)
	}
	if err != nil {
		slog.WarnContext(ctx, "storage-bytes was not updated", "table-uuid", table.UUID, "error", err)
	}
	return totalBytes, nil
}

func sumFileSizes(ctx context.Context, table *metadata.Table) (totalBytes int64, duration time.Duration, err error) {
	start := time.Now()
	for file, err := range table.FS.List(ctx, table.Location) {
		if err != nil {
			return 0, time.Since(start), err
		}
		totalBytes += file.Size
	}
	return totalBytes, time.Since(start), nil
}

func (s *Service) saveListing(
	ctx context.Context, table *metadata.Table, totalBytes int64, duration time.Duration,
) error {
	return s.db.Atomic(ctx, ensureRecord(table.UUID), db.SQL(`
		UPDATE table_maintenance SET storage_bytes = $2, listed_location = $3, listing_duration_ms = $4, next_listing_ms = $5
		WHERE table_uuid = $1`,
		table.UUID, totalBytes, table.MetadataLocation, duration.Milliseconds(),
		nowMS()+(listingCooldownFactor*duration).Milliseconds()))
}

// invalidateListing returns the statement that forces a new listing of a table even if it has no new commit.
func invalidateListing(tableUUID string) db.Statement {
	return db.SQL(`UPDATE table_maintenance SET listed_location = '', next_listing_ms = 0 WHERE table_uuid = $1`,
		tableUUID)
}

// listChangedTables updates the totals of the tables that have changed since their last listing, for about one
// interval.
func (s *Service) listChangedTables(ctx context.Context) error {
	start := time.Now()
	if start.UnixMilli() < s.nextListingSearchMS.Load() {
		return nil
	}
	due, err := db.Column[string](ctx, s.db, `
		SELECT m.table_uuid FROM table_maintenance m JOIN `+liveTables+` t ON t.uuid = m.table_uuid
		WHERE m.listed_location <> t.metadata_location AND m.next_listing_ms <= $1 ORDER BY m.next_listing_ms LIMIT $2`,
		nowMS(), maxListingsPerPass)
	if err != nil {
		return err
	}
	searchDuration := time.Since(start)
	s.nextListingSearchMS.Store(nowMS() + searchCooldownFactor*(searchDuration-searchThrottleThreshold).Milliseconds())
	deadline := time.Now().Add(max(s.Interval, searchDuration))
	for _, tableUUID := range due {
		if time.Now().After(deadline) || ctx.Err() != nil {
			break
		}
		if err := s.listTable(ctx, tableUUID); err != nil && !isTableDropped(err) && ctx.Err() == nil {
			slog.WarnContext(ctx, "storage-bytes was not updated", "table-uuid", tableUUID, "error", err)
		}
	}
	return nil
}

// listTable first claims the listing, so that another server's pass does not repeat it meanwhile.
func (s *Service) listTable(ctx context.Context, tableUUID string) error {
	claimed, err := s.db.Exec(ctx,
		`UPDATE table_maintenance SET next_listing_ms = $3 WHERE table_uuid = $1 AND next_listing_ms <= $2`,
		tableUUID, nowMS(), nowMS()+failedListingCooldown.Milliseconds())
	if err != nil || claimed == 0 {
		return err
	}
	table, err := s.catalog.LoadTableByUUID(ctx, tableUUID)
	if err != nil {
		return err
	}
	totalBytes, duration, err := sumFileSizes(ctx, table)
	if err != nil {
		return err
	}
	return s.saveListing(ctx, table, totalBytes, duration)
}
