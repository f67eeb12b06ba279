package objectstore

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

const (
	cachedCredentials = 4096
	// This is the interval after which STS is tried again on a store that rejected it.
	noSTSInterval = time.Minute
	// anyRole fills the parameter for stores that ignore it.
	anyRole = "arn:aws:iam::000000000000:role/restcatalog"
)

// The FileIO properties that hold credentials.
const (
	keyIDProperty  = "s3.access-key-id"
	secretProperty = "s3.secret-access-key"
	tokenProperty  = "s3.session-token"
)

// credentialVendor gets credentials from STS, narrowed by a session policy.
type credentialVendor struct {
	client   *sts.Client
	lifetime time.Duration
	cache    *lru.Cache[storage.Scope, vendedCredentials]
	calls    singleflight.Group
	// refusedAt is when the store last rejected an STS request, in Unix milliseconds.
	refusedAt atomic.Int64
}

type vendedCredentials struct {
	properties map[string]string
	renewAt    time.Time
}

func newCredentialVendor(config S3Config, settings aws.Config) *credentialVendor {
	cache, _ := lru.New[storage.Scope, vendedCredentials](cachedCredentials) // fails only for a size below 1
	return &credentialVendor{
		cache:    cache,
		lifetime: cmp.Or(config.CredentialLifetime, time.Hour),
		client: sts.NewFromConfig(settings, func(o *sts.Options) {
			o.Retryer = aws.NopRetryer{}
			if endpoint := cmp.Or(config.STSEndpoint, config.Endpoint); endpoint != "" {
				o.BaseEndpoint = &endpoint
			}
		}),
	}
}

// Access implements storage.Delegator. GCS and Azure clients use their own credentials.
func (s *Store) Access(ctx context.Context, scope storage.Scope, requested storage.Delegation) (storage.Access, error) {
	if !strings.HasPrefix(scope.Location, "s3://") {
		return storage.Access{}, nil
	}
	o, err := s.resolveObject(scope.Location)
	if err != nil {
		return storage.Access{}, err
	}
	v := o.vendor.(*s3Vendor)
	access := storage.Access{Config: v.buildClientConfig()}
	switch mode := v.config.ClientAccess; {
	case mode == AccessNone:
	case mode == AccessSigning, mode == AccessAuto && requested.Signing && !requested.Credentials:
		access.Signing = true
	case mode == AccessAuto && scope.Write && !scope.Anonymous && !v.config.isAWS():
		// A compatible store may not apply the session policy to every write: MinIO
		// unpacks an uploaded archive to any key in the bucket. A signature rules that out.
		access.Credentials, err = v.getCredentials(ctx, o, storage.Scope{Location: scope.Location})
		access.Signing = err == nil && (access.Credentials != nil || requested.Signing)
	default:
		access.Credentials, err = v.getCredentials(ctx, o, scope)
		access.Signing = access.Credentials == nil && err == nil && requested.Signing
	}
	return access, err
}

func (v *s3Vendor) buildClientConfig() map[string]string {
	config := map[string]string{"client.region": v.aws.Region, "s3.region": v.aws.Region}
	if v.config.ClientEndpoint != "" {
		config["s3.endpoint"] = v.config.ClientEndpoint
		config["s3.path-style-access"] = strconv.FormatBool(!v.config.VirtualHosts)
		config["s3.force-virtual-addressing"] = strconv.FormatBool(v.config.VirtualHosts)
	}
	return config
}

// getCredentials returns nil if STS is optional and the store does not support it.
func (v *s3Vendor) getCredentials(ctx context.Context, o object, scope storage.Scope) (map[string]string, error) {
	if cached, ok := v.vending.cache.Get(scope); ok && time.Now().Before(cached.renewAt) {
		return cached.properties, nil
	}
	optional := v.config.ClientAccess == AccessAuto && v.config.RoleARN == "" && v.config.STSEndpoint == ""
	if optional && (v.config.Endpoint == "" || time.Since(time.UnixMilli(v.vending.refusedAt.Load())) < noSTSInterval) {
		return nil, nil
	}
	policy, err := v.buildSessionPolicy(o.uri, scope.Write)
	if err != nil {
		return nil, err
	}
	shared, err, _ := v.vending.calls.Do(policy, func() (any, error) {
		return v.assumeRole(context.WithoutCancel(ctx), o, policy, optional)
	})
	fresh := shared.(vendedCredentials)
	if fresh.properties != nil {
		v.vending.cache.Add(scope, fresh)
	}
	return fresh.properties, err
}

