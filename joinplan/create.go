package joinplan

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"
	"uuid"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Create builds and stores a plan.
func (s *Service) Create(ctx context.Context, request Request) (*Plan, error) {
	lifetime, err := request.validate()
	if err != nil {
		return nil, err
	}
	if err := requireRead(ctx, request.Probe.Table, request.Build.Table); err != nil {
		return nil, err
	}
	id := uuid.New()
	stored := &storedPlan{Probe: request.Probe, Build: request.Build.Table, FilterKey: make(filterKey, filterKeyBytes)}
	_, _ = rand.Read(stored.FilterKey) // it never fails
	plan := &stored.Plan
	plan.ID = hex.EncodeToString(id[:])
	plan.Table = request.Probe.Table.JoinTable(plan.ID)
	if err := plan.Table.Validate(); err != nil {
		return nil, fault.New(fault.Invalid, "the probe's name is too long to derive a temporary table name from: %w",
			err)
	}

	probe, err := s.loadSide(ctx, "probe", request.Probe)
	if err != nil {
		return nil, err
	}
	defer probe.releaseTasks()
	var build *boundSide
	if request.Build.Table != nil {
		build, err = s.loadSide(ctx, "build", request.Build.Side)
		if err != nil {
			return nil, err
		}
		plan.BuildSnapshotID = build.snapshotID()
		stored.BuildUUID, err = s.getAuthorizationUUID(ctx, build.table)
		if err != nil {
			return nil, err
		}
	}
	before, err := s.countFiles(ctx, probe)
	if err != nil {
		return nil, err
	}
	keys, tasks, err := s.pruneProbe(ctx, request.Build, build, probe, before.Rows)
	if err != nil {
		return nil, err
	}
	plan.setTotals(keys, before, sumFileStats(tasks))
	plan.ProbeSnapshotID, plan.ExpiresAtMS = probe.snapshotID(), time.Now().Add(lifetime).UnixMilli()
	if err := s.publish(ctx, stored, probe.table, id, tasks, keys.rowFilter.Encode()); err != nil {
		return nil, err
	}
	result := "declined"
	if plan.Applied {
		result = "applied"
	}
	s.plans.WithLabelValues(result).Inc()
	s.files.WithLabelValues("kept").Add(float64(plan.FilesAfter))
	s.files.WithLabelValues("dropped").Add(float64(max(plan.FilesBefore-plan.FilesAfter, 0)))
	return plan, nil
}

// getAuthorizationUUID returns the UUID of the table whose grants apply. For another plan's temporary table, that is
// its source table.
func (s *Service) getAuthorizationUUID(ctx context.Context, table *metadata.Table) (string, error) {
	_, planID, isJoinTable := table.Ident.JoinSource()
	if !isJoinTable {
		return table.UUID, nil
	}
	row, err := s.findRow(ctx, planID)
	return row.tableUUID, err
}

