package compaction

import (
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
)

// A position delete is cross-spec if its manifest has a different partition spec from a data file that it references.
// DuckDB 1.5 writes such deletes after partition evolution. It applies them by path, whereas the specification applies
// them only within their own spec, so engines disagree on the data file's rows.

// crossSpecDelete is a live data file and a cross-spec delete that references it.
type crossSpecDelete struct {
	dataPath                 string
	deleteFile               fileKey
	dataSpecID, deleteSpecID int
}

func (m crossSpecDelete) buildError() error {
	return fault.New(fault.Unsupported,
		"it is in partition spec %d, but its position deletes in %s are filed under spec %d, "+
			"so engines disagree on which rows are deleted", m.dataSpecID, m.deleteFile.path, m.deleteSpecID)
}

const (
	// maxPendingDeletes is the approximate number of deletes buffered before they are matched with the data files.
	maxPendingDeletes = 20_000
	deletePathsBytes  = 4 << 20
)

// newDeletePathsCache returns a cache of the data file paths that each position delete file references.
func newDeletePathsCache() *sizedlru.Cache[[]string] {
	const entryBytes, stringHeaderBytes = 400, 16
	return sizedlru.New(deletePathsBytes, func(paths []string) int64 {
		size := entryBytes
		for _, path := range paths {
			size += stringHeaderBytes + len(path)
		}
		return int64(size)
	})
}

// findCrossSpecDeletes searches the current snapshot. It opens no manifest unless data and delete files differ in spec.
func (c *Compactor) findCrossSpecDeletes(ctx context.Context, table *metadata.Table) ([]crossSpecDelete, error) {
	list, err := c.listManifests(ctx, table)
	if err != nil {
		return nil, err
	}
	var crossSpecDeletes []crossSpecDelete
	for _, spec := range table.Specs() {
		var deleteManifests, otherDataManifests []manifest.Info
		for _, info := range list {
			switch {
			case !info.MayHoldLiveFiles():
			case info.Content == manifest.Deletes && info.SpecID == spec.ID():
				deleteManifests = append(deleteManifests, info)
			case info.Content == manifest.Data && info.SpecID != spec.ID():
				otherDataManifests = append(otherDataManifests, info)
			}
		}
		for len(deleteManifests) > 0 && len(otherDataManifests) > 0 {
			pending := map[string][]crossSpecDelete{}
			for ; len(deleteManifests) > 0 && len(pending) < maxPendingDeletes; deleteManifests = deleteManifests[1:] {
				if err := c.indexPositionDeletes(ctx, table, deleteManifests[0], pending); err != nil {
					return nil, err
				}
			}
			matched, err := c.matchDataFiles(ctx, table, otherDataManifests, pending)
			if err != nil {
				return nil, err
			}
			crossSpecDeletes = append(crossSpecDeletes, matched...)
		}
	}
	return crossSpecDeletes, nil
}

// indexPositionDeletes adds a manifest's live position deletes to byDataPath, under each data file that they reference.
func (c *Compactor) indexPositionDeletes(
	ctx context.Context, table *metadata.Table, info manifest.Info, byDataPath map[string][]crossSpecDelete,
) error {
	opened, err := c.Manifests.Reader(table.FS, table.UUID).Open(ctx, info)
	if err != nil {
		return err
	}
	for entry := range opened.Live() {
		if entry.Content != manifest.PositionDeletes {
			continue
		}
		dataPaths, err := c.listReferencedDataFiles(ctx, table, &entry)
		// A delete file that cannot be read is reported with the data files of its own partition.
		if err != nil && !isPermanentFileError(err) {
			return err
		}
		for _, path := range dataPaths {
			candidate := crossSpecDelete{dataPath: path, deleteFile: getFileKey(&entry), deleteSpecID: info.SpecID}
			byDataPath[path] = append(byDataPath[path], candidate)
		}
	}
	return nil
}

