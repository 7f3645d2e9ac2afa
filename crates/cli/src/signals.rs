//! Several signals as one stream.

use futures_util::{Stream, stream};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

pub fn of(
    signals: impl IntoIterator<Item = Signal>,
) -> std::io::Result<impl Stream<Item = Signal> + Unpin> {
    let listen = |wanted: Signal| {
        let mut arrivals = signal(SignalKind::from_raw(wanted.as_raw()))?;
        Ok(stream::poll_fn(move |context| {
            arrivals
                .poll_recv(context)
                .map(|arrived| arrived.map(|()| wanted))
        }))
    };
    signals
        .into_iter()
        .map(listen)
        .collect::<std::io::Result<Vec<_>>>()
        .map(stream::select_all)
}
