//! Accepts connections, within limits on their number and on how long they may stay silent.
//!
//! At the limit, a new connection takes the place of the one that has kept the node waiting longest. So clients that
//! send nothing, or half a request, or never read, can't keep a probe out, or take the descriptors that jobs need.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderValue, Request, header};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

/// How long a connection may take over a request's head, or stay idle between two requests.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// The most that a connection holds of what it has read, and so the largest head.
const BUFFER_BYTES: usize = 64 << 10;
/// With [`BUFFER_BYTES`], this bounds their memory however many descriptors there are.
const MOST_CONNECTIONS: usize = 4096;
/// A connection keeps its place for this long in any case, so that a request on its way is read.
const GRACE: Duration = Duration::from_millis(100);
/// A body that comes at least this fast keeps its connection's place.
const LEAST_BYTES_PER_SECOND: f64 = 65_536.0;
/// How often to look again while no connection can give way.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// What the next connection is shown, if they have TLS.
pub type Identity = watch::Receiver<Arc<rustls::ServerConfig>>;

/// Serves `site` until `closing` ends, and then until the requests under way are answered.
pub async fn serve(listener: TcpListener, identity: Option<Identity>, site: Router, closing: impl Future<Output = ()>) {
    // The rest are for the store, and for jobs' files and servers.
    let share = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |descriptors| descriptors as usize / 4);
    Server { identity, ..Server::new(site, share.clamp(1, MOST_CONNECTIONS), HEAD_TIME) }.run(listener, closing).await;
}

