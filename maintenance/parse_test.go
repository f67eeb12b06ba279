package maintenance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
)

func FuzzPageToken(f *testing.F) {
	f.Add(pageCursor{7, "a\x1fb", "é"}.encode())
	f.Add("AAAA")
	f.Fuzz(func(t *testing.T, token string) {
		cursor, err := decodePageCursor(token)
		if err != nil {
			require.True(t, fault.Is(err, fault.Invalid))
			return
		}
		decoded, err := decodePageCursor(cursor.encode())
		require.NoError(t, err)
		require.Equal(t, cursor, decoded)
	})
}
