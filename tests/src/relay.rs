//! A TCP relay that can be cut or slow, to partition nodes without root.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

/// Hands each connection to a thread until it is dropped.
pub(crate) struct Listener {
    pub(crate) address: String,
    closed: Arc<AtomicBool>,
}

impl Listener {
    pub(crate) fn start(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = Self {
            address: listener.local_addr().unwrap().to_string(),
            closed: Arc::default(),
        };

        let (closed, serve) = (own.closed.clone(), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !closed.load(SeqCst))
            {
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        });
        own
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.closed.store(true, SeqCst);
        drop(TcpStream::connect(&self.address));
    }
}

/// While it is cut, bytes wait and no connection is closed, as in a real partition.
pub struct Relay {
    listener: Listener,
    pub(crate) cut: Arc<AtomicBool>,
}

impl Relay {
    pub fn address(&self) -> &str {
        &self.listener.address
    }

    /// Every byte takes `delay` longer, in both directions.
    pub fn to(target: String, delay: Duration) -> Self {
        let cut = Arc::<AtomicBool>::default();
        let is_cut = cut.clone();
        let listener = Listener::start(move |near| {
            let Ok(far) = TcpStream::connect(&target) else {
                return;
            };
            thread::scope(|scope| {
                scope.spawn(|| pump(&near, &far, &is_cut, delay));
                pump(&far, &near, &is_cut, delay);
            });
        });
        Self { listener, cut }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut.store(false, SeqCst);
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, cut: &AtomicBool, delay: Duration) {
    drop(to.set_nodelay(true));
    let (under_way, arriving) = std::sync::mpsc::sync_channel::<(std::time::Instant, Vec<u8>)>(64);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (sent, bytes) in arriving {
                thread::sleep(delay.saturating_sub(sent.elapsed()));
                while cut.load(SeqCst) {
                    thread::sleep(Duration::from_millis(10));
                }
                if bytes.is_empty() || to.write_all(&bytes).is_err() {
                    return drop(to.shutdown(Shutdown::Both));
                }
            }
        });

        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut buffer).unwrap_or(0);
            if under_way
                .send((std::time::Instant::now(), buffer[..read].to_vec()))
                .is_err()
                || read == 0
            {
                return;
            }
        }
    });
}
