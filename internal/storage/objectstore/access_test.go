package objectstore

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

// serveSTS returns credentials whose key id says whether their policy allows writes.
func serveSTS(w http.ResponseWriter, r *http.Request) {
	keyID := "read"
	if strings.Contains(r.FormValue("Policy"), "s3:PutObject") {
		keyID = "write"
	}
	_, _ = fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId>
		<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration>
		</Credentials></AssumeRoleResult></AssumeRoleResponse>`, keyID)
}

func TestACompatibleStoreGetsWriteCredentialsOnlyByOptInOrWithoutAuthentication(t *testing.T) {
	for _, c := range []struct {
		mode            ClientAccess
		scope           storage.Scope
		expectedKeyID   string
		expectedSigning bool
	}{
		{AccessAuto, storage.Scope{}, "read", false},
		{AccessAuto, storage.Scope{Write: true}, "read", true},
		{AccessAuto, storage.Scope{Write: true, Anonymous: true}, "write", false},
		{AccessCredentials, storage.Scope{Write: true}, "write", false},
	} {
		c.scope.Location = "s3://lake/t"
		stores := newFakeStores(t, serveSTS, func(config *S3Config) { config.ClientAccess = c.mode })
		for _, requested := range []storage.Delegation{{}, {Credentials: true}, {Credentials: true, Signing: true}} {
			access, err := stores.Access(t.Context(), c.scope, requested)
			require.NoError(t, err)
			assert.Equal(t, c.expectedKeyID, access.Credentials[keyIDProperty], "%+v", c)
			assert.Equal(t, c.expectedSigning, access.Signing, "%+v", c)
		}
	}
}

// Only the parser runs here, so nothing is sent to these hosts.
func TestOnlyAWSIsTrustedToEnforceASessionPolicy(t *testing.T) {
	for endpoint, expected := range map[string]bool{
		"": true,
		"https://s3-fips.us-east-1.amazonaws.com":               true,
		"https://bucket.vpce-1.s3.us-east-1.vpce.amazonaws.com": true,
		"https://s3.cn-north-1.amazonaws.com.cn":                true,
		"https://minio-1.us-east-1.elb.amazonaws.com":           false,
		"https://s3.amazonaws.com.invalid":                      false,
		"http://127.0.0.1:9000":                                 false,
	} {
		assert.Equal(t, expected, S3Config{Endpoint: endpoint}.isAWS(), endpoint)
	}
}

func TestAClientThatFailedToInitializeIsCreatedAgain(t *testing.T) {
	configFile := filepath.Join(t.TempDir(), "config")
	t.Setenv("AWS_CONFIG_FILE", configFile)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_PROFILE", "late")
	stores := newFakeStores(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "content") })
	_, err := stores.ReadFile(t.Context(), "s3://lake/f")
	require.True(t, fault.Is(err, fault.Unavailable), "%v", err)

	require.NoError(t, os.WriteFile(configFile, []byte("[profile late]\nregion = us-east-1\n"), 0o600))
	data, err := stores.ReadFile(t.Context(), "s3://lake/f")
	require.NoError(t, err)
	assert.Equal(t, "content", string(data))
}
