package decode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// storedBody is the decompressed content of an upload. It implements csv.Source.
type storedBody struct{ *io.SectionReader }

func newStoredBody(content io.ReaderAt, size int64) storedBody {
	return storedBody{io.NewSectionReader(content, 0, size)}
}

// ReadRange returns a copy of up to size bytes at offset.
func (b storedBody) ReadRange(offset, size int64) (data []byte, err error) {
	size = min(size, b.Size()-offset)
	if size == chunkBytes {
		data = chunkBuffers.Get().(*[chunkBytes]byte)[:]
	} else {
		data = make([]byte, size)
	}
	if n, err := b.ReadAt(data, offset); n < len(data) {
		return nil, fmt.Errorf("read the stored upload: %w", err)
	}
	return data, nil
}

// CheckUTF8 returns an error for the first invalid byte in data, which starts at dataOffset.
func (b storedBody) CheckUTF8(data []byte, dataOffset int64) error {
	if utf8.Valid(data) {
		return nil
	}
	for offset := 0; ; {
		r, width := utf8.DecodeRune(data[offset:])
		if r == utf8.RuneError && width == 1 {
			return b.AddLineNumber(dataOffset+int64(offset), fault.New(fault.Invalid,
				"the byte 0x%02X is not UTF-8; "+
					"specify the file's encoding, such as encoding=windows-1252, or check format=", data[offset]))
		}
		offset += width
	}
}

// AddLineNumber prefixes err with the number of the line that contains offset. Lines are counted here, so that
// successful uploads never count them.
func (b storedBody) AddLineNumber(offset int64, err error) error {
	line, buffer, afterCR := 1, make([]byte, 64<<10), false
	for before := io.NewSectionReader(b, 0, offset); ; {
		n, _ := before.Read(buffer) // a read error only makes the line number too low
		if n == 0 {
			return withPosition("line", int64(line), err)
		}
		text := buffer[:n]
		line += bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
		if afterCR && text[0] == '\n' {
			line--
		}
		afterCR = text[n-1] == '\r'
	}
}

// withPosition converts err to a fault prefixed with a line or row number.
func withPosition(unit string, number int64, err error) error {
	kind, separator := fault.KindOf(err), ":"
	if kind == fault.Internal {
		kind = fault.Invalid
	}
	if _, ok := errors.AsType[*columnError](err); ok {
		separator = ","
	}
	return fault.New(kind, "%s %d%s %w", unit, number, separator, err)
}
