package parquetwrite

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// The table properties that this package reads. Those that end in a dot are followed by a column name.
const (
	codecProperty              = "write.parquet.compression-codec"
	levelProperty              = "write.parquet.compression-level"
	groupBytesProperty         = "write.parquet.row-group-size-bytes"
	groupRowsProperty          = "write.parquet.row-group-limit"
	pageBytesProperty          = "write.parquet.page-size-bytes"
	pageRowsProperty           = "write.parquet.page-row-limit"
	dictionaryBytesProperty    = "write.parquet.dict-size-bytes"
	dictionaryProperty         = "write.parquet.dict-encoding-enabled.column."
	statisticsProperty         = "write.parquet.stats-enabled.column."
	bloomProperty              = "write.parquet.bloom-filter-enabled.column."
	bloomFPPProperty           = "write.parquet.bloom-filter-fpp.column."
	bloomBytesProperty         = "write.parquet.bloom-filter-max-bytes"
	metricsProperty            = "write.metadata.metrics.default"
	columnMetricsProperty      = "write.metadata.metrics.column."
	maxInferredColumnsProperty = "write.metadata.metrics.max-inferred-column-defaults"
)

// Settings reads table properties. An invalid value returns the default, and sets Err.
type Settings struct {
	Properties iceberg.Properties
	Err        error
}

func (s *Settings) setInvalid(key, expected string) {
	s.Err = fault.New(fault.Invalid, "table property %s is %q, but must be %s", key, s.Properties[key], expected)
}

// ParseInt returns an integer property of at least minValue, or fallback if it is not set.
func (s *Settings) ParseInt(key string, minValue, fallback int64) int64 {
	text, ok := s.Properties[key]
	if !ok {
		return fallback
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < minValue {
		s.setInvalid(key, "an integer of at least "+strconv.FormatInt(minValue, 10))
		return fallback
	}
	return value
}

// ParseBool returns a boolean. As in Iceberg's Java library, any text but "true" is false.
func (s *Settings) ParseBool(key string, fallback bool) bool {
	if text, ok := s.Properties[key]; ok {
		return strings.EqualFold(text, "true")
	}
	return fallback
}

// parseBloomFPP returns a column's false-positive probability, or 0 if it has no filter.
func (s *Settings) parseBloomFPP(column string) float64 {
	if !s.ParseBool(bloomProperty+column, false) {
		return 0
	}
	rate, err := strconv.ParseFloat(s.Properties.Get(bloomFPPProperty+column, "0.01"), 64)
	if err != nil || !(rate > 0 && rate < 1) {
		s.setInvalid(bloomFPPProperty+column, "a number between 0 and 1")
	}
	return rate
}

// metricsMode selects the metrics that a manifest records for a column. A positive value is the bounds' length.
type metricsMode int

const (
	noMetrics      metricsMode = -1
	countsOnly     metricsMode = 0
	defaultMetrics metricsMode = 16
	fullMetrics    metricsMode = 1<<31 - 1
)

var truncateMode = regexp.MustCompile(`^truncate\(([1-9]\d{0,8})\)$`)

func (s *Settings) parseMetricsMode(key string, fallback metricsMode) metricsMode {
	text, ok := s.Properties[key]
	if !ok {
		return fallback
	}
	switch text = strings.ToLower(text); text {
	case "none":
		return noMetrics
	case "counts":
		return countsOnly
	case "full":
		return fullMetrics
	}
	match := truncateMode.FindStringSubmatch(text)
	if match == nil {
		s.setInvalid(key, "none, counts, truncate(N) or full")
		return fallback
	}
	length, _ := strconv.Atoi(match[1])
	return metricsMode(length)
}

// resolveMetricsMode follows Iceberg's Java library: without a default, only the
// first columns have metrics, and a sort column has bounds unless it has its own mode.
func (s *Settings) resolveMetricsMode(column string, position int, sorted bool) metricsMode {
	mode := defaultMetrics
	if int64(position) >= s.ParseInt(maxInferredColumnsProperty, 0, 100) {
		mode = noMetrics
	}
	mode = s.parseMetricsMode(metricsProperty, mode)
	if sorted && mode <= countsOnly {
		mode = defaultMetrics
	}
	return s.parseMetricsMode(columnMetricsProperty+column, mode)
}
