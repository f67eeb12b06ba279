//go:build objectstores

package objectstore

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
)

// integration/test_object_stores.py starts the stores and runs this.
func TestSuite(t *testing.T) {
	setting := func(name string) string {
		value := os.Getenv("RESTCATALOG_" + name)
		require.NotEmpty(t, value, name)
		return value
	}
	stores := New(Config{
		S3: S3Config{
			Endpoint: setting("S3_ENDPOINT"), Region: setting("S3_REGION"),
			AccessKeyID: setting("S3_ACCESS_KEY_ID"), SecretAccessKey: setting("S3_SECRET_ACCESS_KEY"),
		},
		GCS:   GCSConfig{Endpoint: setting("GCS_ENDPOINT")},
		Azure: AzureConfig{Endpoint: setting("AZURE_ENDPOINT"), AccountKey: setting("AZURE_ACCOUNT_KEY")},
	})
	for name, bucket := range map[string]string{"S3": "s3://lake", "GCS": "gs://lake", "Azure": "abfss://lake@account.dfs.core.windows.net"} {
		t.Run(name, func(t *testing.T) { storagetest.Suite(t, stores, bucket+"/suite") })
	}
}
