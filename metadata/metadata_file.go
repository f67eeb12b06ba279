package metadata

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const (
	plainSuffix = ".metadata.json"
	gzipSuffix  = ".gz.metadata.json"
)

// Catalogs name metadata files 00012-UUID.metadata.json, and Hadoop tables v12.metadata.json.
var numberPattern = regexp.MustCompile(`^(?:v(\d{1,18})\.|(\d{1,18})-[0-9a-f]{8}-)`)

// FileNumber returns the version number in a metadata file's name. Each commit increments it, which lets cleanup
// distinguish the file of a running commit from an orphan file.
func FileNumber(file string) (number int64, isNumbered bool) {
	match := numberPattern.FindStringSubmatch(path.Base(file))
	if match == nil {
		return 0, false
	}
	number, _ = strconv.ParseInt(match[1]+match[2], 10, 64) // 18 digits always fit
	return number, true
}

// buildNextMetadataPath returns the path of the metadata file that follows previous, which may be empty. id makes the
// path unique.
func buildNextMetadataPath(location string, properties map[string]string, previous, id string) string {
	directory := storage.Join(location, "metadata")
	if custom := properties[tablemeta.PropMetadataPath]; custom != "" && isWithin(location, custom) {
		directory = custom
	}
	number, isNumbered := FileNumber(previous)
	if isNumbered {
		number++
	}
	suffix := plainSuffix
	if strings.EqualFold(properties[tablemeta.PropMetadataCodec], "gzip") {
		suffix = gzipSuffix
	}
	return storage.Join(directory, fmt.Sprintf("%05d-%s%s", number, id, suffix))
}

// isWithin is storage.Within for paths that are not normalized. It returns false if either is malformed.
func isWithin(directory, path string) bool {
	directory, err := storage.Normalize(directory)
	path, pathErr := storage.Normalize(path)
	return err == nil && pathErr == nil && storage.Within(directory, path)
}

func writeMetadata(ctx context.Context, files storage.FS, path string, data []byte) error {
	if len(data) > maxMetadataFileBytes {
		return fault.New(fault.TooLarge, "the metadata would exceed the limit of %d bytes", maxMetadataFileBytes)
	}
	if strings.HasSuffix(path, gzipSuffix) {
		data = Gzip(data)
	}
	return files.WriteFile(ctx, path, data)
}

// readMetadata reads a metadata file without a scope check, so path must come from the database or be validated by the
// caller. It calls reserve with the size of the JSON before allocating it.
func (c *Catalog) readMetadata(ctx context.Context, path string, reserve func(jsonBytes int64) error) ([]byte, error) {
	file, err := c.warehouse.Unscoped().Open(ctx, path)
	if err != nil {
		return nil, translateNotFound(path, err)
	}
	defer func() { _ = file.Close() }() // read-only, so Close cannot lose data
	if strings.HasSuffix(path, gzipSuffix) || strings.HasSuffix(path, plainSuffix+".gz") {
		return readGzipMetadata(path, file, reserve)
	}
	if err := checkReadSize(path, file.Size()); err != nil {
		return nil, err
	}
	if err := reserve(file.Size()); err != nil {
		return nil, err
	}
	return storage.ReadAll(path, io.NewSectionReader(file, 0, file.Size()), file.Size())
}

func checkReadSize(path string, size int64) error {
	if size > maxMetadataFileBytes {
		return fault.New(fault.TooLarge, "%s exceeds the limit of %d bytes for a metadata file",
			path, maxMetadataFileBytes)
	}
	return nil
}

// translateNotFound replaces a fault.NotFound with the message that Java clients match for a missing metadata file.
func translateNotFound(path string, err error) error {
	if fault.Is(err, fault.NotFound) {
		return fault.New(fault.NotFound, "Failed to open input stream for file: %s", path)
	}
	return err
}

// removeUnreferencedFile deletes an unreferenced file. It only logs a failure, which leaves an orphan file for cleanup.
func removeUnreferencedFile(ctx context.Context, files storage.FS, path string) {
	if err := files.Remove(context.WithoutCancel(ctx), path); err != nil {
		slog.WarnContext(ctx, "cannot remove an unused metadata file", "path", path, "error", err)
	}
}
