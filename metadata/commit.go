package metadata

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
	"uuid"

	"github.com/sethvargo/go-retry"
	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// errConcurrentUpdate is the error of a failed compare-and-swap. It makes retryOnConflict run another attempt.
var errConcurrentUpdate = errors.New("the table changed during the commit")

const maxAttempts = 100

// getConflictDelay makes the first retry immediate. The jitter of later ones desynchronizes servers that conflict repeatedly.
func getConflictDelay(retryIndex uint64) (delay time.Duration, stop bool) {
	return time.Duration(min(retryIndex, 10)) * 2 * time.Millisecond, false
}

var conflictBackoff = retry.WithMaxRetries(maxAttempts-1, retry.WithFullJitter(getConflictDelay))

func retryOnConflict(ctx context.Context, runAttempt func() error) error {
	err := retry.Do(ctx, conflictBackoff, func(context.Context) error {
		err := runAttempt()
		if errors.Is(err, errConcurrentUpdate) {
			return retry.RetryableError(err)
		}
		return err
	})
	if !errors.Is(err, errConcurrentUpdate) {
		return err
	}
	return cmp.Or(ctx.Err(), fault.New(fault.CommitConflict, "the table changed during each of %d attempts; try again", maxAttempts))
}

// Updater returns the updates for a table's current version. It is called again after a conflict or a flush.
type Updater func(current *Table) ([]tablemeta.Update, error)

// Update flushes the table's inlined rows, and commits the updates that update returns. The table is looked up by UUID.
// The extra statements run even if the updates change nothing. After fault.CommitUnknown the commit may have been
// applied, so the caller must not delete its files.
func (c *Catalog) Update(ctx context.Context, table *Table, update Updater, extra ...db.Statement) (*Table, error) {
	return c.commitOne(ctx, c.newUpdateStep(table, update, flushBefore), extra)
}

// UpdateWithoutFlush is Update for a change that modifies no row and must not wait for a flush.
func (c *Catalog) UpdateWithoutFlush(ctx context.Context, table *Table, update Updater) (*Table, error) {
	return c.commitOne(ctx, c.newUpdateStep(table, update, flushNever), nil)
}

// CommitFlush is Update for the snapshot that publishes inlined rows, which it removes from the
// database in the same transaction. It fails with ErrAlreadyFlushed if another flush did so first.
func (c *Catalog) CommitFlush(
	ctx context.Context, table *Table, inlined *Inlined, update Updater, extra ...db.Statement,
) (*Table, error) {
	s := c.newUpdateStep(table, update, flushNever)
	s.flushedBatch = inlined.lastSeq
	return c.commitOne(ctx, s, append(inlined.RemoveStatements(), extra...))
}

func (c *Catalog) newUpdateStep(table *Table, update Updater, order flushOrder) *commitStep {
	chooseOrder := func(*Table) flushOrder { return order }
	s := c.newTableStep(table.Ident, chooseOrder, func(_ context.Context, s *commitStep) (err error) {
		s.updates, err = update(s.current)
		return err
	})
	s.uuid = table.UUID
	return s
}

func (c *Catalog) commitOne(ctx context.Context, s *commitStep, extra []db.Statement) (*Table, error) {
	if err := checkWritable(s.id); err != nil {
		return nil, err
	}
	if err := c.commit(ctx, []*commitStep{s}, extra); err != nil {
		return nil, err
	}
	return s.next, nil
}

// commitStep is the part of a commit that changes one table.
type commitStep struct {
	id   ident.Table
	uuid string // if set, the table is looked up by UUID instead of by id
	// prepare sets the attempt's current and next versions, without writing a metadata file.
	prepare func(ctx context.Context, s *commitStep) error
	// previousUUID is the UUID of the table that the previous attempt loaded.
	previousUUID string
	// flushedBatch is, in a flush, the sequence number of the last inlined batch that it publishes.
	flushedBatch int64
	// hasFlushed indicates that the step has attempted a flush, and cannotFlush that the flush failed permanently.
	hasFlushed, cannotFlush bool
	commitAttempt
}

// commitAttempt is the state of a step that is reset for each attempt.
type commitAttempt struct {
	current *Table // staged, if the step creates the table
	order   flushOrder
	updates []tablemeta.Update
	rebased []*snapshot.Result
	fileID  string

	next      *Table
	location  string // normalized, if the table is new or moves
	isWritten bool

	lockExpiresMS int64 // 0 unless the attempt holds the table's commit lock
}

func (s *commitStep) hasChanges() bool { return s.next.MetadataLocation != s.current.MetadataLocation }

func (s *commitStep) isCreate() bool { return s.current.MetadataLocation == "" }

