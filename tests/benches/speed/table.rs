//! The results, as a Markdown table and as a plot.

use std::{fmt::Write, sync::Mutex};

static RATIOS: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());

pub fn heading() {
    println!("| Work | onecron | Compared with | Times as good | Target |\n|---|---|---|---|---|");
}

pub fn figure(value: f64, unit: &str) -> String {
    format!(
        "{value:.*}{unit}",
        usize::from(value < 100.0 && value.fract() != 0.0)
    )
}

fn verdict(target: &str, met: bool) -> String {
    format!("{target}: {}", if met { "met" } else { "**missed**" })
}

/// More is better for a unit that ends in `/s`, and less for any other.
pub fn compare(work: &str, unit: &str, own: f64, (peer, theirs): (&str, f64), target: Option<f64>) {
    let ratio = if unit.ends_with("/s") {
        own / theirs
    } else {
        theirs / own
    };

    let target = target.map(|target| {
        verdict(
            &((target * 100.0).round() / 100.0).to_string(),
            ratio >= target,
        )
    });

    println!(
        "| {work} | {} | {peer}: {} | {ratio:.2} | {} |",
        figure(own, unit),
        figure(theirs, unit),
        target.unwrap_or_default()
    );
    if ["etcd", "Nomad", "PostgreSQL"]
        .iter()
        .any(|name| peer.starts_with(name))
    {
        let name = work.split(" (").next().unwrap_or(work).replace('`', "");
        RATIOS
            .lock()
            .unwrap()
            .push((format!("{name} ({peer})"), ratio));
    }
}

/// For rates. The others' figures follow the work's name.
pub fn compare_with_best(work: &str, own: f64, peers: &[(&str, f64)], target: Option<f64>) {
    let mut peers = peers.to_vec();
    peers.sort_by(|one, other| other.1.total_cmp(&one.1));
    let others = peers[1..]
        .iter()
        .map(|(peer, rate)| format!(" ({peer}: {})", figure(*rate, "/s")));
    let work = format!("{work}{}", String::from_iter(others));
    compare(&work, "/s", own, peers[0], target);
}

pub fn bound(work: &str, unit: &str, own: f64, most: f64) {
    println!(
        "| {work} | {} | | | {} |",
        figure(own, unit),
        verdict(&figure(most, unit), own <= most)
    );
}

/// Bars on a logarithmic scale.
pub fn plot() -> String {
    let ratios = RATIOS.lock().unwrap();
    let (x, bottom) = (
        |ratio: f64| 520.0 + 55.0 * ratio.log2(),
        30 + ratios.len() * 22,
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 940 {}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        bottom + 10
    );
    for mark in [1.0, 2.0, 5.0, 10.0, 25.0, 100.0] {
        let at = x(mark);
        writeln!(svg, "<path d='M{at:.0} 24V{bottom}' stroke='#ccc'/><text x='{at:.0}' y='17' text-anchor='middle'>{mark}×</text>").unwrap();
    }

    for ((work, ratio), y) in ratios.iter().zip((30..).step_by(22)) {
        let (from, to) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
        writeln!(
            svg,
            "<text x='8' y='{0}'>{work}</text><rect x='{from:.0}' y='{y}' width='{1:.0}' height='16' fill='#2a7ab0'/>\
             <text x='{2:.0}' y='{0}'>{ratio:.1}</text>",
            y + 13,
            to - from,
            to + 5.0
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
