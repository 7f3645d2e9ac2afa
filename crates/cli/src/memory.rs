//! The allocator. glibc's keeps the hundred megabytes that a large `apply` needs for a moment.
//!
//! jemalloc is built for the page size of the build machine, and aborts on larger pages. Only on x86-64 is that
//! size the same everywhere, so other machines use the system's allocator.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

// SAFETY: jemalloc declares this symbol, weakly, as a pointer to a C string.
#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS: &[u8; 30] = b"narenas:2,dirty_decay_ms:2000\0";

/// Starts the thread that hands freed memory back, even while the process is idle.
pub fn return_when_idle() {
    let _ = tikv_jemalloc_ctl::background_thread::write(true);
}