// commit applies the steps atomically, retrying after conflicts and required flushes.
func (c *Catalog) commit(ctx context.Context, steps []*commitStep, extra []db.Statement) (err error) {
	defer func(start time.Time) {
		c.metrics.commits.WithLabelValues(classifyOutcome(err)).Inc()
		c.metrics.commitSeconds.Observe(time.Since(start).Seconds())
	}(time.Now())
	flusher := backlogFlusher{Catalog: c}
	defer flusher.resumeInlining(ctx)
	var retries retryState
	err = retryOnConflict(ctx, func() error {
		for {
			unflushed, err := c.attemptCommit(ctx, steps, extra, &retries)
			if unflushed == nil {
				retries.conflictCount++
				return err
			}
			// The flush also commits, so it runs after the attempt has released the table mutexes.
			isFirstFlush := !unflushed.hasFlushed
			if err := flusher.flushForStep(ctx, unflushed); err != nil || !isFirstFlush {
				return cmp.Or(err, errConcurrentUpdate)
			}
		}
	})
	if err == nil {
		flusher.flushAfterCommit(ctx, steps)
	}
	return err
}

// errFlushRequired ends an attempt whose table has inlined rows that must be flushed first.
var errFlushRequired = errors.New("the table has inlined rows")

// attemptCommit makes one attempt. If a step's inlined rows must be flushed first, it returns that step.
func (c *Catalog) attemptCommit(
	ctx context.Context, steps []*commitStep, extra []db.Statement, retries *retryState,
) (unflushed *commitStep, err error) {
	for _, s := range steps {
		if s.current != nil {
			s.previousUUID = s.current.UUID
		}
		s.commitAttempt = commitAttempt{}
		unlock, err := c.mutexes.lock(ctx, s.id.Key())
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	for _, s := range steps {
		if err := c.acquireCommitLock(ctx, s, retries); err != nil {
			return nil, err
		}
		defer c.releaseCommitLock(ctx, s)
	}
	defer func(start time.Time) {
		retries.lastAttemptDuration = time.Since(start)
		if err != nil && !fault.Is(err, fault.CommitUnknown) {
			c.discardAttempt(ctx, steps)
		}
	}(time.Now())
	for _, s := range steps {
		if err := s.prepare(ctx, s); err != nil {
			if errors.Is(err, errFlushRequired) {
				return s, err
			}
			return nil, err
		}
	}
	if len(extra) == 0 && len(steps) == 1 && !steps[0].hasChanges() {
		return nil, nil
	}
	if err := c.writeMetadataFiles(ctx, steps); err != nil {
		return nil, err
	}
	if err := c.swapPointers(ctx, steps, extra); err != nil {
		return nil, err
	}
	for _, s := range steps {
		s.lockExpiresMS = 0
		c.metrics.rebases.Add(float64(min(len(s.rebased), 1)))
		removeUnloggedFiles(ctx, s)
	}
	return nil, nil
}

// planFunc sets a step's updates for its current version, and may set rebased and fileID.
type planFunc func(context.Context, *commitStep) error

// newTableStep returns a step that changes an existing table.
func (c *Catalog) newTableStep(id ident.Table, chooseOrder func(*Table) flushOrder, plan planFunc) *commitStep {
	return &commitStep{id: id, prepare: func(ctx context.Context, s *commitStep) (err error) {
		loadedMS := nowMS()
		s.current, err = c.loadForStep(ctx, s)
		if err != nil {
			return err
		}
		s.order = chooseOrder(s.current)
		if s.mustFlushFirst() {
			return errFlushRequired
		}
		if err := plan(ctx, s); err != nil {
			return err
		}
		if err := c.buildNextVersion(ctx, s, s.chooseTimestamp(loadedMS)); err != nil {
			return err
		}
		return errorIf(s.needsEmptyBacklog() && s.current.Inlined.Rows > 0, errFlushRequired)
	}}
}

func (c *Catalog) loadForStep(ctx context.Context, s *commitStep) (*Table, error) {
	if s.uuid != "" {
		return c.LoadTableByUUID(ctx, s.uuid)
	}
	return c.loadLatest(ctx, func() (pointer, error) { return findPointer(ctx, c.db, KindTable, s.id) })
}

// buildNextVersion sets s.next from the step's updates, and thins its history if that is due.
func (c *Catalog) buildNextVersion(ctx context.Context, s *commitStep, timestampMS int64) error {
	p, v := s.current.toPointer(), s.current.version
	m, err := tablemeta.Commit{
		BaseFile: s.current.MetadataLocation, Updates: s.updates, Now: time.Now(), TimestampMS: timestampMS,
		FlushedBatch: s.flushedBatch,
		Thin: func(m *tablemeta.Metadata) ([]int64, error) {
			return c.planThinning(ctx, newTable(p, &version{Metadata: m}))
		},
	}.Apply(s.current.Metadata)
	if err != nil {
		return err
	}
	if m == s.current.Metadata {
		s.next = newTable(p, v)
		return nil
	}
	fileID := cmp.Or(s.fileID, uuid.New().String())
	p.MetadataLocation = buildNextMetadataPath(m.Location, m.Properties, p.MetadataLocation, fileID)
	v = &version{Metadata: m, fs: v.fs}
	if m.Location != s.current.Location {
		v.fs = c.newTableFS(m.Location, m.UUID)
		s.location, err = c.validateLocation(ctx, m.Location, m.UUID)
	}
	s.next = newTable(p, v)
	return cmp.Or(err, s.checkMetadataSize())
}

func (c *Catalog) writeMetadataFiles(ctx context.Context, steps []*commitStep) error {
	write := func(s *commitStep) error {
		if !s.hasChanges() {
			return nil
		}
		err := writeMetadata(ctx, s.next.FS, s.next.MetadataLocation, s.next.JSON())
		s.isWritten = err == nil
		if s.isWritten {
			// A load may see the new pointer before the swap returns.
			c.versions.put(s.next.MetadataLocation, s.next.version)
		}
		return err
	}
	if len(steps) == 1 {
		return write(steps[0])
	}
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, s := range steps {
		writes.Go(func() error { return write(s) })
	}
	return writes.Wait()
}

func (c *Catalog) discardAttempt(ctx context.Context, steps []*commitStep) {
	for _, s := range steps {
		if s.isWritten {
			c.versions.remove(s.next.MetadataLocation)
			removeUnreferencedFile(ctx, s.next.FS, s.next.MetadataLocation)
		}
		for _, result := range s.rebased {
			result.Discard(ctx)
		}
	}
}

// swapPointers updates the metadata pointers of all steps in one transaction and one round trip.
func (c *Catalog) swapPointers(ctx context.Context, steps []*commitStep, extra []db.Statement) error {
	var statements []db.Statement
	if slices.ContainsFunc(steps, func(s *commitStep) bool { return s.location != "" }) {
		statements = append(statements, c.lockNames())
	}
	for _, s := range steps {
		statements = append(statements, s.buildStatements(ctx)...)
	}
	err := c.db.Atomic(ctx, append(statements, extra...)...)
	if errors.Is(err, errConcurrentUpdate) {
		c.metrics.retries.Inc()
	}
	if fault.Is(err, fault.CommitUnknown) && c.wasApplied(context.WithoutCancel(ctx), steps) {
		return nil
	}
	return err
}

func (s *commitStep) buildStatements(ctx context.Context) []db.Statement {
	current, next, now := s.current, s.next, nowMS()
	if s.isCreate() {
		// A concurrent create of the same name may be a resent copy of this request, so a name conflict is retried.
		return newRelation{
			pointer: next.toPointer(), action: "create-table", location: s.location, table: next.Metadata,
			before: guardNotPurging(next.UUID), nameConflictErr: errConcurrentUpdate,
		}.buildStatements(ctx)
	}
	swap := db.SQL(`UPDATE relations SET metadata_location = $1, schema_id = $2, turn_until = 0
		WHERE uuid = $3 AND metadata_location = $4 AND namespace = $5 AND name = $6
		AND (turn_until = $7 OR turn_until NOT BETWEEN $8 AND $9)`,
		next.MetadataLocation, next.CurrentSchemaID, current.UUID, current.MetadataLocation,
		current.Ident.Namespace.Key(), current.Ident.Name,
		s.lockExpiresMS, now, now+maxCommitLockDuration.Milliseconds())
	if s.needsEmptyBacklog() {
		swap.SQL += ` AND inlined_rows = 0`
	}
	statements := []db.Statement{swap.OrFail(errConcurrentUpdate)}
	statements = append(statements, recordReleasedFiles(current.Metadata, next.Metadata)...)
	if s.location != "" {
		statements = append(statements, claimLocation(s.location, current.UUID)...)
	}
	if s.hasChanges() {
		event := audit.Event{
			Action: "commit-table", Namespace: current.Ident.Namespace, Name: current.Ident.Name, UUID: current.UUID,
		}
		for i := range s.updates {
			if added := s.updates[i].Snapshot; s.updates[i].Action == tablemeta.ActionAddSnapshot {
				event.SnapshotID, event.Detail = added.ID, added.Operation()
			}
		}
		statements = append(statements, audit.Statement(ctx, event))
	}
	return statements
}

// wasApplied reports whether a transaction with an unknown outcome is known to have committed. A false result does not
// imply that it failed.
func (c *Catalog) wasApplied(ctx context.Context, steps []*commitStep) bool {
	i := slices.IndexFunc(steps, (*commitStep).hasChanges)
	if i < 0 {
		return false
	}
	table, err := c.LoadTableByUUID(ctx, steps[i].current.UUID)
	return err == nil && table.hasMetadataFile(func(path string) bool { return path == steps[i].next.MetadataLocation })
}

// hasMetadataFile reports whether match accepts the table's current metadata file or an entry of its metadata log.
func (t *Table) hasMetadataFile(match func(path string) bool) bool {
	return match(t.MetadataLocation) || slices.ContainsFunc(t.MetadataLog, func(e tablemeta.MetadataLogEntry) bool {
		return match(e.MetadataFile)
	})
}
