//! A node's log: one event a line, with named fields, on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Lines that wait for a slow reader. Past this they are dropped: a full pipe must not stop the node.
const WAITING: usize = 16_384;

/// The guard writes out what is waiting when it is dropped.
pub fn start(format: Format, level: LevelFilter) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(WAITING)
        .finish(std::io::stderr());
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer);
    let layer = match format {
        Format::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };

    // Raft reports each failed heartbeat as an error. What matters of that is logged in onecron's words.
    let libraries = if level >= LevelFilter::DEBUG {
        LevelFilter::INFO
    } else {
        LevelFilter::OFF
    };

    let filter = Targets::new()
        .with_target("onecron", level)
        .with_default(libraries);
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
    guard
}
