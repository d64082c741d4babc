use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

/// A link between two loopback ports that can be cut. A cut closes nothing: bytes vanish, as when a cable is pulled,
/// and connections that it touched stay dead, so each end has to notice by itself.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Rises at each cut and each restoring, so it is odd during a cut.
    era: AtomicU64,
    is_dropped: AtomicBool,
}

impl Proxy {
    /// Starts passing connections on to `target_port`.
    pub fn start(target_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let proxy = Self { port: listener.local_addr().expect("an address").port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.is_dropped.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target_port)) else { continue };
                let (client, server, era) = (Arc::new(client), Arc::new(server), shared.era.load(SeqCst));
                for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                    let shared = shared.clone();
                    thread::spawn(move || pass_on(&from, &to, || era % 2 == 0 && shared.era.load(SeqCst) == era));
                }
            }
        });
        proxy
    }

    /// The URL at which a NATS client reaches the target.
    pub fn nats_url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Cuts the link.
    pub fn cut(&self) {
        self.shared.era.fetch_or(1, SeqCst);
    }

    /// Lets new connections through again.
    pub fn restore(&self) {
        self.shared.era.fetch_add(self.shared.era.load(SeqCst) % 2, SeqCst);
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, is_whole: impl Fn() -> bool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_whole() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if is_whole() {
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
