package arrowipc

import (
	"encoding/binary"
	"io"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// arrow-go allocates memory for the element counts in a message before it validates them, and an out-of-memory error
// terminates the process. This file estimates that allocation first and rejects oversized messages.

// The vtable slots of fields in Arrow's flatbuffer tables, and the type tags of its unions.
const (
	messageKind, messageHeader, messageBodyLength, messageMetadata = 6, 8, 10, 12
	schemaFields, schemaMetadata                                   = 6, 8
	fieldName, fieldKind, fieldType, fieldChildren, fieldMetadata  = 4, 8, 10, 14, 16
	metadataKey, metadataValue                                     = 4, 6
	dictionaryData, batchBufferCounts                              = 6, 12
	zoneOrTypeIDs                                                  = 6

	headerSchema, headerDictionaryBatch, headerRecordBatch = 1, 2, 3
	typeTimestamp, typeUnion                               = 10, 14
)

const (
	maxMessageBytes = 32 << 20 // limit for one message's decoded metadata
	bytesPerItem    = 256
	maxFieldDepth   = 256
)

// checkMessageCounts rejects a stream if decoding one message's metadata would allocate more than maxMessageBytes. It
// ignores truncation and framing errors, which the IPC reader reports.
func checkMessageCounts(body *bufferedSection) error {
	var prefix [4]byte
	for {
		length := uint32(0xFFFFFFFF) // the continuation marker, which may precede the length
		for i := 0; i < 2 && length == 0xFFFFFFFF; i++ {
			if _, err := io.ReadFull(body, prefix[:]); err != nil {
				return nil
			}
			length = binary.LittleEndian.Uint32(prefix[:])
		}
		if length == 0 || length > maxMetadataBytes || int64(length) > body.remainingBytes() {
			return nil
		}
		data := make([]byte, length)
		if _, err := io.ReadFull(body, data); err != nil {
			return err
		}
		message, cost := flatbufferTable{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}, new(allocationEstimate)
		cost.addMessage(message)
		if cost.exceedsLimit() {
			return fault.New(fault.Invalid,
				"the Arrow stream is corrupt: a message declares more than %d nesting levels or %d MiB of fields and "+
					"buffers", maxFieldDepth, maxMessageBytes>>20)
		}
		bodyLength := message.GetInt64Slot(messageBodyLength, 0)
		if bodyLength < 0 || bodyLength > body.remainingBytes() {
			return nil
		}
		if err := body.skip(bodyLength); err != nil {
			return err
		}
	}
}

type flatbufferTable struct{ flatbuffers.Table }

func (t flatbufferTable) readChild(slot flatbuffers.VOffsetT) (child flatbufferTable, found bool) {
	if offset := t.Offset(slot); offset != 0 {
		t.Union(&child.Table, flatbuffers.UOffsetT(offset))
	}
	return child, child.Bytes != nil
}

// readVector returns the start offset and length of a vector or string.
func (t flatbufferTable) readVector(slot flatbuffers.VOffsetT) (start flatbuffers.UOffsetT, length int) {
	if offset := flatbuffers.UOffsetT(t.Offset(slot)); offset != 0 {
		return t.Vector(offset), t.VectorLen(offset)
	}
	return 0, 0
}

// allocationEstimate approximates the bytes that arrow-go allocates to decode a message.
type allocationEstimate struct{ bytes int64 }

func (c *allocationEstimate) exceedsLimit() bool { return c.bytes > maxMessageBytes }

func (c *allocationEstimate) addLength(t flatbufferTable, slot flatbuffers.VOffsetT, itemBytes int64) {
	_, length := t.readVector(slot)
	c.bytes += itemBytes * int64(length)
}

func (c *allocationEstimate) addTables(t flatbufferTable, slot flatbuffers.VOffsetT, add func(flatbufferTable)) {
	c.addLength(t, slot, bytesPerItem)
	start, length := t.readVector(slot)
	for i := 0; i < length && !c.exceedsLimit(); i++ {
		add(flatbufferTable{Bytes: t.Bytes, Pos: t.Indirect(start + flatbuffers.UOffsetT(4*i))})
	}
}

func (c *allocationEstimate) addKeyValue(pair flatbufferTable) {
	c.addLength(pair, metadataKey, 1)
	c.addLength(pair, metadataValue, 1)
}

func (c *allocationEstimate) addMessage(message flatbufferTable) {
	c.addTables(message, messageMetadata, c.addKeyValue)
	header, found := message.readChild(messageHeader)
	kind := message.GetByteSlot(messageKind, 0)
	if found && kind == headerDictionaryBatch {
		header, found = header.readChild(dictionaryData)
		kind = headerRecordBatch
	}
	switch {
	case found && kind == headerSchema:
		c.addTables(header, schemaMetadata, c.addKeyValue)
		c.addTables(header, schemaFields, func(field flatbufferTable) { c.addField(field, 1) })
	case found && kind == headerRecordBatch:
		start, length := header.readVector(batchBufferCounts)
		for i := 0; i < length && !c.exceedsLimit(); i++ {
			c.bytes += bytesPerItem * int64(min(header.GetUint64(start+flatbuffers.UOffsetT(8*i)), maxMessageBytes))
		}
	}
}

func (c *allocationEstimate) addField(field flatbufferTable, depth int) {
	if depth > maxFieldDepth {
		c.bytes += maxMessageBytes
	}
	c.addLength(field, fieldName, 1)
	if kind := field.GetByteSlot(fieldKind, 0); kind == typeTimestamp || kind == typeUnion {
		if typ, found := field.readChild(fieldType); found {
			c.addLength(typ, zoneOrTypeIDs, 4)
		}
	}
	c.addTables(field, fieldMetadata, c.addKeyValue)
	c.addTables(field, fieldChildren, func(child flatbufferTable) { c.addField(child, depth+1) })
}
