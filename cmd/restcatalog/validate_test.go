package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// validateServeFlags parses and validates a command line, and starts nothing.
func validateServeFlags(t *testing.T, flags string) error {
	var parsed commands
	if _, err := newParser(t.Context(), &parsed).Parse(append([]string{"serve"}, strings.Fields(flags)...)); err != nil {
		return err
	}
	return parsed.Serve.validateFlags()
}

func TestAnInvalidFlagIsReportedWithItsNameAndValue(t *testing.T) {
	require.NoError(t, validateServeFlags(t, ""))
	for flags, expectedValue := range map[string]string{
		"--listen=127.0.0.1":                     "127.0.0.1",
		"--listen=127.0.0.1:99999":               "99999",
		"--profile=0.0.0.0:6060":                 "0.0.0.0:6060",
		"--tls-cert=none.pem --tls-key=none.key": "none.pem",
		"--memory-limit=1MiB":                    "1.0 MiB",
		"--memory-limit=lots":                    "lots",
		"--max-upload=0":                         "0 B",
		"--max-upload=9EiB":                      "9.0 EiB",
		"--flush-size=0":                         "0 B",
		"--max-backlog=0":                        "0 B",
		"--flush-age=-1s":                        "-1s",
		"--workers=-1":                           "-1",
		"--workers=1001":                         "1001",
		"--maintenance-interval=0s":              "0s",
		"--max-heavy-requests=0":                 `"0"`,
		"--max-heavy-requests=-1":                "-1",
		"--spark-catalog=":                       `""`,
		"--token-lifetime=0s":                    "0s",
		"--oidc-issuer=login --oidc-audience=a":  "login",
		"--oidc-issuer=http://127.0.0.1":         "http://127.0.0.1",
		"--oidc-audience=catalog":                "catalog",
		"--data-dir=":                            `""`,
		"--warehouse=ftp://lake/t":               "ftp://lake/t",
		"--allow-location=s3://lake/../t":        "s3://lake/../t",
		"--s3-endpoint=minio:9000":               "minio:9000",
		"--s3-client-endpoint=minio":             "minio",
		"--s3-sts-endpoint=sts":                  "sts",
		"--gcs-endpoint=gcs":                     "gcs",
		"--azure-endpoint=azure":                 "azure",
		"--s3-region=eu/west":                    "eu/west",
		"--s3-role-arn=clients":                  "clients",
		"--s3-access-key-id=id":                  `"id"`,
		"--s3-credential-lifetime=1m":            "1m",
		"--s3-client-access=all":                 "all",
		"--log-level=loud":                       "loud",
	} {
		flag, _, _ := strings.Cut(flags, "=")
		err := validateServeFlags(t, flags)
		assert.ErrorContains(t, err, flag, flags)
		assert.ErrorContains(t, err, expectedValue, flags)
	}
}

func TestAnInvalidFlagNeverShowsASecret(t *testing.T) {
	for _, flags := range []string{
		"--s3-endpoint=http://me:hunter2@127.0.0.1",
		"--s3-endpoint=me:hun/ter2@127.0.0.1",
		"--azure-endpoint=http://127.0.0.1?sig=hunter2",
		"--s3-secret-access-key=hunter2",
		"--database=mysql://me:hunter2@127.0.0.1",
		"--azure-account-key=hunter2 --warehouse=abfss://lake@account.dfs.core.windows.net/t",
	} {
		flag, _, _ := strings.Cut(flags, "=")
		err := validateServeFlags(t, flags)
		require.ErrorContains(t, err, flag)
		assert.NotContains(t, err.Error(), "ter2")
	}
}
