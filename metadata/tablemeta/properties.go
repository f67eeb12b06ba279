package tablemeta

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/restcatalog/restcatalog/internal/duration"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/sortorder"
)

// The table properties that this server adds to Iceberg's.
const (
	PropSortOnInsert       = "restcatalog.sort-on-insert"
	PropInlineMaxRows      = "restcatalog.inline.max-rows"
	PropInlineMaxStaleness = "restcatalog.inline.max-staleness"
	PropMaintenance        = "restcatalog.maintenance"
	PropRebaseAppends      = "restcatalog.commit.rebase-appends"
	PropIndexColumns       = "restcatalog.index.columns"
	PropPlanPageFiles      = "restcatalog.plan.page-files"
	PropCompactionEngine   = "restcatalog.compaction.engine"
	PropGroupBytes         = "restcatalog.compaction.max-group-bytes"
	PropMetrics            = "restcatalog.metrics"
	PropMaxSnapshots       = "restcatalog.history.max-snapshots"
)

// Iceberg's properties that commits and maintenance read.
const (
	PropFormatVersion       = "format-version"
	PropPreviousVersionsMax = "write.metadata.previous-versions-max"
	PropDeleteAfterCommit   = "write.metadata.delete-after-commit.enabled"
	PropMetadataCodec       = "write.metadata.compression-codec"
	PropMetadataPath        = "write.metadata.path"
	PropGCEnabled           = "gc.enabled"
	PropManifestMerge       = "commit.manifest-merge.enabled"
	PropManifestMergeCount  = "commit.manifest.min-count-to-merge"
	PropManifestTargetSize  = "commit.manifest.target-size-bytes"
	PropMaxSnapshotAge      = "history.expire.max-snapshot-age-ms"
	PropMaxRefAge           = "history.expire.max-ref-age-ms"
	PropMinSnapshots        = "history.expire.min-snapshots-to-keep"
)

// IsReserved reports whether Iceberg derives the property from the metadata, and never stores it.
func IsReserved(key string) bool {
	switch key {
	case PropFormatVersion, "uuid", "snapshot-count", "current-snapshot-id", "current-snapshot-summary",
		"current-snapshot-timestamp-ms", "current-schema", "default-partition-spec", "default-sort-order":
		return true
	}
	return false
}

// GetBoolProperty reads a boolean property as Java does, without regard to case.
func (m *state) GetBoolProperty(key string, defaultValue bool) bool {
	if value, isSet := m.Properties[key]; isSet {
		return strings.EqualFold(value, "true")
	}
	return defaultValue
}

// propertyValidators check the properties that this server uses, so that an invalid value fails the commit that sets
// it, and not a later insert or compaction.
var propertyValidators = map[string]func(string) error{
	PropSortOnInsert:          requireChoice("true", "false"),
	PropInlineMaxRows:         requireRange(0, math.MaxInt32),
	PropInlineMaxStaleness:    checkDuration,
	PropMaintenance:           requireExactChoice("auto", "manual", "off"),
	PropRebaseAppends:         requireChoice("true", "false"),
	PropIndexColumns:          acceptAny,
	PropPlanPageFiles:         requireRange(1, math.MaxInt32),
	PropCompactionEngine:      requireExactChoice("server", "spark"),
	sortorder.CurrentProperty: acceptAny,
	sortorder.HistoryProperty: acceptAny,

	PropCompactionMaxWait: checkDuration,
	PropGroupBytes:        requireRange(1, math.MaxInt64),
	PropMetrics:           requireChoice("true", "false"),
	PropMaxSnapshots:      requireRange(0, math.MaxInt32),

	PropPreviousVersionsMax:        requireRange(0, math.MaxInt32),
	PropDeleteAfterCommit:          requireChoice("true", "false"),
	PropMetadataCodec:              requireChoice("none", "gzip"),
	PropGCEnabled:                  requireChoice("true", "false"),
	PropManifestMerge:              requireChoice("true", "false"),
	PropManifestMergeCount:         requireRange(0, math.MaxInt32),
	PropManifestTargetSize:         requireRange(1, math.MaxInt64),
	PropMaxSnapshotAge:             requireRange(0, math.MaxInt64),
	PropMaxRefAge:                  requireRange(1, math.MaxInt64),
	PropMinSnapshots:               requireRange(1, math.MaxInt32),
	"write.target-file-size-bytes": requireRange(1, math.MaxInt64),
}

func (b *builder) checkProperties() error {
	slices.Sort(b.setKeys)
	for _, key := range b.setKeys {
		value, stillSet := b.Properties[key]
		rule, known := propertyValidators[key]
		switch {
		case !stillSet:
		case known:
			if err := rule(value); err != nil {
				return fmt.Errorf("property %s cannot be %q: %w", key, value, err)
			}
		case strings.HasPrefix(key, "restcatalog."):
			return fmt.Errorf("unknown property %q; the prefix restcatalog. is reserved for this server's settings",
				key)
		default:
			if err := parquetwrite.CheckProperty(key, b.Properties); err != nil {
				return err
			}
		}
	}
	return nil
}

func acceptAny(string) error { return nil }

func requireExactChoice(choices ...string) func(string) error {
	return func(value string) error {
		if !slices.Contains(choices, value) {
			return fmt.Errorf("use one of %s", strings.Join(choices, ", "))
		}
		return nil
	}
}

func requireChoice(choices ...string) func(string) error {
	return func(value string) error { return requireExactChoice(choices...)(strings.ToLower(value)) }
}

func requireRange(minValue, maxValue int64) func(string) error {
	return func(value string) error {
		if n, err := strconv.ParseInt(value, 10, 64); err != nil || n < minValue || n > maxValue {
			return fmt.Errorf("use a whole number from %d to %d", minValue, maxValue)
		}
		return nil
	}
}

func checkDuration(value string) error {
	if _, err := duration.Parse(value); err != nil {
		return errors.New("use " + duration.Syntax)
	}
	return nil
}

// CompactsOnSpark reports whether the table delegates its compaction to Spark.
func (m *Metadata) CompactsOnSpark() bool { return m.Properties[PropCompactionEngine] == "spark" }
