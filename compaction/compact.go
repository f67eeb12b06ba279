package compaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// jobIDSummaryKey is the snapshot summary key that holds the ID of the job that committed the snapshot.
const jobIDSummaryKey = "restcatalog.job-id"

const (
	// maxRounds bounds the rounds per window, since concurrent writers may keep adding work.
	maxRounds = 12
	// maxConflicts is the number of rounds that may end in a commit conflict before the compaction fails.
	maxConflicts = 5
	// Small groups share a commit, up to these limits.
	maxPartBytes  = 256 << 20
	maxPartGroups = 500
)

// Compact reduces each partition of a table to depth 1, in files near the target size. On failure, the parts that are
// already committed remain.
func (c *Compactor) Compact(ctx context.Context, table *metadata.Table, options Options) (Result, error) {
	r := &compactionRun{Compactor: c, Options: options, initialTable: table, table: table}
	r.result = Result{
		DryRun: options.DryRun, Totals: sumJobCommits(table, options.ID), Groups: []GroupReport{}, Skipped: []Skipped{},
	}
	if err := r.convertOversizedDeletes(ctx); err != nil {
		return r.result, err
	}
	if err := r.runPasses(ctx); err != nil {
		return r.result, err
	}
	err := r.rewriteAllManifests(ctx)
	// A corrupt or missing file fails the call, but only after all other files are compacted.
	if err == nil && r.corruptionErr != nil {
		err = fault.New(fault.Corrupt, "compaction skipped %d files, such as %w",
			r.result.SkippedFiles, r.corruptionErr)
	}
	skipped := r.result.SkippedFiles
	hasSkippedAll := skipped > 0 && skipped == r.fileCount
	if err == nil && hasSkippedAll && !r.DryRun && !r.Background {
		first := r.result.Skipped[0]
		err = fault.New(fault.Unprocessable, "%w (%d of %d; dry-run=true lists them), such as %s: %s",
			ErrAllSkipped, skipped, r.fileCount, first.Path, first.Reason)
	}
	return r.result, err
}

// ErrAllSkipped reports that none of the selected data files could be rewritten.
var ErrAllSkipped = errors.New("compaction skipped every data file")

// rewriteAllManifests repeats rewriteManifests while it reaches the per-commit limit on removed delete files.
func (r *compactionRun) rewriteAllManifests(ctx context.Context) (err error) {
	for {
		previousCount := r.result.RemovedDeleteFiles
		if err := r.rewriteManifests(ctx, r.table); err != nil {
			return err
		}
		if r.DryRun || r.result.RemovedDeleteFiles-previousCount < r.getMaxDeleteFiles() {
			return nil
		}
		if r.table, err = r.Catalog.LoadTableByUUID(ctx, r.table.UUID); err != nil {
			return err
		}
	}
}

// compactionRun is one compaction in progress.
type compactionRun struct {
	*Compactor
	Options
	// initialTable is the version at the start of the call, passTable that at the start of the pass, and table the most
	// recently loaded.
	initialTable, passTable, table *metadata.Table
	result                         Result
	// Per pass: coversWholeTable is true if every inventory listed the whole table, and corruptionErr identifies a
	// missing or corrupt file.
	coversWholeTable bool
	corruptionErr    error
	// fileCount is the number of data files in the windows that this pass has finished.
	fileCount int
	// Per window, by path: unimprovedPaths holds the files that a rewrite did not improve, and skipReasons the errors
	// of the files that cannot be rewritten.
	unimprovedPaths map[string]bool
	skipReasons     map[string]error
	conflictCount   int
}

// runPasses makes one pass if the table fits in one window. Otherwise the outputs of different windows may overlap, so
// it repeats while the stripe count decreases.
func (r *compactionRun) runPasses(ctx context.Context) error {
	var stripes uint32
	for pass := 0; ; pass++ {
		sections, err := r.splitIntoSections(ctx, r.table, r.Where)
		if err != nil {
			return err
		}
		if pass > 1 && countStripes(sections) >= stripes {
			break
		}
		if pass == 0 && !isWholeTable(sections) {
			if r.result.DepthBefore, err = r.measureDepth(ctx); err != nil {
				return err
			}
		}
		commits := r.result.Commits
		if err := r.runPass(ctx, sections); err != nil || r.coversWholeTable {
			return err
		}
		stripes = countStripes(sections)
		if r.result.Commits == commits {
			break
		}
	}
	var err error
	r.result.Depth, err = r.measureDepth(ctx)
	return err
}

func (r *compactionRun) measureDepth(ctx context.Context) (int, error) {
	layout, err := r.measureLayout(ctx, r.table, r.Where)
	return layout.Depth, err
}

func (r *compactionRun) runPass(ctx context.Context, sections []section) error {
	r.passTable, r.coversWholeTable, r.corruptionErr = r.table, isWholeTable(sections), nil
	r.fileCount = 0
	r.result.SkippedFiles = 0
	r.result.Skipped = []Skipped{}
	for _, section := range sections {
		for w := range section.windows() {
			if err := r.compactWindow(ctx, w); err != nil {
				return err
			}
		}
	}
	return nil
}

