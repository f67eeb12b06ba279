package batch_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
)

func TestDecodeReportsCorruptBytesWithoutPanic(t *testing.T) {
	encoded := batch.Encode(nil, batchtest.Random(newRandom(1), batchtest.AllTypes(), 2))
	for offset := range encoded {
		for _, value := range []byte{0, 1, encoded[offset] + 1, 0xff} {
			data := bytes.Clone(encoded)
			data[offset] = value
			if _, err := batch.Decode(data); err != nil {
				require.Equal(t, fault.Corrupt, fault.KindOf(err), "byte %d = %d: %v", offset, value, err)
			}
		}
	}
}
