package parquetread

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/bitpack/unsafecast"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// assembler builds Arrow arrays from the levels and values of a batch's columns.
type assembler struct {
	leaves             []leafValues
	buildMissingColumn func(iceberg.NestedField, int) (arrow.Array, error)
}

// validity is the length and validity bitmap of an array.
type validity struct {
	length, nullCount int
	bitmap            []byte // may be nil if nullCount is zero
}

func (v validity) newArrayData(dataType arrow.DataType, children []arrow.ArrayData, buffers ...[]byte) *array.Data {
	wrapped := make([]*memory.Buffer, 1, 3)
	if v.nullCount > 0 {
		wrapped[0] = memory.NewBufferBytes(v.bitmap)
	}
	for _, buffer := range buffers {
		wrapped = append(wrapped, memory.NewBufferBytes(buffer))
	}
	return array.NewData(dataType, v.length, wrapped, children, v.nullCount, 0)
}

// buildArray builds the array of a field. It fails unless the field's levels give the expected length.
func (a *assembler) buildArray(p *projection, length int) (arrow.Array, error) {
	switch {
	case p.fileNode == nil && a.buildMissingColumn != nil:
		return a.buildMissingColumn(p.field, length)
	case p.fileNode == nil:
		return batch.Nulls(p.dataType, length), nil
	}
	leaf := &a.leaves[p.leafIndex]
	valid, err := leaf.buildValidity(p)
	if err == nil && valid.length != length {
		err = corruptf("found %d values, expected %d", valid.length, length)
	}
	var data arrow.ArrayData
	switch {
	case err != nil:
	case p.allNull:
		return batch.Nulls(p.dataType, length), nil
	case p.fileNode.kind == primitiveNode:
		data, err = leaf.buildPrimitive(p, valid)
	default:
		return a.buildNested(p, leaf, valid)
	}
	if err != nil {
		return nil, fmt.Errorf("column %q: %w", p.path, err)
	}
	return array.MakeFromData(data), nil
}

func (a *assembler) buildNested(p *projection, leaf *leafValues, valid validity) (arrow.Array, error) {
	length, offsets := valid.length, []int32(nil)
	if p.fileNode.kind != structNode {
		offsets = leaf.buildListOffsets(p.fileNode.levels, valid.length)
		length = int(offsets[valid.length])
	}
	children := make([]arrow.ArrayData, len(p.children))
	for i, child := range p.children {
		column, err := a.buildArray(child, length)
		if err != nil {
			return nil, err
		}
		children[i] = column.Data()
	}
	switch p.fileNode.kind {
	case structNode:
		return array.MakeFromData(valid.newArrayData(p.dataType, children)), nil
	case mapNode:
		entryType := p.dataType.(*arrow.MapType).Elem()
		children = []arrow.ArrayData{validity{length: length}.newArrayData(entryType, children)}
	}
	return array.MakeFromData(valid.newArrayData(p.dataType, children, unsafecast.Slice[byte](offsets))), nil
}

func (v *leafValues) buildValidity(p *projection) (validity, error) {
	if v.defLevels == nil {
		return validity{length: v.entryCount}, nil
	}
	fieldLevels := p.fileNode.levels
	valid := validity{bitmap: make([]byte, bitutil.BytesForBits(int64(v.entryCount)))}
	validCount, hasNullUnderValidParent := 0, false
	for i, defLevel := range v.defLevels {
		if defLevel < fieldLevels.slotDefLevel || (v.repLevels != nil && v.repLevels[i] > fieldLevels.repLevel) {
			continue
		}
		var bit byte
		if defLevel >= fieldLevels.defLevel {
			bit = 1
		}
		valid.bitmap[valid.length/8] |= bit << (valid.length % 8)
		valid.length++
		validCount += int(bit)
		hasNullUnderValidParent = hasNullUnderValidParent || defLevel == fieldLevels.defLevel-1
	}
	if hasNullUnderValidParent && p.fileNode.optional && p.field.Required {
		return valid, corruptf("null in a required column")
	}
	valid.nullCount = valid.length - validCount
	return valid, nil
}

