package decode

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/tempfile"
)

const (
	// A compressed body may expand to minExpansionLimitBytes or to maxExpansionRatio times its size, whichever is
	// larger.
	minExpansionLimitBytes = 256 << 20
	maxExpansionRatio      = 300
	maxZstdWindow          = 32 << 20

	inMemoryBytes = 256 << 10
	// copyBufferBytes is the size of each of the three buffers allocated while an upload is received.
	copyBufferBytes = 64 << 10
)

// Spool configures the temporary storage and size limit of request bodies.
type Spool struct {
	Dir      string
	MaxBytes int64 // of a body, both as sent and decompressed
	// Reserve, if set, waits for the memory to decompress a body of bodyBytes.
	Reserve func(memoryBytes, bodyBytes int64) (release func(), err error)
}

var readBuffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, copyBufferBytes) }}

// Receive reads a body to its end. The caller must Close the upload.
func (s Spool) Receive(body io.Reader, options Options) (*Upload, error) {
	received := &limitedReader{reader: body, limit: func() int64 { return s.MaxBytes }, description: "the body"}
	buffered := readBuffers.Get().(*bufio.Reader)
	buffered.Reset(received)
	defer func() {
		buffered.Reset(nil)
		readBuffers.Put(buffered)
	}()
	content, done, err := s.decompress(buffered, received)
	if err != nil {
		return nil, wrapReadError(err)
	}
	defer done()
	if options.Format.IsText() {
		content = transform.NewReader(content, unicode.BOMOverride(options.newCharsetDecoder()))
	}
	return s.store(content, options)
}

// store keeps the content in memory if it is small, and otherwise in a temporary file.
func (s Spool) store(content io.Reader, options Options) (*Upload, error) {
	var head bytes.Buffer
	if _, err := head.ReadFrom(io.LimitReader(content, inMemoryBytes)); err != nil {
		return nil, wrapReadError(err)
	}
	if head.Len() == 0 {
		return nil, fault.New(fault.Invalid, "the body is empty; send a file with curl --data-binary @FILE")
	}
	upload := &Upload{options: options}
	if head.Len() < inMemoryBytes {
		upload.body = newStoredBody(bytes.NewReader(head.Bytes()), int64(head.Len()))
	} else if err := upload.spillToFile(s.Dir, io.MultiReader(bytes.NewReader(head.Bytes()), content)); err != nil {
		upload.Close()
		return nil, err
	}
	return upload, nil
}

// decompress detects gzip or zstd by its magic bytes and returns the decompressed content.
func (s Spool) decompress(buffered *bufio.Reader, received *limitedReader) (content io.Reader, done func(), err error) {
	magic, err := buffered.Peek(4)
	if err != nil && err != io.EOF {
		return nil, nil, err
	}
	expanded := &limitedReader{description: "the decompressed body", limit: func() int64 {
		return min(s.MaxBytes, max(minExpansionLimitBytes, received.bytesRead*maxExpansionRatio))
	}}
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		expanded.reader, err = gzip.NewReader(buffered)
		return expanded, func() {}, err
	case bytes.HasPrefix(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		expanded.reader, done, err = s.openZstd(buffered)
		return expanded, done, err
	}
	return buffered, func() {}, nil
}

// openZstd stores the compressed body first, so that the decoder's window is not allocated while a slow client is
// sending.
func (s Spool) openZstd(body io.Reader) (content io.Reader, done func(), err error) {
	compressed, err := s.store(body, Options{})
	if err != nil {
		return nil, nil, err
	}
	release := func() {}
	if s.Reserve != nil {
		release, err = s.Reserve(maxZstdWindow, compressed.Size())
		if err != nil {
			compressed.Close()
			return nil, nil, err
		}
	}
	decoder, _ := zstd.NewReader( // fails only for a bad option
		bufio.NewReaderSize(compressed.body, copyBufferBytes), zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxWindow(maxZstdWindow))
	return decoder, func() {
		decoder.Close()
		release()
		compressed.Close()
	}, nil
}

// spillToFile stores the content in an unlinked temporary file, so that a crash leaves no file.
func (u *Upload) spillToFile(dir string, content io.Reader) (err error) {
	var size int64
	u.file, err = tempfile.Create(dir)
	if err == nil {
		size, err = copyConcurrently(u.file, content)
	}
	if cause, ok := errors.AsType[*os.PathError](err); ok {
		return fault.New(fault.Unavailable, "the server cannot store the upload in its temporary directory: %w",
			cause.Err)
	}
	if err != nil {
		return wrapReadError(err)
	}
	u.body = newStoredBody(u.file, size)
	return nil
}

// copyConcurrently is io.Copy with reads and writes in separate goroutines, because each uses most of a core.
func copyConcurrently(to io.Writer, from io.Reader) (size int64, err error) {
	pipeOut, pipeIn := io.Pipe()
	var writing errgroup.Group
	writing.Go(func() error {
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, pipeOut, make([]byte, copyBufferBytes))
		_ = pipeOut.CloseWithError(err) // always returns nil
		return err
	})
	buffered := bufio.NewWriterSize(pipeIn, copyBufferBytes)
	size, err = buffered.ReadFrom(from)
	if err == nil {
		err = buffered.Flush()
	}
	_ = pipeIn.Close()
	return size, cmp.Or(writing.Wait(), err)
}

func wrapReadError(err error) error {
	if fault.KindOf(err) != fault.Internal {
		return err
	}
	return fault.New(fault.Invalid, "the body is truncated or corrupt: %w", err)
}

// limitedReader counts the bytes read, and fails past a limit.
type limitedReader struct {
	reader      io.Reader
	limit       func() int64
	description string
	bytesRead   int64
}

func (m *limitedReader) Read(p []byte) (int, error) {
	n, err := m.reader.Read(p)
	m.bytesRead += int64(n)
	if m.bytesRead > m.limit() {
		return 0, fault.New(fault.TooLarge, "%s is larger than its limit of %s; send it in parts", m.description,
			humanize.IBytes(uint64(m.limit())))
	}
	return n, err
}
