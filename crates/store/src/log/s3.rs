//! An archive on S3, or a server like it.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig};

use super::segment_store::MAX_SEGMENT_BYTES;
use crate::error::with_causes;
use crate::url::Url;
use crate::{Error, Options, Result};

/// How long to wait before each attempt to write a segment that another request is writing too.
const PAUSES_MS: [u64; 5] = [0, 100, 400, 1000, 2000];

pub(super) struct Bucket {
    client: AmazonS3,
    prefix: Path,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Bucket {
    /// Also gives the location with its endpoint and region, so that every client finds the same bucket.
    pub fn open(mut url: Url, options: &Options) -> Result<(String, Self)> {
        let endpoint = url.take("endpoint").or_else(|| variable("AWS_ENDPOINT_URL"));
        let region = url.take("region").or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
        url.finish("endpoint and region")?;
        let (body, region) = (url.body.trim_end_matches('/'), region.unwrap_or_else(|| "us-east-1".into()));
        let (bucket, prefix) = body.split_once('/').unwrap_or((body, ""));
        let is_plain = |text: &str, marks: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let is_http = |endpoint: &String| {
            is_plain(endpoint, "-._:/[]")
                && reqwest::Url::parse(endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        };
        if !is_plain(bucket, "-._") || !is_plain(&region, "-_") || !endpoint.iter().all(is_http) {
            let form = "s3://BUCKET/PREFIX?endpoint=https://HOST&region=REGION";
            return Err(Error::invalid(format!("write the archive's URL as {form}, with no password in it")));
        }
        // Without a key of its own the client would ask the machine's metadata service for one.
        let from_environment = || variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
        let (key_id, secret) = options.s3_credentials.clone().or_else(from_environment).ok_or_else(|| {
            Error::new("denied", format!("s3://{body} needs a key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))
        })?;
        let token = variable("AWS_SESSION_TOKEN").filter(|_| options.s3_credentials.is_none());
        if !token.iter().chain([&key_id]).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::invalid("the S3 key's id or token has a space or a control character"));
        }

        crate::tls::choose_provider();
        let client_options = ClientOptions::new()
            .with_connect_timeout(options.timeout)
            .with_timeout(options.timeout.max(Duration::from_secs(1)) * 6)
            .with_allow_http(endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:")));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&region)
            .with_access_key_id(key_id)
            .with_secret_access_key(secret)
            .with_client_options(client_options)
            .with_retry(RetryConfig { max_retries: 3, retry_timeout: options.timeout, ..Default::default() });
        if let Some(token) = &token {
            builder = builder.with_token(token);
        }
        if let Some(endpoint) = &endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        let fault = |error: &dyn std::error::Error| Error::invalid(format!("cannot use s3://{body}: {error}"));
        let client = builder.build().map_err(|error| fault(&error))?;
        let prefix = Path::parse(prefix).map_err(|error| fault(&error))?;
        let endpoint = endpoint.map_or(String::new(), |endpoint| format!("&endpoint={endpoint}"));
        Ok((format!("s3://{body}?region={region}{endpoint}"), Self { client, prefix }))
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    pub async fn create(&self, name: &str, bytes: Vec<u8>, place: &str) -> Result<bool> {
        let path = self.path(name);
        let payload = PutPayload::from(bytes);
        for pause in PAUSES_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            match self.client.put_opts(&path, payload.clone(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => {}
                result => return result.map(|_| true).map_err(|error| failure("write", place, &error)),
            }
            // The client gives that error for S3's 409 too, which only says that another request was in the way.
            match self.client.head(&path).await {
                Err(object_store::Error::NotFound { .. }) => {}
                result => return result.map(|_| false).map_err(|error| failure("read", place, &error)),
            }
        }
        let cause = "other requests keep conflicting with it; try again";
        Err(Error::new("unavailable", format!("cannot write the archive segment {place}: {cause}")))
    }

    pub async fn get(&self, name: &str, place: &str) -> Result<Option<Vec<u8>>> {
        match self.client.get(&self.path(name)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Ok(object) if object.meta.size > MAX_SEGMENT_BYTES => Ok(Some(Vec::new())),
            Ok(object) => object.bytes().await.map(|bytes| Some(bytes.into())),
            Err(error) => Err(error),
        }
        .map_err(|error| failure("read", place, &error))
    }

    pub async fn delete_folder(&self, name: &str, place: &str) -> Result<()> {
        let paths = self.client.list(Some(&self.path(name))).map_ok(|object| object.location).boxed();
        let deleted: Result<Vec<Path>, _> = self.client.delete_stream(paths).try_collect().await;
        deleted.map(drop).map_err(|error| failure("delete", place, &error))
    }
}

fn failure(verb: &str, place: &str, error: &object_store::Error) -> Error {
    let code = match error {
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => "denied",
        object_store::Error::Generic { .. } => "unavailable",
        _ => "backend",
    };
    Error::new(code, format!("cannot {verb} the archive segment {place}: {}", with_causes(error)))
}