func (v *s3Vendor) assumeRole(ctx context.Context, o object, policy string, optional bool) (fresh vendedCredentials, err error) {
	err = o.retry(ctx, callTimeout, func(ctx context.Context, _ *time.Timer) error {
		response, err := v.vending.client.AssumeRole(ctx, &sts.AssumeRoleInput{
			RoleArn:         new(cmp.Or(v.config.RoleARN, anyRole)),
			RoleSessionName: new("restcatalog"),
			Policy:          &policy,
			DurationSeconds: new(int32(v.vending.lifetime.Seconds())),
		})
		if err == nil && response.Credentials != nil && aws.ToString(response.Credentials.SessionToken) != "" {
			keys, expiry := response.Credentials, aws.ToTime(response.Credentials.Expiration)
			// They are cached for a third of their lifetime, so that every client gets at least two thirds of it.
			fresh = vendedCredentials{renewAt: time.Now().Add(time.Until(expiry) / 3), properties: map[string]string{
				keyIDProperty:                    aws.ToString(keys.AccessKeyId),
				secretProperty:                   aws.ToString(keys.SecretAccessKey),
				tokenProperty:                    aws.ToString(keys.SessionToken),
				"s3.session-token-expires-at-ms": strconv.FormatInt(expiry.UnixMilli(), 10),
			}}
			return nil
		}
		status, code := v.parseError(err)
		if err != nil && status != 501 && o.isTransient(err) {
			return err
		}
		if !optional {
			return fault.New(fault.Unavailable, "STS gave no credentials for %s: %d %s", o.path, status, code)
		}
		v.vending.refusedAt.Store(time.Now().UnixMilli())
		slog.WarnContext(ctx, "the store offers no STS, so clients need their own keys or remote signing", "status", status, "code", code)
		return nil
	})
	return fresh, err
}

// buildSessionPolicy allows the objects below one location, and listing them.
func (v *s3Vendor) buildSessionPolicy(location storage.URI, write bool) (string, error) {
	// Compatible stores do not all honour the escapes that would make these literal.
	if strings.ContainsAny(location.Bucket+location.Key, "*?$") {
		return "", fault.New(fault.Invalid, "credentials cannot be limited to s3://%s/%s, because *, ? and $ are patterns in a policy", location.Bucket, location.Key)
	}
	role, _ := arn.Parse(v.config.RoleARN)
	bucket := "arn:" + cmp.Or(role.Partition, "aws") + ":s3:::" + location.Bucket
	keys := strings.TrimPrefix(location.Key+"/*", "/")
	actions, keyActions := []string{"s3:GetObject"}, []string{"kms:Decrypt"}
	if write {
		actions = append(actions, "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts")
		keyActions = append(keyActions, "kms:GenerateDataKey")
	}
	type statement struct {
		Effect    string
		Action    []string
		Resource  string
		Condition map[string]map[string]string `json:",omitempty"`
	}
	like := func(key, pattern string) map[string]map[string]string {
		return map[string]map[string]string{"StringLike": {key: pattern}}
	}
	statements := []statement{
		{"Allow", actions, bucket + "/" + keys, nil},
		{"Allow", []string{"s3:ListBucket"}, bucket, like("s3:prefix", keys)},
		{"Allow", []string{"s3:GetBucketLocation"}, bucket, nil},
	}
	if v.config.Endpoint == "" { // a bucket encrypted with KMS needs these, through S3 only
		statements = append(statements, statement{"Allow", keyActions, "*", like("kms:ViaService", "s3.*")})
	}
	policy, err := json.Marshal(map[string]any{"Version": "2012-10-17", "Statement": statements})
	return string(policy), err
}
