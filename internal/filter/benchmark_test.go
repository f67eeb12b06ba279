package filter_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/filter"
)

func BenchmarkParseLongInList(b *testing.B) {
	values := make([]string, 25_000)
	for i := range values {
		values[i] = strconv.Itoa(1_000_000 + 7*i)
	}
	where := "user_id IN (" + strings.Join(values, ", ") + ")"
	b.SetBytes(int64(len(where)))
	for b.Loop() {
		_, err := filter.Parse(where, schema)
		require.NoError(b, err)
	}
}
