package json_test

import (
	"fmt"
	"testing"

	"github.com/go-faster/jx"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/writer/decode/json"
)

// BenchmarkScanner compares Scanner with go-faster/jx. Both extract every value of NDJSON rows with known keys,
// as a load does.
func BenchmarkScanner(b *testing.B) {
	const rowCount = 20_000
	keys := []string{"uuid", "event_nm", "ts", "amount", "session_id", "url"}
	var data []byte
	for i := range rowCount {
		data = fmt.Appendf(data, `{"uuid":"USR-%07d","event_nm":"page_view","ts":"2024-01-02 03:04:05.%06d",`+
			`"amount":%d.25,"session_id":%d,"url":"/p/%d"}`+"\n", i, i, i%1000, int64(i)*0x1234_5678_9abc, i)
	}
	for _, side := range []struct {
		name string
		scan func(data []byte, keys []string) (valueCount int, err error)
	}{{"scanner", scanWithScanner}, {"jx", scanWithJX}} {
		b.Run(side.name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				valueCount, err := side.scan(data, keys)
				require.NoError(b, err)
				require.Equal(b, rowCount*len(keys), valueCount)
			}
		})
	}
}

func scanWithScanner(data []byte, keys []string) (valueCount int, err error) {
	prefixes := make([]string, len(keys))
	for i, key := range keys {
		prefixes[i] = `"` + key + `":`
	}
	scanner := json.NewScanner(data)
	for scanner.Accept('{') {
		for i := 0; i < len(prefixes) && scanner.AcceptText(prefixes[i]); i++ {
			if scanner.PeekKind() == json.String {
				_, err = scanner.ReadString()
			} else {
				_, err = scanner.ReadRaw()
			}
			if err == nil {
				_, err = scanner.EndMember()
			}
			if err != nil {
				return 0, err
			}
			valueCount++
		}
	}
	return valueCount, nil
}

func scanWithJX(data []byte, keys []string) (valueCount int, err error) {
	decoder := jx.DecodeBytes(data)
	for decoder.Next() == jx.Object {
		members, err := decoder.ObjIter()
		if err != nil {
			return 0, err
		}
		for i := 0; members.Next() && string(members.Key()) == keys[i]; i++ {
			if decoder.Next() == jx.String {
				_, err = decoder.StrBytes()
			} else {
				_, err = decoder.Raw()
			}
			if err != nil {
				return 0, err
			}
			valueCount++
		}
	}
	return valueCount, nil
}
