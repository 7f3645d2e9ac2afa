//! A node has one thread for its tasks, which long work must not hold up.

/// Does work that is proportional to `bytes`. If it may take long, the thread's other tasks move
/// elsewhere first: a heartbeat that waited behind a large job set would cause an election.
pub fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 256 << 10 {
        blocking(work)
    } else {
        work()
    }
}

/// The same, for work that may always take long. Outside a node it is simply done.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match tokio::runtime::Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(tokio::runtime::RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// The runtime for [`serve`](crate::serve).
///
/// A commit passes through a dozen tasks. On one thread they need not wake each other, which costs
/// more than all their work.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
}
