package db

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type poolStats struct {
	inUse, idle, limit int
	waited             time.Duration
}

// registerPoolMetrics reads counters held in memory, so a scrape works during an outage.
func registerPoolMetrics(registerer prometheus.Registerer, pool backend) {
	factory := promauto.With(registerer)
	for state, read := range map[string]func() float64{
		"in_use": func() float64 { return float64(pool.stats().inUse) },
		"idle":   func() float64 { return float64(pool.stats().idle) },
	} {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "restcatalog_db_connections", Help: "Open database connections.",
			ConstLabels: prometheus.Labels{"state": state},
		}, read)
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "restcatalog_db_connections_max", Help: "The most database connections that the pool opens.",
	}, func() float64 { return float64(pool.stats().limit) })
	factory.NewCounterFunc(prometheus.CounterOpts{
		Name: "restcatalog_db_wait_seconds_total", Help: "Time spent waiting for a free database connection.",
	}, func() float64 { return pool.stats().waited.Seconds() })
}