// compactWindow plans and rewrites in rounds until the window needs no more work.
func (r *compactionRun) compactWindow(ctx context.Context, w window) error {
	r.unimprovedPaths = map[string]bool{}
	r.skipReasons = map[string]error{}
	r.conflictCount = 0
	for round, needsAnotherRound := 0, true; ; round++ {
		parts, partial, err := r.planRound(ctx, w, round, needsAnotherRound && round < maxRounds)
		if err != nil || len(parts) == 0 {
			return err
		}
		if needsAnotherRound, err = r.rewriteParts(ctx, parts); err != nil {
			return err
		}
		needsAnotherRound = needsAnotherRound || partial
		if r.table, err = r.Catalog.LoadTableByUUID(ctx, r.table.UUID); err != nil {
			return err
		}
	}
}

// planRound lists the files of a window and, if shouldPick is true, returns the parts to rewrite and whether they need
// a further round. If there are no parts, it records the final state of the window.
func (r *compactionRun) planRound(
	ctx context.Context, w window, round int, shouldPick bool,
) (parts []Part, partial bool, err error) {
	inventory, err := r.buildInventory(ctx, r.table, r.Where, w, r.getWorkerCount())
	if err != nil {
		return nil, false, err
	}
	defer inventory.release()
	for id := range inventory.tasks {
		if cause, isSkipped := r.skipReasons[inventory.tasks[id].File.Path]; isSkipped {
			inventory.skipReasons[id] = cause
		}
	}
	if err := r.readFooters(ctx, inventory, nil); err != nil {
		return nil, false, err
	}
	if r.coversWholeTable && round == 0 && r.passTable == r.initialTable {
		r.result.DepthBefore = inventory.computeDepth()
	}
	r.coversWholeTable = r.coversWholeTable && !inventory.isTruncated
	var groups []picker.Group
	if shouldPick {
		// The group size limit doubles each round, so that rounds which only shift an overlap terminate.
		inventory.policy.GroupBytes <<= max(round-1, 0)
		if groups, err = r.pickGroups(ctx, inventory, w); err != nil {
			return nil, false, err
		}
	}
	for _, group := range groups {
		r.reportGroup(group)
		partial = partial || group.Partial
	}
	if len(groups) == 0 || r.DryRun {
		r.recordWindowResult(inventory)
		return nil, false, nil
	}
	return r.buildParts(inventory, groups), partial, nil
}

func (r *compactionRun) recordWindowResult(inventory *fileInventory) {
	r.result.Depth = inventory.computeDepth()
	r.fileCount += len(inventory.files)
	r.result.SkippedFiles += len(inventory.skipReasons)
	for _, id := range slices.Sorted(maps.Keys(inventory.skipReasons)) {
		path, cause := inventory.tasks[id].File.Path, inventory.skipReasons[id]
		if len(r.result.Skipped) < maxReportedEntries {
			r.result.Skipped = append(r.result.Skipped, Skipped{path, cause.Error()})
		}
		if r.corruptionErr == nil && (fault.Is(cause, fault.Corrupt) || fault.Is(cause, fault.NotFound)) {
			r.corruptionErr = fmt.Errorf("%s: %w", path, cause)
		}
	}
}

// sumJobCommits returns the totals that earlier attempts of a job committed.
func sumJobCommits(table *metadata.Table, jobID string) (totals Totals) {
	for _, s := range table.Snapshots {
		if jobID != "" && s.Summary[jobIDSummaryKey] == jobID {
			totals.add(parseTotals(s.Summary))
		}
	}
	return totals
}

func parseTotals(summary map[string]string) Totals {
	parseCount := func(key string) int64 {
		n, _ := strconv.ParseInt(summary[key], 10, 64) // a summary omits zero counts
		return n
	}
	return Totals{
		Commits:        1,
		RewrittenFiles: int(parseCount("deleted-data-files")), RewrittenBytes: parseCount("removed-files-size"),
		AddedFiles: int(parseCount("added-data-files")), AddedBytes: parseCount("added-files-size"),
		Rows: parseCount("added-records"), RemovedDeleteFiles: int(parseCount("removed-delete-files")),
	}
}

// pickGroups runs the picker, after scanning the sort keys of any unverified files that its result depends on.
func (r *compactionRun) pickGroups(ctx context.Context, inventory *fileInventory, w window) ([]picker.Group, error) {
	pick, findUnverified := picker.PickFull, inventory.findUnverifiedForFull
	if r.Background {
		pick = picker.PickBackground
		findUnverified = inventory.findUnverifiedForBackground
	}
	if err := r.verifyTable(ctx, inventory); err != nil {
		return nil, err
	}
	pin, err := r.findPinForJob(ctx, inventory.table, r.Job)
	if err != nil {
		return nil, err
	}
	for {
		isPinned := func(f picker.File) bool { return pin.covers(f.Commit) }
		groups := pick(slices.DeleteFunc(r.excludeNewFiles(inventory, w), isPinned), inventory.policy)
		if skippedAny, err := r.verifyGroups(ctx, inventory, groups); err != nil {
			return nil, err
		} else if skippedAny {
			continue
		}
		if ids := findUnverified(groups); len(ids) > 0 {
			if err := r.scanKeyColumns(ctx, inventory, ids, r.getWorkerCount()); err != nil {
				return nil, err
			}
			continue
		}
		return slices.DeleteFunc(groups, func(g picker.Group) bool {
			return !slices.ContainsFunc(g.Files, func(f picker.File) bool {
				return !r.unimprovedPaths[inventory.tasks[f.ID].File.Path]
			})
		}), nil
	}
}

