package jobs

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	attempts *prometheus.CounterVec
	duration *prometheus.HistogramVec
	running  *prometheus.GaugeVec
	queued   prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	return &metrics{
		attempts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "restcatalog_jobs_total",
			Help: "Job attempts, by job kind and resulting state.",
		}, []string{"kind", "state"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "restcatalog_job_duration_seconds",
			Help:    "Duration of job attempts.",
			Buckets: prometheus.ExponentialBuckets(0.01, 4, 10),
		}, []string{"kind"}),
		running: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "restcatalog_jobs_running",
			Help: "Jobs running on this server.",
		}, []string{"kind"}),
		queued: factory.NewGauge(prometheus.GaugeOpts{
			Name: "restcatalog_jobs_queued",
			Help: "Queued jobs in the cluster; 0 on a server that runs no background work.",
		}),
	}
}

func (m *metrics) observeAttempt(job *Job, duration time.Duration) {
	m.attempts.WithLabelValues(job.Kind, string(job.State)).Inc()
	m.duration.WithLabelValues(job.Kind).Observe(duration.Seconds())
}

// updateQueuedGauge runs periodically, so that a scrape needs no database query.
func (q *Queue) updateQueuedGauge(ctx context.Context) error {
	var queuedCount int64
	if err := q.db.QueryRow(ctx, "SELECT count(*) FROM jobs WHERE state = 'queued'").Scan(&queuedCount); err != nil {
		return err
	}
	q.metrics.queued.Set(float64(queuedCount))
	return nil
}