// buildListOffsets returns the Arrow offsets of a list or map array.
func (v *leafValues) buildListOffsets(fieldLevels levels, length int) []int32 {
	offsets, elementCount := make([]int32, 0, length+1), int32(0)
	for i, defLevel := range v.defLevels {
		if v.repLevels[i] <= fieldLevels.repLevel && defLevel >= fieldLevels.slotDefLevel {
			offsets = append(offsets, elementCount)
		}
		if v.repLevels[i] <= fieldLevels.repLevel+1 && defLevel > fieldLevels.defLevel {
			elementCount++
		}
	}
	return append(offsets, elementCount)
}

func (v *leafValues) buildPrimitive(p *projection, valid validity) (arrow.ArrayData, error) {
	if v.valueCount != valid.length-valid.nullCount {
		return nil, corruptf("inconsistent levels: %d values for %d non-null slots",
			v.valueCount, valid.length-valid.nullCount)
	}
	if p.keepDictionary && v.codes != nil && v.offsets == nil {
		return v.buildDictionaryArray(p, valid)
	}
	if err := v.decodeCodes(); err != nil {
		return nil, err
	}
	return p.buildArrayData(v.vector, valid)
}

func (v *leafValues) buildDictionaryArray(p *projection, valid validity) (arrow.ArrayData, error) {
	if v.dictionary.array == nil {
		values, err := p.buildArrayData(v.dictionary.vector, validity{length: v.dictionary.valueCount})
		if err != nil {
			return nil, err
		}
		v.dictionary.array = array.MakeFromData(values)
	}
	codes := expandNulls(unsafecast.Slice[byte](v.codes), 4, valid)
	data := valid.newArrayData(batch.NewDictionaryType(p.dataType), nil, codes)
	data.SetDictionary(v.dictionary.array.Data())
	return data, nil
}

// buildArrayData converts non-null physical values, and inserts the null slots.
func (p *projection) buildArrayData(values vector, valid validity) (arrow.ArrayData, error) {
	if values.offsets == nil {
		values.offsets = []int32{0}
	}
	if p.convert != nil {
		var err error
		if values, err = p.convert(values, valid.length-valid.nullCount); err != nil {
			return nil, err
		}
	}
	switch t := p.dataType.(type) {
	case *arrow.BooleanType:
		bits := make([]byte, bitutil.BytesForBits(int64(valid.length)))
		for i, value := range expandNulls(values.data, 1, valid) {
			bits[i/8] |= value << (i % 8)
		}
		return valid.newArrayData(t, nil, bits), nil
	case arrow.FixedWidthDataType:
		return valid.newArrayData(t, nil, expandNulls(values.data, t.Bytes(), valid)), nil
	}
	offsets := values.offsets
	if valid.nullCount > 0 {
		offsets = make([]int32, valid.length+1)
		for i, valueIndex := 0, 0; i < valid.length; i++ {
			valueIndex += int(valid.bitmap[i/8] >> (i % 8) & 1)
			offsets[i+1] = values.offsets[valueIndex]
		}
	}
	return valid.newArrayData(p.dataType, nil, unsafecast.Slice[byte](offsets), values.data), nil
}

// expandNulls returns a slot for each bit of valid: the next value, or zeros for a null.
func expandNulls(values []byte, width int, valid validity) []byte {
	if valid.nullCount == 0 {
		return values
	}
	expanded := make([]byte, valid.length*width)
	switch width {
	case 1:
		expandNullsAs[byte](expanded, values, valid.bitmap)
	case 4:
		expandNullsAs[[4]byte](expanded, values, valid.bitmap)
	case 8:
		expandNullsAs[[8]byte](expanded, values, valid.bitmap)
	default:
		for i := range valid.length {
			if bitutil.BitIsSet(valid.bitmap, i) {
				values = values[copy(expanded[i*width:], values[:width]):]
			}
		}
	}
	return expanded
}

func expandNullsAs[T any](dst, values, bits []byte) {
	output, input, next := unsafecast.Slice[T](dst), unsafecast.Slice[T](values), 0
	for i := range output {
		if bitutil.BitIsSet(bits, i) {
			output[i] = input[next]
			next++
		}
	}
}
