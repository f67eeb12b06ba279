// Manyfiles writes the metadata of a large table, with no data files, and
// prints the path of its metadata file.
//
// Each file holds its own range of 100 user ids. The files are spread over the
// manifests at random, and the table has no partitions, so a planner must look
// at every file.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"time"
	"uuid"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const filesPerManifest = 1000

func main() {
	location, files := flag.String("location", "", "the table's location, as a URI"), flag.Int("files", 100_000, "how many data files")
	flag.Parse()
	path, err := write(context.Background(), *location, *files)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}

func write(ctx context.Context, location string, files int) (string, error) {
	types := iceberg.PrimitiveTypes
	table, err := tablemeta.New(uuid.New().String(), tablemeta.Definition{
		Location:   location,
		Properties: map[string]string{"commit.manifest-merge.enabled": "false"},
		Schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "user_id", Type: types.Int64},
			iceberg.NestedField{ID: 2, Name: "ts", Type: types.Timestamp},
			iceberg.NestedField{ID: 3, Name: "kind", Type: types.String},
			iceberg.NestedField{ID: 4, Name: "amount", Type: types.Float64},
			iceberg.NestedField{ID: 5, Name: "url", Type: types.String}),
	}, time.Now())
	if err != nil {
		return "", err
	}
	random, fs, cache := rand.New(rand.NewPCG(1, 2)), storage.Local(), manifest.NewCache(1<<20, nil)
	for numbers := range slices.Chunk(random.Perm(files), filesPerManifest) {
		var added []manifest.File
		for _, number := range numbers {
			added = append(added, dataFile(random, location, int64(number)))
		}
		result, err := snapshot.Builder{FS: fs, Manifests: cache, Metadata: table}.Append(ctx, added)
		if err != nil {
			return "", err
		}
		if table, err = tablemeta.Apply(table, "", result.Updates, time.Now()); err != nil {
			return "", err
		}
	}
	path := location + "/metadata/00000-" + table.UUID + ".metadata.json"
	return path, fs.WriteFile(ctx, path, table.JSON())
}

func dataFile(random *rand.Rand, location string, number int64) manifest.File {
	rows, start := 900_000+random.Int64N(200_000), 1_767_225_600_000_000+random.Int64N(365*86_400_000_000)
	file := manifest.File{
		Path: fmt.Sprintf("%s/data/%s.parquet", location, uuid.New().String()), Format: manifest.Parquet,
		RecordCount: rows, FileSizeBytes: 20*rows + random.Int64N(rows), SplitOffsets: []int64{4},
	}
	url := func(page int) iceberg.Literal { return iceberg.StringLiteral(fmt.Sprintf("/products/%06d", page)) }
	for i, bounds := range [][2]iceberg.Literal{
		{iceberg.Int64Literal(100 * number), iceberg.Int64Literal(100*number + 99)},
		{iceberg.TimestampLiteral(start), iceberg.TimestampLiteral(start + random.Int64N(86_400_000_000))},
		{iceberg.StringLiteral("click"), iceberg.StringLiteral("view")},
		{iceberg.Float64Literal(float64(random.IntN(100)) / 100), iceberg.Float64Literal(float64(90_000+random.IntN(10_000)) / 100)},
		{url(random.IntN(100)), url(999_000 + random.IntN(1000))},
	} {
		stats := manifest.ColumnStats{
			FieldID: i + 1, SizeBytes: 3*rows + random.Int64N(rows), ValueCount: rows, NaNCount: manifest.Unknown,
			Lower: scalar.ToBytes(bounds[0]), Upper: scalar.ToBytes(bounds[1]),
		}
		if _, isFloat := bounds[0].(iceberg.Float64Literal); isFloat {
			stats.NullCount, stats.NaNCount = random.Int64N(1000), 0
		}
		file.Columns = append(file.Columns, stats)
	}
	return file
}
