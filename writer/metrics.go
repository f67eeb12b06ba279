package writer

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/metadata"
)

type metrics struct {
	rows        *prometheus.CounterVec
	bytes       *prometheus.CounterVec
	backlogFull prometheus.Counter
	flushes     *prometheus.CounterVec
	flushedRows prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, catalog *metadata.Catalog) metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := metrics{
		rows: counter("restcatalog_ingested_rows_total",
			"Rows inserted, by whether they were inlined or written to files.", "path"),
		bytes: counter("restcatalog_ingested_bytes_total", "Bytes of accepted uploads, decompressed.", "format"),
		backlogFull: counter("restcatalog_inline_backlog_full_total",
			"Inserts refused because the table's backlog was full.").WithLabelValues(),
		flushes:     counter("restcatalog_flushes_total", "Flushes of inlined rows.", "outcome"),
		flushedRows: counter("restcatalog_flushed_rows_total", "Inlined rows written to files.").WithLabelValues(),
	}
	for _, inlined := range []bool{true, false} {
		m.rows.WithLabelValues(getPathLabel(inlined))
	}
	m.flushes.WithLabelValues("committed")
	m.flushes.WithLabelValues("failed")
	if registerer != nil {
		registerer.MustRegister(backlogCollector{catalog})
	}
	return m
}

func getPathLabel(inlined bool) string {
	if inlined {
		return "inlined"
	}
	return "files"
}

var (
	backlogRows  = prometheus.NewDesc("restcatalog_inlined_rows", "Rows of all tables that wait for a flush.", nil, nil)
	backlogBytes = prometheus.NewDesc("restcatalog_inlined_bytes", "Bytes of the rows that wait for a flush.", nil, nil)
	backlogAge   = prometheus.NewDesc("restcatalog_inlined_age_seconds",
		"Age of the oldest row that waits for a flush.", nil, nil)
)

// backlogTimeout bounds a scrape while the database is unavailable; the backlog metrics are then omitted.
const backlogTimeout = time.Second

type backlogCollector struct{ catalog *metadata.Catalog }

func (backlogCollector) Describe(out chan<- *prometheus.Desc) {
	out <- backlogRows
	out <- backlogBytes
	out <- backlogAge
}

func (c backlogCollector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), backlogTimeout)
	defer cancel()
	total, err := c.catalog.TotalBacklog(ctx)
	if err != nil {
		return
	}
	var age time.Duration
	if total.Rows > 0 {
		age = time.Since(time.UnixMilli(total.SinceMS))
	}
	metrics <- prometheus.MustNewConstMetric(backlogRows, prometheus.GaugeValue, float64(total.Rows))
	metrics <- prometheus.MustNewConstMetric(backlogBytes, prometheus.GaugeValue, float64(total.Bytes))
	metrics <- prometheus.MustNewConstMetric(backlogAge, prometheus.GaugeValue, age.Seconds())
}
