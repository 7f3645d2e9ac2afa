//! Each folder of the node uses only the folders before it.

use std::{fs, path::Path};

const LAYERS: [&str; 4] = ["base", "cluster", "exec", "api"];

/// The first name of each path that starts with `crate::`, as in `crate::{a::b, c}`.
fn roots(code: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };

    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        found.push(word(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(character, '{' | ',') {
                found.push(word(&rest[at + 1..]));
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

fn assert_uses_only(path: &Path, allowed: &[&str]) {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|entry| assert_uses_only(&entry.unwrap().path(), allowed));
    }

    let text = fs::read_to_string(path).unwrap();
    let code: String = text
        .lines()
        .filter(|line| !line.trim().starts_with("//"))
        .collect();
    for root in roots(&code) {
        assert!(
            allowed.contains(&root.as_str()),
            "{} uses crate::{root}",
            path.display()
        );
    }
}

#[test]
fn no_layer_uses_a_later_one() {
    assert_eq!(
        roots("use crate::{a::{b, c}, d,}; crate::e::f()"),
        ["a", "d", "e"]
    );
    for (index, layer) in LAYERS.iter().enumerate() {
        assert_uses_only(&Path::new("src").join(layer), &LAYERS[..=index]);
    }
}
