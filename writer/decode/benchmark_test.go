package decode

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func BenchmarkDecode(b *testing.B) {
	const rows = 500_000
	for format, layout := range map[Format][2]string{
		CSV:    {"uuid,event_nm,ts,amount,session_id,url\n", "USR-%07d,%s,%s,%.2f,%d,/p/%d\n"},
		NDJSON: {"", `{"uuid":"USR-%07d","event_nm":%q,"ts":%q,"amount":%.2f,"session_id":%d,"url":"/p/%d"}` + "\n"},
	} {
		body, random := []byte(layout[0]), rand.New(rand.NewPCG(1, 2))
		for range rows {
			body = fmt.Appendf(body, layout[1], random.IntN(1e6),
				[]string{"page_view", "click", "signup"}[random.IntN(3)],
				time.UnixMicro(random.Int64N(2e15)).UTC().Format("2006-01-02 15:04:05.999999"), random.Float64()*1000,
				random.Int64(), random.IntN(20000))
		}
		receive := func() *Upload {
			upload, err := Spool{Dir: b.TempDir(), MaxBytes: 1 << 30}.Receive(bytes.NewReader(body),
				Options{Format: format})
			require.NoError(b, err)
			return upload
		}
		upload := receive()
		schema, err := upload.InferSchema(b.Context(), nil, 0, testLimits)
		require.NoError(b, err)
		run := func(name string, pass func()) {
			b.Run(string(format)+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				for b.Loop() {
					pass()
				}
			})
		}
		run("receive", func() { receive().Close() })
		run("profile", func() { require.NoError(b, upload.profileColumns(b.Context(), nil, testLimits)) })
		run("decode", func() {
			streams, err := upload.Streams(b.Context(), schema, testLimits)
			require.NoError(b, err)
			for _, err := range streams[0] {
				require.NoError(b, err)
			}
		})
		upload.Close()
	}
}