// excludeNewFiles returns the candidates without the files appended since the call started. Under continuous ingest,
// each round would otherwise rewrite the whole table. A stripe also defers other stripes' outputs to the next pass.
func (r *compactionRun) excludeNewFiles(inventory *fileInventory, w window) []picker.File {
	return slices.DeleteFunc(inventory.listCandidates(), func(f picker.File) bool {
		added := inventory.table.SnapshotByID(f.Commit)
		if added == nil {
			return false
		}
		isNewInPass := r.passTable.SnapshotByID(f.Commit) == nil
		isNewAppend := added.Operation() == tablemeta.OpAppend && r.initialTable.SnapshotByID(f.Commit) == nil
		return (w.stripes > 1 && isNewInPass) || (!r.Background && isNewAppend)
	})
}

func (r *compactionRun) reportGroup(group picker.Group) {
	size := picker.SumBytes(group.Files)
	if len(r.result.Groups) < maxReportedEntries {
		r.result.Groups = append(r.result.Groups, GroupReport{len(group.Files), size, group.Reason})
	}
	if r.DryRun {
		r.result.RewrittenFiles += len(group.Files)
		r.result.RewrittenBytes += size
	}
}

// rewriteParts executes one round, and reports whether another is needed.
func (r *compactionRun) rewriteParts(ctx context.Context, parts []Part) (needsAnotherRound bool, err error) {
	rewrite := r.RunParts
	if rewrite == nil || len(parts) == 1 {
		rewrite = r.rewriteLocally
	}
	outcomes, err := rewrite(ctx, parts)
	var conflict string
	for _, outcome := range outcomes {
		r.result.add(outcome.Totals)
		conflict = cmp.Or(conflict, outcome.Conflict)
		for _, path := range outcome.Unimproved {
			r.unimprovedPaths[path] = true
		}
		for _, failed := range outcome.Failed {
			r.skipReasons[failed.Path] = fault.New(failed.Kind, "%s", failed.Reason)
			needsAnotherRound = true
		}
	}
	if conflict != "" {
		r.conflictCount++
		if r.Background || r.conflictCount > maxConflicts {
			err = cmp.Or(err, fault.New(fault.Conflict, "%s", conflict))
		}
	}
	return needsAnotherRound || conflict != "" || r.Background, err
}

func (r *compactionRun) buildParts(inventory *fileInventory, groups []picker.Group) []Part {
	var parts []Part
	var partDeleteFiles int
	for _, group := range groups {
		size, deleteFiles := picker.SumBytes(group.Files), picker.CountDeleteFiles(group.Files)
		last := len(parts) - 1
		if last < 0 || parts[last].Bytes+size > min(maxPartBytes, inventory.policy.GroupBytes) ||
			len(parts[last].Groups) == maxPartGroups ||
			partDeleteFiles+deleteFiles > inventory.policy.GroupDeleteFiles {
			parts = append(parts, Part{TableUUID: inventory.table.UUID, Job: r.Job})
			partDeleteFiles = 0
		}
		partDeleteFiles += deleteFiles
		part := &parts[len(parts)-1]
		part.Groups = append(part.Groups, inventory.buildGroup(group))
		part.Bytes += size
	}
	return parts
}

func (inv *fileInventory) buildGroup(group picker.Group) Group {
	inputs := Group{Reason: group.Reason}
	var sorted []picker.File
	for _, f := range group.Files {
		if f.Sorted && f.Rows >= minRunRows {
			sorted = append(sorted, f)
		} else {
			inputs.UnsortedFiles = append(inputs.UnsortedFiles, inv.tasks[f.ID].File.Path)
		}
	}
	for _, run := range picker.BuildRuns(sorted) {
		paths := make([]string, len(run))
		for i, f := range run {
			paths[i] = inv.tasks[f.ID].File.Path
		}
		inputs.Runs = append(inputs.Runs, paths)
	}
	return inputs
}

func (r *compactionRun) rewriteLocally(ctx context.Context, parts []Part) (outcomes []Outcome, err error) {
	progress := jobs.Progress{Unit: "bytes", Message: "rewriting"}
	for _, part := range parts {
		progress.Total += part.Bytes
	}
	for _, part := range parts {
		outcome, err := r.rewritePart(ctx, part, progress)
		if err != nil {
			return outcomes, err
		}
		outcomes = append(outcomes, outcome)
		progress.Done += part.Bytes
		jobs.ReportProgress(ctx, progress)
	}
	return outcomes, nil
}
