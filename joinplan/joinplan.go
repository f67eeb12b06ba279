// Package joinplan computes, before an inner join runs, which rows and files of the probe side can match.
//
// A plan never changes a join's result. It consists of a bloom filter of the build side's keys, and a temporary
// read-only table of the probe's files that may contain one. If filtering would cost more than it saves, the plan is
// declined: the filter passes every row, the table has every file that the probe's own filter keeps, and Plan.Reason
// gives the cause.
//
// A plan is stored in the database and under the probe's location, so any server can serve it. Every call requires the
// read privilege on both tables.
package joinplan

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/duration"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// The default and maximum values of Request.ExpiresIn.
const (
	DefaultLifetime = time.Hour
	MaxLifetime     = 24 * time.Hour
)

// Config holds the dependencies of a Service.
type Config struct {
	DB         *db.DB
	Tables     *metadata.Catalog
	Storage    *storage.Warehouse
	Manifests  *manifest.Cache
	Planner    *pruning.Planner
	Scanner    *scan.Scanner
	Memory     *memory.Budget
	Jobs       *jobs.Queue
	Registerer prometheus.Registerer
}

// Service creates and serves plans. It is safe for concurrent use.
type Service struct {
	Config
	plans, files, rows *prometheus.CounterVec
}

// New returns a service.
func New(config Config) *Service {
	counter := func(name, help string) *prometheus.CounterVec {
		options := prometheus.CounterOpts{Name: name, Help: help}
		return promauto.With(config.Registerer).NewCounterVec(options, []string{"result"})
	}
	s := &Service{
		Config: config,
		plans:  counter("restcatalog_join_plans_total", "Join plans, applied or declined."),
		files:  counter("restcatalog_join_files_total", "Probe files that join plans kept or dropped."),
		rows:   counter("restcatalog_join_rows_total", "Probe rows that join filters kept or dropped on this server."),
	}
	config.Jobs.Schedule("sweep-join-plans", time.Minute, s.DeleteExpired)
	return s
}

// Side is one input of a join: the rows of a table that pass a filter.
type Side struct {
	Table *ident.Table `json:"table,omitempty"`
	Where string       `json:"where,omitempty"`
	Key   string       `json:"key,omitempty"`
}

// BuildSide is a table, a list of keys in the type of the probe's key, or partial filters to merge.
type BuildSide struct {
	Side
	Keys    *KeyList `json:"keys"`
	Filters Blobs    `json:"filters"`
}

// Request is the body of a request to create a plan.
type Request struct {
	Join      string    `json:"join"`
	Build     BuildSide `json:"build"`
	Probe     Side      `json:"probe"`
	ExpiresIn string    `json:"expires-in"`
}

// Plan is the result of a request. Its row and byte counts are those of whole files.
type Plan struct {
	ID      string `json:"id"`
	Applied bool   `json:"applied"`
	Reason  string `json:"reason"`
	// BuildKeys counts distinct keys: those read so far if the plan was declined, and none for filters.
	BuildKeys       int         `json:"build-keys"`
	FilesBefore     int64       `json:"files-before"`
	FilesAfter      int64       `json:"files-after"`
	RowsBefore      int64       `json:"rows-before"`
	RowsAfter       int64       `json:"rows-after"`
	BytesBefore     int64       `json:"bytes-before"`
	BytesAfter      int64       `json:"bytes-after"`
	BuildSnapshotID *int64      `json:"build-snapshot-id"`
	ProbeSnapshotID *int64      `json:"probe-snapshot-id"`
	Table           ident.Table `json:"table"`
	ExpiresAtMS     int64       `json:"expires-at-ms"`
}

// storedPlan is the JSON that the database stores for a plan.
type storedPlan struct {
	Plan      Plan         `json:"plan"`
	Probe     Side         `json:"probe"`
	Build     *ident.Table `json:"build,omitempty"`
	BuildUUID string       `json:"build-uuid,omitempty"`
	FilterKey filterKey    `json:"filter-key"`
}

func (r *Request) validate() (lifetime time.Duration, err error) {
	if r.Join != "" && !strings.EqualFold(r.Join, "inner") {
		return 0, fault.New(fault.Invalid, "only inner joins on plain equality are planned, not %q: "+
			"other joins can return probe rows that have no match or a null key, and a plan drops those", r.Join)
	}
	sourceCount := 0
	for _, given := range []bool{r.Build.Table != nil, r.Build.Keys != nil, r.Build.Filters != nil} {
		if given {
			sourceCount++
		}
	}
	if sourceCount != 1 || (r.Build.Table == nil && r.Build.Where != "") {
		return 0, fault.New(fault.Invalid,
			`the build side needs one of "table" (with "key", and perhaps "where"), "keys" and "filters"`)
	}
	if r.Build.Table != nil {
		if err := r.Build.validate("build"); err != nil {
			return 0, err
		}
	}
	if err := r.Probe.validate("probe"); err != nil {
		return 0, err
	}
	if _, _, isJoinTable := r.Probe.Table.JoinSource(); isJoinTable {
		return 0, fault.New(fault.Invalid,
			"the probe cannot be another plan's temporary table; specify its source table")
	}
	if r.ExpiresIn == "" {
		return DefaultLifetime, nil
	}
	lifetime, err = duration.Parse(r.ExpiresIn)
	if err != nil || lifetime <= 0 || lifetime > MaxLifetime {
		return 0, fault.New(fault.Invalid, "expires-in must be a duration such as 10m, of at most 24h, not %q",
			r.ExpiresIn)
	}
	return lifetime, nil
}

func (s Side) validate(name string) error {
	if s.Table == nil || s.Key == "" {
		return fault.New(fault.Invalid, `the %s side needs a "table" and a "key"`, name)
	}
	return s.Table.Validate()
}
