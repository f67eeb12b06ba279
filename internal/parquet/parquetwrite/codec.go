package parquetwrite

import (
	"strconv"
	"strings"
	"sync"

	klauspostzstd "github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/compress/brotli"
	"github.com/parquet-go/parquet-go/compress/gzip"
	"github.com/parquet-go/parquet-go/compress/lz4"
	"github.com/parquet-go/parquet-go/compress/snappy"
	"github.com/parquet-go/parquet-go/compress/uncompressed"
	"github.com/parquet-go/parquet-go/compress/zstd"
)

// sharedCodecs holds one codec for each name and level, since each pools its working memory.
var sharedCodecs sync.Map

// parseCodec returns the table's codec, which is safe for concurrent use. It returns nil for an unknown name.
func (s *Settings) parseCodec() compress.Codec {
	name := strings.ToLower(s.Properties.Get(codecProperty, "zstd"))
	var codec compress.Codec
	var level int
	switch name {
	case "zstd":
		const minLevel = -1 << 17
		speed := klauspostzstd.EncoderLevelFromZstd(int(s.ParseInt(levelProperty, minLevel, 1)))
		level, codec = int(speed), &zstd.Codec{Level: speed}
	case "gzip":
		requested := s.ParseInt(levelProperty, gzip.DefaultCompression, gzip.DefaultCompression)
		level = int(min(requested, gzip.BestCompression))
		codec = &gzip.Codec{Level: level}
	case "brotli":
		const maxQuality = 11
		level = int(min(s.ParseInt(levelProperty, 0, 1), maxQuality))
		codec = &brotli.Codec{Quality: level}
	case "lz4", "lz4_raw":
		codec = &lz4.Codec{Level: lz4.Fastest}
	case "snappy":
		codec = &snappy.Codec{}
	case "uncompressed", "none":
		codec = &uncompressed.Codec{}
	default:
		s.setInvalid(codecProperty, "zstd, gzip, brotli, lz4, snappy or uncompressed")
		return nil
	}
	shared, _ := sharedCodecs.LoadOrStore(name+strconv.Itoa(level), codec)
	return shared.(compress.Codec)
}
