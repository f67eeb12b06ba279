package metadata

import (
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

var gzipWriters = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for a bad level
	return writer
}}

// Gzip compresses the parts as one stream. The fastest level is sufficient, because metadata is highly repetitive.
func Gzip(parts ...[]byte) []byte {
	var out bytes.Buffer
	writer := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(writer)
	writer.Reset(&out)
	for _, part := range parts {
		_, _ = writer.Write(part) // writes to a bytes.Buffer cannot fail
	}
	_ = writer.Close()
	return out.Bytes()
}

// readGzipMetadata is readMetadata for a compressed file. It decompresses twice: the first pass measures the size,
// because the size in a gzip trailer covers only the last member.
func readGzipMetadata(path string, file storage.File, reserve func(jsonBytes int64) error) ([]byte, error) {
	if err := checkReadSize(path, file.Size()); err != nil {
		return nil, err
	}
	compressed, err := storage.ReadAll(path, io.NewSectionReader(file, 0, file.Size()), file.Size())
	if err != nil {
		return nil, err
	}
	var jsonBytes int64
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		jsonBytes, err = io.Copy(io.Discard, io.LimitReader(reader, maxMetadataFileBytes+1))
	}
	if err != nil {
		return nil, fault.New(fault.Corrupt, "cannot decompress %s: %w", path, err)
	}
	if err := checkReadSize(path, jsonBytes); err != nil {
		return nil, err
	}
	if err := reserve(jsonBytes); err != nil {
		return nil, err
	}
	if err := reader.Reset(bytes.NewReader(compressed)); err != nil {
		return nil, err
	}
	return storage.ReadAll(path, reader, jsonBytes)
}
