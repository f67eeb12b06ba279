package csv_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/writer/decode/csv"
)

type stringSource string

func (s stringSource) Size() int64 { return int64(len(s)) }

func (s stringSource) ReadRange(offset, size int64) ([]byte, error) {
	return []byte(s[offset:min(offset+size, s.Size())]), nil
}

func (stringSource) CheckUTF8([]byte, int64) error { return nil }

func (stringSource) AddLineNumber(_ int64, err error) error { return err }

func TestRowsAreIndependentOfChunkBoundary(t *testing.T) {
	const text = "Sales report\n\nid;note\r\n1;\"a\r\n\"\"b\"\"\"\r\n2;\r\n3;\"\";\r\nTotal;6\r\n"
	layout, err := csv.DetectLayout(stringSource(text), csv.Options{FooterRows: new(1)}, nil, 1<<20)
	require.NoError(t, err)
	assert.Equal(t, []string{"id", "note"}, layout.Header)

	data := text[layout.DataStart:layout.DataEnd]
	for prefixLength := range len(data) {
		boundary := layout.FindChunkEnd([]byte(data[:prefixLength]))
		var rows []string
		for _, chunk := range []string{data[:boundary], data[boundary:]} {
			reader := layout.NewReader([]byte(chunk))
			for {
				more, err := reader.Next()
				require.NoError(t, err)
				if !more {
					break
				}
				rows = append(rows, fmt.Sprintf("%s|%s|%t", reader.Cell(0), reader.Cell(1), reader.IsNull(1)))
			}
		}
		assert.Equal(t, []string{"1|a\r\n\"b\"|false", "2||true", "3||false"}, rows, "prefix of %d bytes", prefixLength)
	}
}