func (c *Compactor) matchDataFiles(
	ctx context.Context, table *metadata.Table, dataManifests []manifest.Info, byDataPath map[string][]crossSpecDelete,
) (matched []crossSpecDelete, err error) {
	if len(byDataPath) == 0 {
		return nil, nil
	}
	for _, info := range dataManifests {
		opened, err := c.Manifests.Reader(table.FS, table.UUID).Open(ctx, info)
		if err != nil {
			return nil, err
		}
		for i := range opened.Len() {
			if opened.Status(i) == manifest.Deleted {
				continue
			}
			for _, candidate := range byDataPath[opened.Path(i)] {
				candidate.dataSpecID = info.SpecID
				matched = append(matched, candidate)
			}
		}
	}
	return matched, nil
}

// listReferencedDataFiles returns the paths that a position delete references. It reads the file only if the manifest
// entry does not determine them.
func (c *Compactor) listReferencedDataFiles(
	ctx context.Context, table *metadata.Table, entry *manifest.File,
) ([]string, error) {
	if entry.ReferencedDataFile != "" {
		return []string{entry.ReferencedDataFile}, nil
	}
	if bounds := entry.Column(manifest.DeletePathID); bounds.Lower != nil && slices.Equal(bounds.Lower, bounds.Upper) {
		return []string{string(bounds.Lower)}, nil
	}
	cacheKey := table.UUID + entry.Path
	if paths, isCached := c.deletePaths.Get(cacheKey); isCached {
		return paths, nil
	}
	paths, err := c.readReferencedDataFiles(ctx, table, entry)
	if err == nil {
		c.deletePaths.Put(cacheKey, paths)
	}
	return paths, err
}

func (c *Compactor) readReferencedDataFiles(
	ctx context.Context, table *metadata.Table, entry *manifest.File,
) ([]string, error) {
	file, err := c.Scanner.OpenEntry(ctx, table.FS, table.UUID, entry)
	if err != nil {
		return nil, err
	}
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: manifest.DeletePathID, Name: "file_path", Type: iceberg.PrimitiveTypes.String})
	reader, err := file.Project(schema,
		parquetread.Options{NameMapping: schema.NameMapping(), KeepDictionaries: true, BufferBytes: streamBytes})
	if err != nil {
		return nil, err
	}
	distinctPaths := map[string]bool{}
	for rows, err := range reader.ReadAll(ctx) {
		if err != nil {
			return nil, err
		}
		paths, _ := column.ViewBytes(rows.Column(0))
		nulls := column.ViewNulls(rows.Column(0))
		for row := range int(rows.NumRows()) {
			if !nulls.IsNull(row) && !distinctPaths[string(paths.Value(row))] {
				distinctPaths[string(paths.Value(row))] = true
			}
		}
	}
	return slices.Collect(maps.Keys(distinctPaths)), nil
}

// findDeletesToKeep returns the cross-spec deletes, which an engine may apply although no plan does.
// It fails with fault.Conflict if one references a data file that rewrite, which may be nil, removes.
func (c *Compactor) findDeletesToKeep(
	ctx context.Context, table *metadata.Table, rewrite *snapshot.Rewrite,
) (map[fileKey]bool, error) {
	crossSpecDeletes, err := c.findCrossSpecDeletes(ctx, table)
	if err != nil {
		return nil, err
	}
	deleteFiles, byDataPath := map[fileKey]bool{}, map[string]crossSpecDelete{}
	for _, m := range crossSpecDeletes {
		deleteFiles[m.deleteFile], byDataPath[m.dataPath] = true, m
	}
	if rewrite == nil {
		return deleteFiles, nil
	}
	for _, removed := range rewrite.Removed {
		if m, isMisfiled := byDataPath[removed.Path]; isMisfiled {
			return nil, fault.New(fault.Conflict, "cannot rewrite %s: %v", removed.Path, m.buildError())
		}
	}
	return deleteFiles, nil
}
