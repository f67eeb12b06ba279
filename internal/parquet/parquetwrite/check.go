package parquetwrite

import (
	"strings"

	"github.com/apache/iceberg-go"
)

// CheckProperty returns a fault.Invalid if the value of the table property key would fail a write.
// It accepts any key that this package does not read.
func CheckProperty(key string, properties iceberg.Properties) error {
	s := Settings{Properties: properties}
	switch key {
	case codecProperty, levelProperty:
		s.parseCodec()
	case groupBytesProperty, groupRowsProperty, pageBytesProperty, pageRowsProperty,
		dictionaryBytesProperty, bloomBytesProperty:
		s.ParseInt(key, 1, 0)
	case maxInferredColumnsProperty:
		s.ParseInt(key, 0, 0)
	}
	if key == metricsProperty || strings.HasPrefix(key, columnMetricsProperty) {
		s.parseMetricsMode(key, defaultMetrics)
	}
	for _, prefix := range []string{bloomProperty, bloomFPPProperty} {
		if column, ok := strings.CutPrefix(key, prefix); ok {
			s.parseBloomFPP(column)
		}
	}
	return s.Err
}
