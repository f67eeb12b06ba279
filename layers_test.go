package restcatalog_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const modulePrefix = "github.com/restcatalog/restcatalog/"

// packageOrder lists every package, from the top layer down. A package may import only those after it.
var packageOrder = strings.Fields(`
	integration bench/catalogload bench/manyfiles
	cmd/restcatalog cmd/restcatalog/cli cmd/restcatalog/importer cmd/restcatalog/apiclient
	server/servertest server
	handlers handlers/console
	maintenance maintenance/retention
	joinplan
	compaction compaction/spark compaction/picker
	writer writer/datafile writer/deletefile
	writer/decode writer/decode/csv writer/decode/json writer/decode/textvalue writer/decode/arrowipc
	reader reader/scan reader/extsort reader/rowformat
	pruning/restplan pruning pruning/advisor pruning/keyindex
	metadata/delegation metadata/metadatatest metadata metadata/snapshot metadata/manifest metadata/ordering
	metadata/tablemeta metadata/viewmeta metadata/lease metadata/internal/schemajson metadata/internal/jsontree
	runtimefilter sortorder openapi

	internal/jobs internal/accounts internal/transform internal/audit internal/batch/batchtest internal/column internal/filter
	internal/idempotency internal/parquet/parquetread internal/parquet/parquetwrite internal/auth
	internal/batch internal/db/dbtest internal/readiness internal/storage/objectstore internal/storage/storagetest
	internal/syntax internal/db internal/ident internal/memory internal/periodic internal/pipeline internal/scalar
	internal/storage internal/duration internal/parquet/sortfooter internal/sizedlru internal/swar internal/tempfile
	internal/uuidorder internal/fault
`)

func TestPackagesImportOnlyLowerLayers(t *testing.T) {
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	require.NoError(t, err)
	var packages []string
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		importer, isSubpackage := strings.CutPrefix(paths[0], modulePrefix)
		if !isSubpackage {
			continue
		}
		packages = append(packages, importer)
		for _, path := range paths[1:] {
			imported, isLocal := strings.CutPrefix(path, modulePrefix)
			if isLocal && slices.Index(packageOrder, imported) < slices.Index(packageOrder, importer) {
				t.Errorf("%s imports %s, which precedes it in packageOrder", importer, imported)
			}
		}
	}
	assert.ElementsMatch(t, packageOrder, packages, "packageOrder must list every package once")
}
