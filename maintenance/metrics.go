package maintenance

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	expiredSnapshots, deletedFiles, deletedBytes, backoffs prometheus.Counter
}

func newMetrics(s *Service, registerer prometheus.Registerer) metrics {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registerer).NewCounter(prometheus.CounterOpts{Name: "restcatalog_" + name, Help: help})
	}
	if registerer != nil {
		registerer.MustRegister(&tableCollector{service: s})
	}
	return metrics{
		expiredSnapshots: counter("expired_snapshots_total", "Snapshots that expiry removed."),
		deletedFiles:     counter("cleanup_deleted_files_total", "Files that clean-up deleted."),
		deletedBytes:     counter("cleanup_deleted_bytes_total", "Bytes that clean-up deleted."),
		backoffs:         counter("maintenance_backoffs_total", "Times that background work backed off from a table."),
	}
}

// Per-table series are limited to the tables with the highest scores, the largest, and those that opt in.
const (
	maxWorstTableSeries = 20
	maxOptInTableSeries = 500
	scrapeTimeout       = 500 * time.Millisecond
)

type tableGauge struct {
	description *prometheus.Desc
	value       func(*Health) (value float64, known bool)
}

func newTableGauge(name, help string, value func(*Health) (float64, bool)) tableGauge {
	return tableGauge{prometheus.NewDesc("restcatalog_table_"+name, help, []string{"namespace", "table"}, nil), value}
}

func getCountValue[T int | int64](h *Health, n T) (float64, bool) { return float64(n), h.Error == "" }

func getAgeValue(ms int64) (float64, bool) { return time.Since(time.UnixMilli(ms)).Seconds(), ms > 0 }

var tableGauges = []tableGauge{
	newTableGauge("score", "A table's need for maintenance; 0 is best.", func(h *Health) (float64, bool) {
		return float64(h.Score), true
	}),
	newTableGauge("depth", "The maximum number of files of a partition that cover one sort key.",
		func(h *Health) (float64, bool) {
			return getCountValue(h, h.Depth)
		}),
	newTableGauge("files", "Data files in the current snapshot.", func(h *Health) (float64, bool) {
		return getCountValue(h, h.Files)
	}),
	newTableGauge("bytes", "Bytes of data files in the current snapshot.", func(h *Health) (float64, bool) {
		return getCountValue(h, h.Bytes)
	}),
	newTableGauge("storage_bytes", "Bytes of all files under the table's location, at its last listing.",
		func(h *Health) (float64, bool) {
			return getCountValue(h, h.StorageBytes)
		}),
	newTableGauge("delete_files", "Delete files in the current snapshot.", func(h *Health) (float64, bool) {
		return getCountValue(h, h.DeleteFiles)
	}),
	newTableGauge("snapshots", "Snapshots that the table keeps.", func(h *Health) (float64, bool) {
		return getCountValue(h, h.Snapshots)
	}),
	newTableGauge("metadata_bytes", "Bytes of the table's metadata file, uncompressed.",
		func(h *Health) (float64, bool) {
			return getCountValue(h, h.MetadataBytes)
		}),
	newTableGauge("last_commit_age_seconds", "Time since the table last changed.", func(h *Health) (float64, bool) {
		return getAgeValue(h.LastCommitMS)
	}),
	newTableGauge("last_maintenance_age_seconds", "Time since maintenance last finished on the table.",
		func(h *Health) (float64, bool) {
			return getAgeValue(h.Maintenance.LastRunMS)
		}),
	newTableGauge("backed_off", "1 while background work is backing off from the table.",
		func(h *Health) (float64, bool) {
			return float64(min(h.Maintenance.BackoffUntilMS, 1)), true
		}),
}

// tableCollector exports the stored assessments. During an outage it repeats the last successful query's values.
type tableCollector struct {
	service *Service
	last    atomic.Pointer[[]Health]
}

func (c *tableCollector) Describe(out chan<- *prometheus.Desc) {
	for _, gauge := range tableGauges {
		out <- gauge.description
	}
}

func (c *tableCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	if tables, err := c.service.listExportedTables(ctx); err == nil {
		c.last.Store(&tables)
	}
	last := c.last.Load()
	if last == nil {
		return
	}
	// Two tables can have the same labels, since a namespace level may hold a dot.
	seen := map[[2]string]bool{}
	for _, health := range *last {
		labels := [2]string{health.Table.Namespace.String(), health.Table.Name}
		for _, gauge := range tableGauges {
			if value, known := gauge.value(&health); known && !seen[labels] {
				out <- prometheus.MustNewConstMetric(gauge.description, prometheus.GaugeValue, value, labels[:]...)
			}
		}
		seen[labels] = true
	}
}

func (s *Service) listExportedTables(ctx context.Context) ([]Health, error) {
	worst, err := s.queryAssessments(ctx, `m.table_uuid IS NOT NULL`, maxWorstTableSeries)
	if err != nil {
		return nil, err
	}
	optedIn, err := s.queryAssessments(ctx, `m.exported = 1 OR `+isAmongLargest,
		maxOptInTableSeries+maxWorstTableSeries)
	return append(worst, optedIn...), err
}
