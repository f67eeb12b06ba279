package metadata

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/fault"
)

type metrics struct {
	commits                                  *prometheus.CounterVec
	commitSeconds                            prometheus.Histogram
	retries, rebases, cacheHits, cacheMisses prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, versions *versionCache) metrics {
	factory := promauto.With(registerer)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "restcatalog_metadata_cache_bytes", Help: "Estimated size of the cached table metadata.",
	}, func() float64 { return float64(versions.entries.Bytes()) })
	lookups := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "restcatalog_metadata_cache_lookups_total", Help: "Lookups of table metadata, by result.",
	}, []string{"result"})
	m := metrics{
		commits: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "restcatalog_commits_total", Help: "Commits to existing tables, by outcome.",
		}, []string{"outcome"}),
		commitSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "restcatalog_commit_duration_seconds", Help: "Time of a commit, with its wait in the table's queue.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 9),
		}),
		retries: factory.NewCounter(prometheus.CounterOpts{
			Name: "restcatalog_commit_retries_total", Help: "Commits retried because of a concurrent commit.",
		}),
		rebases: factory.NewCounter(prometheus.CounterOpts{
			Name: "restcatalog_commit_rebases_total", Help: "Client commits that were rebased onto a newer head.",
		}),
		cacheHits: lookups.WithLabelValues("hit"), cacheMisses: lookups.WithLabelValues("miss"),
	}
	for _, outcome := range []string{"applied", "conflict", "refused", "failed", "unknown"} {
		m.commits.WithLabelValues(outcome)
	}
	return m
}

func classifyOutcome(err error) string {
	if err == nil {
		return "applied"
	}
	switch fault.KindOf(err) {
	case fault.CommitConflict:
		return "conflict"
	case fault.CommitUnknown:
		return "unknown"
	case fault.Internal, fault.Unavailable:
		return "failed"
	}
	return "refused"
}
