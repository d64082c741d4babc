use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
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
    fuse: Mutex<Option<Fuse>>,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
}

/// What may still pass before a cut.
struct Fuse {
    bytes: usize,
    packets: u32,
}

impl Shared {
    /// Whether a packet of a connection from `era` gets through.
    fn lets_pass(&self, era: u64, length: usize) -> bool {
        let mut fuse = self.fuse.lock().expect("a lock");
        if era % 2 == 1 || self.era.load(SeqCst) != era {
            return false;
        }
        if let Some(left) = fuse.as_mut().filter(|_| length > 0) {
            match left.bytes {
                0 => left.packets = left.packets.saturating_sub(1),
                _ => left.bytes = left.bytes.saturating_sub(length),
            }
            if left.bytes == 0 && left.packets == 0 {
                *fuse = None;
                self.era.fetch_or(1, SeqCst);
            }
        }
        true
    }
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
                shared.sockets.lock().expect("a lock").extend([&client, &server].map(Arc::downgrade));
                for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                    let shared = shared.clone();
                    thread::spawn(move || pass_on(&from, &to, |length| shared.lets_pass(era, length)));
                }
            }
        });
        proxy
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL at which a NATS client reaches the target.
    pub fn nats_url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Cuts the link.
    pub fn cut(&self) {
        self.shared.era.fetch_or(1, SeqCst);
    }

    /// Cuts the link once `bytes` have passed, and then `packets` more, in either direction. A packet is what one read
    /// gives, so this can stop a conversation between any request and its answer.
    pub fn cut_after(&self, bytes: usize, packets: u32) {
        *self.shared.fuse.lock().expect("a lock") = Some(Fuse { bytes, packets });
    }

    /// Whether the link is cut.
    pub fn is_cut(&self) -> bool {
        self.shared.era.load(SeqCst) % 2 == 1
    }

    /// Closes every connection, so that both ends know, calls off a cut that is to come, and lets new ones through.
    pub fn reset(&self) {
        *self.shared.fuse.lock().expect("a lock") = None;
        let mut sockets = self.shared.sockets.lock().expect("a lock");
        self.restore();
        for socket in sockets.drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Lets new connections through again.
    pub fn restore(&self) {
        self.shared.era.fetch_add(self.shared.era.load(SeqCst) % 2, SeqCst);
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, lets_pass: impl Fn(usize) -> bool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if lets_pass(length) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if lets_pass(0) {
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
