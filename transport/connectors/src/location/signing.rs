//! Gives `object_store` our HTTP client, and the credentials that Kinesis would get.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use http_body_util::BodyExt;
use object_store::aws::AwsCredential;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, CredentialProvider};
use tokio::sync::Mutex;

use crate::remote::web::WebClient;

/// Enough for a block on a slow link.
const PATIENCE: Duration = Duration::from_secs(60);
const MOST_ANSWER_BYTES: usize = 64 << 20;

impl HttpConnector for WebClient {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for WebClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let request = hyper::Request::from_parts(head, body.collect().await?.to_bytes());
        let answer = self.ask(request, MOST_ANSWER_BYTES, PATIENCE).await;
        Ok(answer
            .map_err(|cause| HttpError::new(HttpErrorKind::Request, std::io::Error::other(cause)))?
            .map(Into::into))
    }
}

/// Credentials, which are fetched again before they expire.
#[derive(Debug)]
pub(super) struct Renewed {
    pub provider: SharedCredentialsProvider,
    pub current: Mutex<Credentials>,
}

#[async_trait]
impl CredentialProvider for Renewed {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if current.expiry().is_some_and(|expiry| expiry < SystemTime::now() + 2 * PATIENCE) {
            let renewed = self.provider.provide_credentials().await;
            *current = renewed.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        }
        Ok(Arc::new(AwsCredential {
            key_id: current.access_key_id().to_owned(),
            secret_key: current.secret_access_key().to_owned(),
            token: current.session_token().map(str::to_owned),
        }))
    }
}
