//! The few calls that are made of a Confluent Schema Registry.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use hyper::{Method, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::definition::{Definition, Language, MOST_SCHEMA_BYTES};
use crate::ConnectorError;
use crate::format::excerpt;
use crate::remote::web::{self, WebClient, basic_login};
use crate::remote::without_credentials;
use crate::route::{Route, Routed};

const PATIENCE: Duration = Duration::from_secs(10);
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MOST_REFERENCES: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A Confluent Schema Registry, or a server that answers as one does.
#[derive(Clone)]
#[must_use]
pub struct Registry {
    url: String,
    login: Option<String>,
    ca_file: Option<PathBuf>,
    allows_cleartext: bool,
    client: Arc<OnceLock<Result<WebClient, ConnectorError>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    #[serde(default)]
    id: u32,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
    version: Option<i64>,
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED))
}

impl Registry {
    /// The registry at a URL such as `https://registry.example.com:8081`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), login: None, ca_file: None, allows_cleartext: false, client: Arc::default() }
    }

    /// Logs in with these, as with a key and its secret.
    pub fn user_and_password(self, user: &str, password: &str) -> Self {
        Self { login: Some(basic_login(user, password)), ..self }
    }

    /// Trusts the authorities in this PEM file in place of the system's.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), client: Arc::default(), ..self }
    }

    /// Lets the login go over `http://` to a server off loopback, where anyone on the way can read it.
    pub fn allow_cleartext(self) -> Self {
        Self { allows_cleartext: true, ..self }
    }

    fn about(&self, problem: impl std::fmt::Display) -> String {
        format!("the schema registry at {} {problem}", without_credentials(&self.url))
    }

    /// It is `None` if the registry has no such thing.
    async fn ask<T: DeserializeOwned>(&self, path: &str, body: Option<String>) -> Result<Option<T>, ConnectorError> {
        self.route()?.check(self.allows_cleartext)?;
        let client = self.client.get_or_init(|| WebClient::new(self.ca_file.as_deref())).clone()?;
        let request = Request::builder().uri(format!("{}{path}", self.url.trim_end_matches('/')));
        let request = request.method(if body.is_some() { Method::POST } else { Method::GET });
        let request =
            request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json")).header(CONTENT_TYPE, MEDIA_TYPE);
        let request = self.login.iter().fold(request, |request, login| request.header(AUTHORIZATION, login));
        let request = request.body(body.unwrap_or_default().into()).map_err(ConnectorError::invalid)?;
        let answer = client.ask(request, 4 * MOST_SCHEMA_BYTES, PATIENCE).await;
        let answer =
            answer.map_err(|cause| ConnectorError::transient(self.about(format!("can't be read: {cause}"))))?;
        let (status, text) = (answer.status(), String::from_utf8_lossy(answer.body()));
        let refusal = self.about(format!("answered {status} ({})", excerpt(text.trim(), 300)));
        match status.as_u16() {
            200..300 => {
                serde_json::from_str(&text).map(Some).map_err(|_| ConnectorError::invalid(refusal + "; check the URL"))
            }
            404 => Ok(None),
            401 | 403 => Err(ConnectorError::invalid(self.about(format!("answered {status}; check the login")))),
            408 | 429 | 500.. => Err(ConnectorError::transient(refusal)),
            _ => Err(ConnectorError::invalid(refusal)),
        }
    }

    /// Checks that a registry answers. Otherwise a wrong path would make every schema look unknown.
    pub(super) async fn reach(&self) -> Result<(), ConnectorError> {
        let found = self.ask::<IgnoredAny>("/subjects?limit=1", None).await?;
        found.map(drop).ok_or_else(|| ConnectorError::invalid(self.about("answered 404 Not Found; check the URL")))
    }

    /// The schema with this id, or why no message that names it can be read.
    pub(super) async fn schema(
        &self,
        language: &Language,
        id: u32,
    ) -> Result<Result<Definition, String>, ConnectorError> {
        match self.ask(&format!("/schemas/ids/{id}"), None).await? {
            Some(stored) => self.complete(language, stored).await,
            None => Ok(Err(format!("the registry has no schema with the id {id}"))),
        }
    }

    /// The id and the definition of a subject's latest version.
    pub(super) async fn latest(&self, language: &Language, subject: &str) -> Result<(u32, Definition), ConnectorError> {
        let found: Option<Stored> = self.ask(&format!("{}/versions/latest", subject_path(subject)), None).await?;
        let missing =
            || self.about(format!("has no subject `{subject}`; register one, or give the sink a `schema` file"));
        let stored = found.ok_or_else(|| ConnectorError::invalid(missing()))?;
        Ok((stored.id, self.complete(language, stored).await?.map_err(ConnectorError::invalid)?))
    }

    /// Fetches all that a schema refers to.
    async fn complete(&self, language: &Language, root: Stored) -> Result<Result<Definition, String>, ConnectorError> {
        let kind = root.schema_type.as_deref().unwrap_or("AVRO").to_lowercase();
        if kind != language.name {
            return Ok(Err(format!("its schema is {}, and not {}", excerpt(&kind, 20), language.name)));
        }
        let (mut references, mut bytes) = (Vec::<(String, String)>::new(), root.schema.len());
        let mut open = vec![(String::new(), root)];
        while let Some((name, mut stored)) = open.pop() {
            if bytes > MOST_SCHEMA_BYTES || open.len() + references.len() > MOST_REFERENCES {
                return Ok(Err(format!("its schema has over 1 MiB, or refers to over {MOST_REFERENCES} others")));
            }
            let Some(next) = stored.references.as_mut().and_then(Vec::pop) else {
                references.push((name, stored.schema));
                continue;
            };
            open.push((name, stored));
            if references.iter().all(|(known, _)| *known != next.name) {
                let path = format!("{}/versions/{}?deleted=true", subject_path(&next.subject), next.version);
                let Some(found) = self.ask::<Stored>(&path, None).await? else {
                    return Ok(Err(format!(
                        "the registry lacks `{}`, to which its schema refers",
                        excerpt(&next.name, 80)
                    )));
                };
                bytes += found.schema.len();
                open.push((next.name, found));
            }
        }
        Ok(Ok(Definition { text: references.pop().unwrap_or_default().1, references }))
    }

    /// Gives the id of `definition` under `subject`, and registers it if it is new. Each import is a subject of its own.
    pub(super) async fn register(
        &self,
        language: &Language,
        subject: &str,
        definition: &Definition,
    ) -> Result<u32, ConnectorError> {
        let mut references = Vec::new();
        let body = |text: &str, references: &[_]| {
            json!({ "schema": text, "schemaType": language.name.to_uppercase(), "references": references }).to_string()
        };
        for (name, text) in &definition.references {
            let body = body(text, &references);
            let version = match self.register_one(name, &body).await?.version {
                Some(version) => Some(version),
                None => self.register_one(name, &body).await?.version,
            };
            references.push(json!({ "name": name, "subject": name, "version": version }));
        }
        Ok(self.register_one(subject, &body(&definition.text, &references)).await?.id)
    }

    /// It looks first, which needs no right to write. Only that is sure to give the version.
    async fn register_one(&self, subject: &str, body: &str) -> Result<Registered, ConnectorError> {
        for path in [subject_path(subject), subject_path(subject) + "/versions"] {
            if let Some(registered) = self.ask(&path, Some(body.to_owned())).await? {
                return Ok(registered);
            }
        }
        Err(ConnectorError::invalid(self.about("answered 404 Not Found; check the URL")))
    }
}

impl Routed for Registry {
    fn route(&self) -> Result<Route, ConnectorError> {
        let wrong =
            || ConnectorError::invalid("the registry's URL must look like https://HOST:PORT, with no user in it");
        web::route(&self.url, self.login.is_some()).ok_or_else(wrong)
    }
}
