//! Each way of logging in to NATS, and TLS, against servers that demand them.

use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use keyweir_bus::Outcome;
use keyweir_bus::nats::{NatsError, NatsOptions};
use keyweir_tests::NatsServer;
use nkeys::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::nats::{join, refusal};

async fn assert_works(options: NatsOptions) {
    let (_, registry) = join(&options, 1).await;
    let revision = registry.revision().await.unwrap();
    assert_eq!(registry.compare_and_set("key", revision, "value".into()).await, Ok(Outcome::Written(revision + 1)));
}

async fn assert_refused(options: NatsOptions) {
    let error = refusal(&options).await;
    assert!(matches!(error, NatsError::Refused { .. }), "{error}");
    assert!(!format!("{error} {error:?} {options:?}").contains("hunter"));
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn tokens_and_passwords() {
    let server = NatsServer::start("authorization { token: hunter2 }");
    assert_works(NatsOptions::new(server.url()).token("hunter2")).await;
    assert_works(NatsOptions::new(server.url().replace("//", "//hunter2@"))).await;
    assert_refused(NatsOptions::new(server.url()).token("hunter3")).await;
    assert_refused(NatsOptions::new(server.url())).await;

    // These are the permissions that the manual lists.
    let server = NatsServer::start(
        r#"authorization { users: [{ user: ann, password: "hunter@2", permissions: {
            publish: ["keyweir.keyweir.>", "$JS.API.STREAM.>"], subscribe: ["keyweir.keyweir.>", "_INBOX.>"]
        } }] }"#,
    );
    assert_works(NatsOptions::new(server.url()).user_and_password("ann", "hunter@2")).await;
    assert_works(NatsOptions::new(server.url().replace("//", "//ann:hunter%402@"))).await;
    assert_refused(NatsOptions::new(server.url().replace("//", "//ann:hunter3@"))).await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let body = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": claims });
    let signed = [header, body].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

fn write_credentials(path: &Path, account: &KeyPair) {
    let user = KeyPair::new_user();
    let token = jwt(account, &user, json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }));
    let block = |name: &str, text: &str| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    std::fs::write(path, block("NATS USER JWT", &token) + &block("USER NKEY SEED", &user.seed().unwrap())).unwrap();
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn credentials_files() {
    let (operator, system, account) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "conn": -1, "data": -1, "payload": -1, "disk_storage": -1, "streams": -1 });
    let server = NatsServer::start(&format!(
        "operator: {:?}\nsystem_account: {system_key}\nresolver: MEMORY\nresolver_preload {{ {system_key}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({ "type": "operator", "version": 2 })),
        jwt(&operator, &system, json!({ "type": "account", "version": 2 })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits })),
        system_key = system.public_key(),
    ));
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("node.creds");
    let options = NatsOptions::new(server.url()).credentials_file(&path);
    assert!(refusal(&options).await.to_string().contains("node.creds"));
    write_credentials(&path, &KeyPair::new_account());
    assert_refused(options.clone()).await;
    write_credentials(&path, &account);
    assert_works(options).await;
}

/// Makes `NAME.pem` and `NAME.key`, signed by `authority`, or else as an authority.
pub fn make_certificate(folder: &Path, name: &str, authority: Option<&str>) {
    let mut arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
         -out {name}.pem"
    );
    if let Some(authority) = authority {
        arguments += &format!(" -CA {authority}.pem -CAkey {authority}.key -addext basicConstraints=CA:FALSE");
        arguments += " -addext subjectAltName=IP:127.0.0.1";
    }
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn tls_with_certificates_on_both_sides() {
    let folder = TempDir::new().unwrap();
    for (name, authority) in [("ca", None), ("stranger", None), ("server", Some("ca")), ("node", Some("ca"))] {
        make_certificate(folder.path(), name, authority);
    }
    let file = |name: &str| folder.path().join(name);
    let server = NatsServer::start(&format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true }}",
        file("server.pem"),
        file("server.key"),
        file("ca.pem")
    ));
    let certified = |url| NatsOptions::new(url).tls_client_certificate(file("node.pem"), file("node.key"));
    assert_works(certified(server.url()).tls_ca_file(file("ca.pem"))).await;

    let plain = NatsServer::start("");
    for options in [
        certified(server.url()).tls_ca_file(file("stranger.pem")),
        NatsOptions::new(server.url()).tls_ca_file(file("ca.pem")),
        NatsOptions::new(plain.url()).tls_ca_file(file("ca.pem")),
    ] {
        let error = refusal(&options).await;
        assert!(matches!(error, NatsError::Tls { .. }), "{options:?}: {error}");
    }
    let missing = refusal(&NatsOptions::new(server.url()).tls_ca_file(file("missing.pem"))).await;
    assert!(missing.to_string().contains("missing.pem"), "{missing}");
}
