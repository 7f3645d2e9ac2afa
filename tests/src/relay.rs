//! A TCP relay that can be cut, to partition nodes without root.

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
        let own = Self { address: listener.local_addr().unwrap().to_string(), closed: Arc::default() };
        let (closed, serve) = (own.closed.clone(), Arc::new(serve));
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !closed.load(SeqCst)) {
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
pub(crate) struct Relay {
    pub(crate) listener: Listener,
    pub(crate) cut: Arc<AtomicBool>,
}

impl Relay {
    pub(crate) fn to(target: String) -> Self {
        let cut = Arc::<AtomicBool>::default();
        let is_cut = cut.clone();
        let listener = Listener::start(move |near| {
            let Ok(far) = TcpStream::connect(&target) else { return };
            thread::scope(|scope| {
                scope.spawn(|| pump(&near, &far, &is_cut));
                pump(&far, &near, &is_cut);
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

fn pump(mut from: &TcpStream, mut to: &TcpStream, cut: &AtomicBool) {
    drop(to.set_nodelay(true));
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).unwrap_or(0);
        while cut.load(SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
        if read == 0 || to.write_all(&buffer[..read]).is_err() {
            return drop(to.shutdown(Shutdown::Both));
        }
    }
}