struct Server {
    site: Router,
    identity: Option<Identity>,
    head_time: Duration,
    places: Arc<Semaphore>,
    connections: Vec<Connection>,
    /// Each connection has a receiver.
    close: watch::Sender<()>,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

struct Connection {
    task: AbortHandle,
    wait: Waiting,
}

/// Since when a connection has waited for its client. It is `None` while the client waits for the node.
#[derive(Clone, Default)]
struct Waiting(Arc<Mutex<Option<Instant>>>);

impl Waiting {
    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Server {
    fn new(site: Router, most_connections: usize, head_time: Duration) -> Self {
        let places = Arc::new(Semaphore::new(most_connections));
        Self { site, identity: None, head_time, places, connections: Vec::new(), close: watch::Sender::new(()) }
    }

    async fn run(mut self, listener: TcpListener, closing: impl Future<Output = ()>) {
        tokio::select! {
            () = self.accept_forever(listener) => {}
            () = closing => {}
        }
        self.close.send_replace(());
        self.close.closed().await;
    }

    async fn accept_forever(&mut self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let place = self.find_place().await;
                    self.start(socket, place);
                }
                // Most likely the jobs have taken every descriptor.
                Err(error) => {
                    tracing::debug!("can't accept a connection: {error}");
                    self.drop_longest_waiting();
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    async fn find_place(&mut self) -> OwnedSemaphorePermit {
        loop {
            self.connections.retain(|connection| !connection.task.is_finished());
            if self.places.available_permits() == 0 {
                self.drop_longest_waiting();
            }
            if let Ok(Ok(place)) = timeout(RETRY_INTERVAL, self.places.clone().acquire_owned()).await {
                return place;
            }
        }
    }

    fn drop_longest_waiting(&mut self) {
        let waits = self.connections.iter().enumerate().filter_map(|(index, it)| Some(((*it.wait.since())?, index)));
        if let Some((_, index)) = waits.min().filter(|(since, _)| since.elapsed() >= GRACE) {
            self.connections.swap_remove(index).task.abort();
        }
    }

    fn start(&mut self, socket: TcpStream, place: OwnedSemaphorePermit) {
        let _ = socket.set_nodelay(true);
        let wait = Waiting::default();
        *wait.since() = Some(Instant::now());
        let (site, places, shared) = (self.site.clone(), self.places.clone(), wait.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let (site, places, wait) = (site.clone(), places.clone(), shared.clone());
            *wait.since() = None;
            let request = request.map(|body| WatchedBody { body, due: Instant::now(), wait: wait.clone() });
            async move {
                let Ok(mut response) = site.oneshot(request).await;
                // Otherwise clients that are never idle would keep their places for good.
                if places.available_permits() == 0 {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                *wait.since() = Some(Instant::now());
                Ok::<_, Infallible>(response)
            }
        });
        let tls = self.identity.as_ref().map(|identity| TlsAcceptor::from(identity.borrow().clone()));
        let (mut closing, head_time) = (self.close.subscribe(), self.head_time);
        let task = tokio::spawn(async move {
            let socket: Box<dyn Socket> = match tls {
                None => Box::new(socket),
                Some(tls) => match timeout(head_time, tls.accept(socket)).await {
                    Ok(Ok(socket)) => Box::new(socket),
                    _ => return,
                },
            };
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(head_time)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(socket), service);
            let (_place, mut connection) = (place, pin!(connection));
            tokio::select! {
                _ = connection.as_mut() => return,
                _ = closing.changed() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
        self.connections.push(Connection { task: task.abort_handle(), wait });
    }
}

/// A request's body, which notes when the node is waiting for more of it.
struct WatchedBody {
    body: Incoming,
    /// When the next byte is due, at the least speed. A client that sends one now and then gains nothing by it.
    due: Instant,
    wait: Waiting,
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            let earned =
                Duration::from_secs_f64(frame.data_ref().map_or(0, Bytes::len) as f64 / LEAST_BYTES_PER_SECOND);
            // A quick start doesn't pay for a long silence.
            self.due = (self.due + earned).min(Instant::now() + GRACE);
        }
        *self.wait.since() = polled.is_pending().then_some(self.due);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use axum::routing::{get, post};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);
    const WHOLE: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    const HALF_A_BODY: &str = "POST /body HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1234";

    /// `/held` takes a permit of the semaphore before it answers.
    async fn start(most_connections: usize, head_time: Duration) -> (SocketAddr, Arc<Semaphore>) {
        let (listener, gate) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Semaphore::new(0)));
        let (address, shared) = (listener.local_addr().unwrap(), gate.clone());
        let site = Router::new()
            .route("/", get("here"))
            .route("/body", post(async |body: Bytes| body))
            .route("/held", get(async move || drop(shared.acquire().await)));
        tokio::spawn(Server::new(site, most_connections, head_time).run(listener, std::future::pending()));
        (address, gate)
    }

    async fn send(address: SocketAddr, text: &str) -> TcpStream {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(text.as_bytes()).await.unwrap();
        socket
    }

    /// All that comes before the server closes the connection.
    async fn rest(mut socket: TcpStream) -> String {
        let mut text = String::new();
        let _ = timeout(PATIENCE, socket.read_to_string(&mut text)).await.expect("the server closes it");
        text
    }

    #[tokio::test]
    async fn a_connection_that_is_silent_half_sent_or_idle_is_closed() {
        let (address, _) = start(8, Duration::from_millis(200)).await;
        let (silent, half) = (send(address, "").await, send(address, "GET / HTTP/1.1\r\nHo").await);
        assert!(rest(send(address, "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await).await.ends_with("here"));
        assert_eq!([rest(silent).await, rest(half).await], ["", ""]);
    }

    #[tokio::test]
    async fn at_the_limit_a_stalled_client_gives_way_and_one_that_is_being_served_does_not() {
        let (address, gate) = start(2, 10 * PATIENCE).await;
        let held = send(address, &WHOLE.replace("GET /", "GET /held")).await;
        for stalled in ["", "GET / HT", HALF_A_BODY] {
            let stalled = send(address, stalled).await;
            assert!(rest(send(address, WHOLE).await).await.ends_with("here"));
            assert_eq!(rest(stalled).await, "");
        }
        gate.add_permits(1);
        assert!(rest(held).await.starts_with("HTTP/1.1 200"));
    }
}