func requireRead(ctx context.Context, tables ...*ident.Table) error {
	for _, table := range tables {
		if table != nil {
			if err := auth.Require(ctx, auth.Read, auth.Table(*table)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plan) setTotals(keys buildKeys, before, after pruning.FileStats) {
	if err := keys.rowFilter.Err(); err != nil {
		p.Reason = err.Error()
	}
	p.Applied, p.BuildKeys = keys.rowFilter.Err() == nil, keys.count
	p.FilesBefore, p.RowsBefore, p.BytesBefore = before.Files, before.Rows, before.Bytes
	p.FilesAfter, p.RowsAfter, p.BytesAfter = after.Files, after.Rows, after.Bytes
}

func sumFileStats(tasks []pruning.Task) pruning.FileStats {
	stats := pruning.FileStats{Files: int64(len(tasks))}
	for i := range tasks {
		stats.Rows += max(tasks[i].File.RecordCount, 0)
		stats.Bytes += tasks[i].File.FileSizeBytes
	}
	return stats
}

// pruneProbe collects the build side's keys, and returns the probe's tasks that may contain one.
func (s *Service) pruneProbe(
	ctx context.Context, request BuildSide, build, probe *boundSide, probeRows int64,
) (keys buildKeys, tasks []pruning.Task, err error) {
	limits := costLimits{probeRows: probeRows, maxBytes: s.Memory.WorkBytes() / 2}
	var maxKeyCount, deleteBytes int64
	if request.Keys != nil {
		maxKeyCount = request.Keys.length
	} else if build != nil {
		buildStats, err := s.countFiles(ctx, build)
		if err != nil {
			return keys, nil, err
		}
		maxKeyCount, deleteBytes = buildStats.Rows, s.Scanner.EstimateSnapshotDeleteMemory(build.table.CurrentSnapshot())
	}
	reservedBytes := min(maxKeyCount, limits.maxKeys())*bytesPerKey + scan.EstimateParallelBytes(scanBytes) + deleteBytes
	reservation, err := s.Memory.ReserveForRequest(ctx, reservedBytes, reservedBytes)
	if err != nil {
		return keys, nil, err
	}
	defer reservation.Release()

	switch {
	case build != nil:
		keys, err = s.collectTableKeys(ctx, build, probe.key, limits)
	case request.Keys != nil:
		keys, err = collectListKeys(request.Keys, probe.key, limits)
	default:
		keys = mergeFilters(request.Filters, probe.key)
	}
	if err == nil {
		tasks, err = s.planProbeTasks(ctx, probe, keys.fileFilter)
	}
	if err != nil {
		return keys, tasks, err
	}
	keptRows := float64(sumFileStats(tasks).Rows)
	if keys.rowFilter.Err() != nil || keys.count <= smallKeyCount || keptRows <= maxPassFraction*float64(probeRows) {
		return keys, tasks, nil
	}
	passFraction, err := s.estimatePassFraction(ctx, probe, tasks, keys.rowFilter)
	if fault.Is(err, fault.Unsupported) { // an engine may support files that this server does not
		return keys, tasks, nil
	}
	passFraction *= keptRows / float64(probeRows)
	if err != nil || passFraction <= maxPassFraction {
		return keys, tasks, err
	}
	tasks, err = s.planProbeTasks(ctx, probe, nil)
	return newDeclinedKeys(keys.count,
		"the build side is too large to pay off: its %d keys match about %.0f%% of the probe's rows",
		keys.count, 100*passFraction), tasks, err
}

// planProbeTasks plans the probe with the filter keys. It releases the previous task list, which the caller must no
// longer use.
func (s *Service) planProbeTasks(ctx context.Context, probe *boundSide, keys *filter.Expr) ([]pruning.Task, error) {
	plan, err := s.Planner.Plan(ctx, probe.table, pruning.Request{Filter: filter.AllOf(probe.where, keys), SkipMetrics: true})
	if err != nil {
		return nil, err
	}
	probe.releaseTasks()
	tasks, release, err := plan.CollectReserved(ctx, s.Memory, s.Memory.WorkBytes())
	probe.releaseMemory = release
	return tasks, err
}

// publish pins the probe's snapshot and writes the plan's files. The plan's id is not returned to the client until they
// are durable.
func (s *Service) publish(
	ctx context.Context, stored *storedPlan, probe *metadata.Table, id uuid.UUID, tasks []pruning.Task, blob []byte,
) error {
	detail, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	row := planRow{
		id: stored.Plan.ID, tableUUID: probe.UUID, directory: storage.Join(probe.Location, Directory),
		expiresMS: stored.Plan.ExpiresAtMS, detail: string(detail),
	}
	pinned := probe.CurrentSnapshot()
	if pinned != nil {
		row.manifestList = pinned.ManifestList
	}
	if err := s.insertRow(ctx, row); err != nil {
		return err
	}
	var writes errgroup.Group
	writes.Go(func() error { return stored.FilterKey.write(ctx, probe.FS, row, blob) })
	writes.Go(func() error { return s.checkStillLive(ctx, probe, pinned) })
	if err := errors.Join(s.writeTable(ctx, probe, id, row, tasks), writes.Wait()); err != nil {
		return errors.Join(err, s.deletePlan(context.WithoutCancel(ctx), row))
	}
	return nil
}

func (s *Service) checkStillLive(ctx context.Context, probe *metadata.Table, pinned *tablemeta.Snapshot) error {
	current, err := s.Tables.LoadTableByUUID(ctx, probe.UUID)
	if err == nil && pinned != nil && current.SnapshotByID(pinned.ID) == nil {
		return fault.New(fault.Unavailable, "snapshot %d of %s expired while the plan was being created; try again",
			pinned.ID, probe.Ident)
	}
	return err
}

func (s *Service) writeTable(
	ctx context.Context, probe *metadata.Table, id uuid.UUID, row planRow, tasks []pruning.Task,
) error {
	table := probe.Derive(id.String(), storage.Join(row.directory, row.id))
	builder := snapshot.Builder{
		FS: probe.FS, Manifests: s.Manifests, Metadata: table, Directory: row.directory, LeaseID: row.id,
	}
	result, err := builder.BuildFromExisting(ctx, listManifestEntries(tasks))
	if err != nil {
		return err
	}
	table, err = tablemeta.Apply(table, "", result.Updates, time.Now())
	if err != nil {
		return err
	}
	return probe.FS.WriteFile(ctx, metadata.BuildJoinMetadataPath(row.directory, row.id), table.JSON())
}

// listManifestEntries returns the tasks' data files and their distinct delete files.
func listManifestEntries(tasks []pruning.Task) []manifest.File {
	type identity struct {
		path             string
		offset, sequence int64
	}
	entries := make([]manifest.File, len(tasks))
	sampledRows := map[identity]bool{}
	for i, task := range tasks {
		entries[i] = task.File
		for _, deletes := range task.Deletes {
			if key := (identity{deletes.Path, deletes.ContentOffset, deletes.SequenceNumber}); !sampledRows[key] {
				sampledRows[key] = true
				entries = append(entries, *deletes)
			}
		}
	}
	return entries
}
