package parquetread

import "github.com/parquet-go/parquet-go/format"

// smallChunkBytes is the size up to which a whole chunk is counted, to avoid reading its page headers.
const smallChunkBytes = 1 << 20

// EstimatePageBytes estimates the peak memory, beyond BufferBytes, for reading all
// columns of one row group: the dictionary and the largest page of each column.
func (f *File) EstimatePageBytes() (maxBytes int64, err error) {
	defer f.classifyError(&err)
	for _, group := range f.RowGroups {
		var groupBytes int64
		for i := 0; i < len(group.chunks) && group.RowCount > 0; i++ {
			size, err := f.estimateChunkPageBytes(&group.chunks[i])
			if err != nil {
				return 0, err
			}
			groupBytes += size
		}
		maxBytes = max(maxBytes, groupBytes)
	}
	return maxBytes, nil
}

func (f *File) estimateChunkPageBytes(chunk *columnChunk) (int64, error) {
	if size := max(chunk.MetaData.TotalUncompressedSize, chunk.MetaData.TotalCompressedSize); size <= smallChunkBytes {
		return size, nil
	}
	cursor := &Cursor{reader: &Reader{file: f}, memory: memoryTracker{limitBytes: maxArrayBytes}}
	pages := &chunkReader{cursor: cursor, chunk: chunk}
	cursor.columns = []*chunkReader{pages}
	defer cursor.Close()
	var dictionaryBytes, maxPageBytes, entryCount int64
	for offset := chunk.byteRange().start; offset < chunk.byteRange().end && entryCount < chunk.MetaData.NumValues; {
		header, err := pages.readPageHeader(offset)
		if err != nil {
			return 0, err
		}
		size := int64(max(header.UncompressedPageSize, 0))
		if header.Type == format.DictionaryPage {
			dictionaryBytes = size
		} else {
			maxPageBytes = max(maxPageBytes, size+header.body.length())
		}
		offset = header.body.end
		entryCount += int64(header.entryCount())
	}
	return dictionaryBytes + maxPageBytes, nil
}
