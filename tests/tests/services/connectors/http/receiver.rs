//! An HTTP server that gives the answers it was told to, and keeps the requests.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub const OK: &str = "200 OK";
/// No answer at all.
pub const SILENCE: &str = "";

pub struct Request {
    pub at: Instant,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

struct Script {
    answers: VecDeque<&'static str>,
    requests: Vec<Request>,
}

pub struct Receiver {
    url: String,
    script: Arc<Mutex<Script>>,
}

impl Receiver {
    /// Each answer is a status and any headers. After the last come [`OK`]s. `tls` is a certificate and its key.
    pub fn start(answers: &[&'static str], tls: Option<[&Path; 2]>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{}://{}/in", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let script = Arc::new(Mutex::new(Script { answers: answers.iter().copied().collect(), requests: Vec::new() }));
        let (shared, tls) = (script.clone(), tls.map(tls_config));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (script, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &script),
                    None => serve(socket, &script),
                });
            }
        });
        Self { url, script }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.script.lock().unwrap().requests)
    }
}

fn tls_config([certificate, key]: [&Path; 2]) -> Arc<ServerConfig> {
    let (chain, key) =
        (CertificateDer::from_pem_file(certificate).unwrap(), PrivateKeyDer::from_pem_file(key).unwrap());
    #[allow(deprecated, reason = "the product uses ring too")]
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![chain], key).unwrap())
}

fn serve(stream: impl Read + Write, script: &Mutex<Script>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(first) = stream.by_ref().lines().next() {
        assert_eq!(first?, "POST /in HTTP/1.1");
        let header = |line: io::Result<String>| line.ok()?.split_once(": ").map(|(a, b)| (a.to_owned(), b.to_owned()));
        let headers: BTreeMap<_, _> = stream.by_ref().lines().map_while(header).collect();
        let body = io::read_to_string(stream.by_ref().take(headers["content-length"].parse().unwrap()))?;
        // Many servers quote what they didn't like.
        let reason =
            format!("the reason{}", headers.get("authorization").map_or(String::new(), |it| format!(": {it}")));
        let mut script = script.lock().unwrap();
        script.requests.push(Request { at: Instant::now(), headers, body });
        let answer = script.answers.pop_front().unwrap_or(OK);
        if answer != SILENCE {
            let reply = format!("HTTP/1.1 {answer}\r\nContent-Length: {}\r\n\r\n{reason}", reason.len());
            stream.get_mut().write_all(reply.as_bytes())?;
            stream.get_mut().flush()?;
        }
    }
    Ok(())
}
