package manifest

import (
	"bytes"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// These bound the memory that one list can take.
const (
	maxListEntries   = 500_000
	maxListSummaries = 2_000_000
)

func decodeList(path string, data []byte) (list []Info, err error) {
	defer fault.Recover(&err, fault.Corrupt, "manifest list "+path)
	file := openContainer(data)
	if !file.schema.hasField(500) || !file.schema.hasField(502) {
		panic(malformed("the Avro schema lacks the fields manifest_path (500) and partition_spec_id (502)"))
	}
	list = make([]Info, 0, min(max(file.sumBlockCounts(), 0), 4096))
	summaryCount := 0
	file.forEachRecord(func(decoder *avroDecoder) {
		list = append(list, readInfo(decoder, file.schema))
		if len(list) > maxListEntries {
			panic(malformed("more than 500,000 manifests"))
		}
		summaryCount += len(list[len(list)-1].Partitions)
		if summaryCount > maxListSummaries {
			panic(malformed("more than 2,000,000 partition summaries"))
		}
	})
	return list, nil
}

func readInfo(decoder *avroDecoder, record *avroType) Info {
	info := Info{
		AddedFiles: Unknown, ExistingFiles: Unknown, DeletedFiles: Unknown,
		AddedRows: Unknown, ExistingRows: Unknown, DeletedRows: Unknown,
	}
	for _, f := range record.fields {
		switch t := f.avroType; f.id {
		case 500:
			info.Path = string(decoder.readBytes(t))
		case 501:
			info.Length = decoder.readInteger(t)
		case 502:
			info.SpecID = int(decoder.readInteger(t))
		case 503:
			info.AddedSnapshotID = decoder.readInteger(t)
		case 504:
			info.AddedFiles = decoder.readInteger(t)
		case 505:
			info.ExistingFiles = decoder.readInteger(t)
		case 506:
			info.DeletedFiles = decoder.readInteger(t)
		case 507:
			info.Partitions = readSummaries(decoder, t)
		case 512:
			info.AddedRows = decoder.readInteger(t)
		case 513:
			info.ExistingRows = decoder.readInteger(t)
		case 514:
			info.DeletedRows = decoder.readInteger(t)
		case 515:
			info.SequenceNumber = max(decoder.readInteger(t), 0)
		case 516:
			info.MinSequenceNumber = max(decoder.readInteger(t), 0)
		case 517:
			content := max(decoder.readInteger(t), 0)
			if content > int64(Deletes) {
				panic(malformed("a manifest has an unknown content type"))
			}
			info.Content = Content(content)
		case 519:
			info.KeyMetadata = bytes.Clone(decoder.readBytes(t))
		case 520:
			if id := decoder.readInteger(t); id != Unknown {
				info.FirstRowID = &id
			}
		default:
			decoder.skip(t)
		}
	}
	if info.Path == "" {
		panic(malformed("a manifest has no path"))
	}
	return info
}

func readSummaries(decoder *avroDecoder, t *avroType) (summaries []PartitionSummary) {
	item := decoder.readItemType(t)
	if item == nil {
		return nil
	}
	for n := decoder.readBlockCount(); n > 0; n = decoder.readBlockCount() {
		if len(summaries)+n > maxPartitionFields {
			panic(malformed("a manifest has too many partition summaries"))
		}
		for range n {
			summaries = append(summaries, readSummary(decoder, decoder.readRecordType(item)))
		}
	}
	return summaries
}

func readSummary(decoder *avroDecoder, record *avroType) (summary PartitionSummary) {
	if !record.hasField(509) {
		panic(malformed("a partition summary lacks contains_null"))
	}
	for _, f := range record.fields {
		switch t := f.avroType; f.id {
		case 509:
			value, present := decoder.readBoolean(t)
			summary.ContainsNull = value || !present
		case 518:
			if value, present := decoder.readBoolean(t); present {
				summary.ContainsNaN = &value
			}
		case 510:
			summary.Lower = bytes.Clone(decoder.readBytes(t))
		case 511:
			summary.Upper = bytes.Clone(decoder.readBytes(t))
		default:
			decoder.skip(t)
		}
	}
	return summary
}
