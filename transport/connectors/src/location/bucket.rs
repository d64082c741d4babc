//! Objects in S3.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;

use super::signing::Renewed;
use super::{Contents, Listed, S3, Store, bucket_and_key};
use crate::format::excerpt;
use crate::remote::web::{WebClient, wait_for};
use crate::remote::with_causes;
use crate::{ConnectorError, aws};

/// Reading starts with small requests, since only a head or a footer may be wanted.
const FIRST_BLOCK_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: u64 = 8 << 20;
/// S3's own limit on an upload.
const MOST_PARTS: u64 = 10_000;
const MOST_LISTED: usize = 1_000_000;

/// By the bucket's name.
pub(super) type Clients = Arc<Mutex<HashMap<String, AmazonS3>>>;

fn invalid(message: impl std::fmt::Display) -> io::Error {
    io::Error::other(ConnectorError::invalid(message))
}

fn of_store(error: Error) -> io::Error {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| excerpt(code, 80));
    match (&error, code.as_deref()) {
        (_, Some("NoSuchBucket")) => invalid("the bucket doesn't exist; check its name"),
        (Error::NotFound { .. }, _) => io::ErrorKind::NotFound.into(),
        (Error::Precondition { .. }, _) => invalid("it was replaced while it was read"),
        (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }, code)
        | (_, code @ Some("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch")) => {
            invalid(format!("S3 refuses ({}); check the AWS credentials", code.unwrap_or("access is denied")))
        }
        _ if text.contains("redirect") || code.as_deref() == Some("AuthorizationHeaderMalformed") => {
            invalid("the bucket is in another region; set `region`, or the variable AWS_REGION")
        }
        _ => io::Error::other(ConnectorError::transient(excerpt(&text, 400))),
    }
}

impl S3 {
    async fn connect(&self, bucket: &str) -> io::Result<AmazonS3> {
        if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(invalid("it names no bucket; write s3://BUCKET/KEY"));
        }
        let own = self.credentials.clone().map(|(id, secret)| Credentials::new(id, secret, None, None, "keyweir"));
        let shared = aws::load(self.region.as_deref(), own).await;
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(shared.region().map_or("us-east-1", |region| region.as_ref()))
            .with_http_connector(WebClient::new(None).map_err(io::Error::other)?)
            .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
            .with_disable_bulk_delete(true);
        let url = self.endpoint.clone().or_else(|| aws::from_environment("S3", |name| std::env::var(name).ok()));
        if let Some(url) = url.as_deref().or(shared.endpoint_url()) {
            aws::route(url).and_then(|route| route.check(self.allows_cleartext)).map_err(io::Error::other)?;
            builder = builder.with_endpoint(url.trim_end_matches('/')).with_allow_http(true);
        }
        let provider = shared.credentials_provider().ok_or_else(|| invalid("there are no AWS credentials"))?;
        let builder = match provider.provide_credentials().await {
            Ok(current) => builder.with_credentials(Arc::new(Renewed { provider, current: current.into() })),
            // A public bucket needs none.
            Err(CredentialsError::CredentialsNotLoaded(_)) => builder.with_skip_signature(true),
            Err(error) => return Err(io::Error::other(ConnectorError::transient(with_causes(&error)))),
        };
        builder.build().map_err(invalid)
    }

    fn find(&self, path: &Path) -> io::Result<(AmazonS3, Key)> {
        let (bucket, key) = bucket_and_key(path).expect("only such a path comes here");
        let (s3, bucket, key) = (self.clone(), bucket.to_owned(), Key::parse(key).map_err(invalid)?);
        wait_for(async move {
            let mut clients = s3.clients.lock().await;
            if !clients.contains_key(&bucket) {
                clients.insert(bucket.clone(), Box::pin(s3.connect(&bucket)).await?);
            }
            Ok((clients[&bucket].clone(), key))
        })?
    }
}

fn call<T: Send + 'static>(call: impl Future<Output = Result<T, Error>> + Send + 'static) -> io::Result<T> {
    wait_for(call)?.map_err(of_store)
}

impl Store for S3 {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Contents>> {
        let (client, key) = self.find(path)?;
        let (meta, client) = call(async move { Ok((client.head(&key).await?, client)) })?;
        Ok(Box::new(Object { client, meta, position: 0, block: Bytes::new(), block_start: 0 }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let (client, prefix) = self.find(folder)?;
        let listed = call(async move {
            let entry = |meta: ObjectMeta| {
                let name = meta.location.as_ref().strip_prefix(prefix.as_ref()).unwrap_or_default();
                Listed { name: name.trim_start_matches('/').to_owned(), modified: meta.last_modified.into() }
            };
            client.list(Some(&prefix)).take(MOST_LISTED + 1).map_ok(entry).try_collect::<Vec<_>>().await
        })?;
        let too_many = || invalid("it has over a million objects; name a folder further down");
        (listed.len() <= MOST_LISTED).then_some(listed).ok_or_else(too_many)
    }

    fn begin(&self, _: &Path) -> io::Result<NamedTempFile> {
        NamedTempFile::new()
    }

    fn publish(&self, path: &Path, file: NamedTempFile) -> io::Result<()> {
        let ((client, key), mut file) = (self.find(path)?, file.reopen()?);
        let length = file.metadata()?.len();
        let part_bytes = BLOCK_BYTES.max(length.div_ceil(MOST_PARTS));
        let mut next_part = || {
            let mut part = Vec::new();
            file.by_ref().take(part_bytes).read_to_end(&mut part).map(|_| part)
        };
        if length <= part_bytes {
            let whole = next_part()?;
            return call(async move { client.put(&key, whole.into()).await.map(drop) });
        }
        let mut upload = call(async move { client.put_multipart(&key).await })?;
        let sent = (0..length.div_ceil(part_bytes)).try_for_each(|_| call(upload.put_part(next_part()?.into())));
        let is_whole = sent.is_ok();
        sent.and(call(async move { if is_whole { upload.complete().await.map(drop) } else { upload.abort().await } }))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (client, key) = self.find(path)?;
        call(async move { client.delete(&key).await })
    }
}

/// One version of an object, which is fetched a block at a time.
struct Object {
    client: AmazonS3,
    meta: ObjectMeta,
    position: u64,
    block: Bytes,
    block_start: u64,
}

impl Read for Object {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.meta.size {
            return Ok(0);
        }
        let held = self.block_start..self.block_start + self.block.len() as u64;
        if !held.contains(&self.position) {
            let grown = if self.position == held.end { 4 * self.block.len() } else { 0 };
            let length = (buffer.len().max(grown) as u64).clamp(FIRST_BLOCK_BYTES, BLOCK_BYTES);
            let range = Some((self.position..self.meta.size.min(self.position + length)).into());
            let options = GetOptions { if_match: self.meta.e_tag.clone(), range, ..GetOptions::default() };
            let (client, key) = (self.client.clone(), self.meta.location.clone());
            self.block = call(async move { client.get_opts(&key, options).await?.bytes().await })?;
            self.block_start = self.position;
        }
        let length = (&self.block[(self.position - self.block_start) as usize..]).read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Object {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.meta.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
