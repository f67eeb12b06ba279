// Package lease protects the files of running operations from cleanup.
//
// An operation acquires a lease before it writes a file, includes the lease's id in each file's name, and commits with
// the lease's Guard. Cleanup lists files, then calls Live, then loads the table, in that order. A listed file is then
// under a live lease, or committed in the loaded table, or can never be committed. This is independent of the servers'
// clocks: an incorrect clock can only make an operation fail.
package lease

import (
	"context"
	"log/slog"
	"path"
	"regexp"
	"sync"
	"time"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/periodic"
)

// A lease expires when it has not been renewed for leaseTTL.
const (
	leaseTTL      = 5 * time.Minute
	renewInterval = leaseTTL / 5
)

const idPrefix = "rc-"

var idPattern = regexp.MustCompile(idPrefix + `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// ExtractID returns the id of the lease under which a file was written, or "" if this server did not write it. Only the base
// name is matched, because the directory of a table named src also ends in "rc-" and a UUID.
func ExtractID(file string) string { return idPattern.FindString(path.Base(file)) }

// ErrExpired rejects a commit whose lease has expired, because cleanup may have deleted its files.
var ErrExpired = fault.New(fault.Unavailable, "lease expired: not renewed for %s; nothing was committed; try again",
	leaseTTL)

// Manager acquires and lists leases. It is safe for concurrent use.
type Manager struct{ db *db.DB }

// New returns a manager of the leases in a database.
func New(database *db.DB) *Manager { return &Manager{db: database} }

// Claim identifies the files and the snapshot that a lease protects.
type Claim struct {
	// ID is part of the name of each file written under the lease.
	ID string
	// SnapshotID, unless 0, is a snapshot that the operation reads, which snapshot expiry must retain.
	SnapshotID int64
}

// Lease is a claim that is renewed until it is released.
type Lease struct {
	Claim
	db      *db.DB
	release func()
}

// Acquire acquires a lease on a table, which also pins snapshotID unless that is 0.
func (m *Manager) Acquire(ctx context.Context, tableUUID string, snapshotID int64) (*Lease, error) {
	l := &Lease{ID: idPrefix + uuid.New().String(), SnapshotID: snapshotID, db: m.db}
	_, err := m.db.Exec(ctx, `INSERT INTO leases (id, table_uuid, snapshot_id, expires_ms) VALUES ($1, $2, $3, $4)`,
		l.ID, tableUUID, snapshotID, computeExpiryMS())
	if fault.Is(err, fault.CommitUnknown) {
		return nil, fault.New(fault.Unavailable,
			"the database did not confirm a lease, so nothing was written; try again")
	} else if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	renewCtx, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() { l.renew(renewCtx) })
	l.release = sync.OnceFunc(func() {
		stop()
		renewer.Wait()
		if _, err := m.db.Exec(ctx, `DELETE FROM leases WHERE id = $1`, l.ID); err != nil {
			slog.WarnContext(ctx, "cannot release a lease; it will expire", "lease", l.ID, "error", err)
		}
	})
	return l, nil
}

func computeExpiryMS() int64 { return time.Now().Add(leaseTTL).UnixMilli() }

func (l *Lease) renew(ctx context.Context) {
	periodic.Run(ctx, "renew lease "+l.ID, renewInterval, func(ctx context.Context) error {
		return l.db.Atomic(ctx, l.Guard())
	})
}

// Guard returns a statement for the commit's transaction. It fails with ErrExpired if the lease no longer exists, and
// otherwise renews and locks the lease until the transaction ends.
func (l *Lease) Guard() db.Statement {
	return db.SQL(`UPDATE leases SET expires_ms = $2 WHERE id = $1`, l.ID, computeExpiryMS()).OrFail(ErrExpired)
}

// Release releases the lease. It may be called more than once.
func (l *Lease) Release() { l.release() }

// ListActive deletes all expired leases, and returns the remaining leases of a table.
func (m *Manager) ListActive(ctx context.Context, tableUUID string) ([]Claim, error) {
	if _, err := m.db.Exec(ctx, `DELETE FROM leases WHERE expires_ms < $1`, time.Now().UnixMilli()); err != nil {
		return nil, err
	}
	var claims []Claim
	err := db.Each(ctx, m.db, func(row db.Row) error {
		var claim Claim
		err := row.Scan(&claim.ID, &claim.SnapshotID)
		claims = append(claims, claim)
		return err
	}, `SELECT id, snapshot_id FROM leases WHERE table_uuid = $1`, tableUUID)
	return claims, err
}
