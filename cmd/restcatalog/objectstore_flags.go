package main

import (
	"time"

	"github.com/restcatalog/restcatalog/internal/storage/objectstore"
	"github.com/restcatalog/restcatalog/server"
)

type objectStoreFlags struct {
	S3Endpoint           string        `name:"s3-endpoint" env:"RESTCATALOG_S3_ENDPOINT" group:"Object storage" placeholder:"URL" help:"An S3-compatible store, such as MinIO."`
	S3ClientEndpoint     string        `name:"s3-client-endpoint" env:"RESTCATALOG_S3_CLIENT_ENDPOINT" group:"Object storage" placeholder:"URL" help:"That store's address for clients, if it differs."`
	S3VirtualHosts       bool          `name:"s3-virtual-hosts" env:"RESTCATALOG_S3_VIRTUAL_HOSTS" group:"Object storage" help:"Put the bucket in that store's host name, not in the path."`
	S3Region             string        `name:"s3-region" env:"RESTCATALOG_S3_REGION" group:"Object storage" placeholder:"REGION" help:"The buckets' region; the default is AWS_REGION, then us-east-1."`
	S3AccessKeyID        string        `name:"s3-access-key-id" env:"RESTCATALOG_S3_ACCESS_KEY_ID" group:"Object storage" placeholder:"ID" help:"The server's key; the default is the AWS SDK's usual sources."`
	S3SecretAccessKey    string        `name:"s3-secret-access-key" env:"RESTCATALOG_S3_SECRET_ACCESS_KEY" group:"Object storage" placeholder:"SECRET" help:"Its secret, best given in the environment."`
	S3ClientAccess       string        `name:"s3-client-access" env:"RESTCATALOG_S3_CLIENT_ACCESS" group:"Object storage" enum:"auto,credentials,signing,none" default:"auto" help:"How clients reach S3: auto, credentials, signing or none."`
	S3RoleARN            string        `name:"s3-role-arn" env:"RESTCATALOG_S3_ROLE_ARN" group:"Object storage" placeholder:"ARN" help:"The role that clients' credentials narrow; AWS needs one."`
	S3STSEndpoint        string        `name:"s3-sts-endpoint" env:"RESTCATALOG_S3_STS_ENDPOINT" group:"Object storage" placeholder:"URL" help:"Where STS is, if not at the S3 endpoint."`
	S3CredentialLifetime time.Duration `name:"s3-credential-lifetime" env:"RESTCATALOG_S3_CREDENTIAL_LIFETIME" group:"Object storage" default:"1h" help:"How long clients' credentials last."`

	GCSEndpoint     string `name:"gcs-endpoint" group:"Object storage" placeholder:"URL" help:"A GCS emulator; no credentials are sent to it."`
	AzureEndpoint   string `group:"Object storage" placeholder:"URL" help:"The Azure account's blob URL, if it is not the usual one."`
	AzureAccountKey string `group:"Object storage" placeholder:"KEY" help:"The Azure account's key; the default is the Azure SDK's usual sources."`
}

// configureStores sets options.Objects from the flags.
func (f objectStoreFlags) configureStores(options *server.Options) {
	options.Objects = objectstore.New(objectstore.Config{
		S3: objectstore.S3Config{
			Endpoint: f.S3Endpoint, ClientEndpoint: f.S3ClientEndpoint, VirtualHosts: f.S3VirtualHosts, Region: f.S3Region,
			AccessKeyID: f.S3AccessKeyID, SecretAccessKey: f.S3SecretAccessKey,
			ClientAccess: objectstore.ClientAccess(f.S3ClientAccess), RoleARN: f.S3RoleARN,
			STSEndpoint: f.S3STSEndpoint, CredentialLifetime: f.S3CredentialLifetime,
		},
		GCS:   objectstore.GCSConfig{Endpoint: f.GCSEndpoint},
		Azure: objectstore.AzureConfig{Endpoint: f.AzureEndpoint, AccountKey: f.AzureAccountKey},
	})
}
