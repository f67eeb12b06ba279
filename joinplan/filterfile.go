package joinplan

import (
	"context"
	"crypto/aes"
	"crypto/cipher"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// filterKey is the encryption key of one plan's filter file. The file reveals the build side's keys, and is stored
// under the probe's location, which every reader of the probe can access with vended credentials.
type filterKey []byte

const filterKeyBytes = 32

func (k filterKey) newCipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func buildFilterPath(row planRow) string {
	return storage.Join(row.directory, row.id+".filter")
}

func (k filterKey) write(ctx context.Context, files storage.FS, row planRow, blob []byte) error {
	sealer, err := k.newCipher()
	if err != nil {
		return err
	}
	return files.WriteFile(ctx, buildFilterPath(row), sealer.Seal(nil, nil, blob, nil))
}

// Filter returns the plan's filter. If its file is missing or corrupt, the filter passes every row.
func (l *OpenPlan) Filter(ctx context.Context) (*runtimefilter.Filter, error) {
	sealed, err := l.table.FS.ReadFile(ctx, buildFilterPath(l.row))
	if err != nil && !fault.Is(err, fault.NotFound) {
		return nil, err
	}
	opener, err := l.FilterKey.newCipher()
	if err != nil {
		return nil, err
	}
	blob, decryptErr := opener.Open(sealed[:0], nil, sealed, nil)
	if decryptErr != nil {
		return runtimefilter.PassAll("cannot read the filter: its file is missing or damaged"), nil
	}
	return runtimefilter.Decode(blob), nil
}
