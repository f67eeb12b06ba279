package runtimefilter_test

import (
	"fmt"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/runtimefilter"
)

func Example() {
	// Each task builds a filter of its part of the build side, sized for all of it.
	var blobs [][]byte
	for _, part := range [][]int64{{1, 2}, {700}} {
		partial := runtimefilter.New(iceberg.PrimitiveTypes.Int64, 3)
		_ = partial.Add(newLongArray(part...))
		blobs = append(blobs, partial.Encode())
	}

	filter := runtimefilter.Decode(blobs[0])
	_ = filter.Union(runtimefilter.Decode(blobs[1]))
	fmt.Println(filter.Probe(newLongArray(2, 3, 700)))
	fmt.Println(filter.MayContain(iceberg.Int32Literal(700)))
	// Output:
	// [true false true] <nil>
	// true <nil>
}

func ExampleDecode() {
	filter := runtimefilter.Decode([]byte("not a filter"))
	fmt.Println(filter.Probe(newLongArray(1, 2)))
	// Output: [true true] cannot read the filter: its format is unknown
}
