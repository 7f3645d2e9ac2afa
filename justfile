# List the recipes
default:
    @just --list

# Run three nodes on this machine
dev *args:
    cargo run --release -- dev {{args}}

# Check formatting and lints
lint:
    cargo fmt --check
    cargo clippy --all-targets -- -D warnings

# Run the tests that need only Rust
test *args:
    cargo test {{args}}

# Run the tests that need root, loop devices and libfaketime
test-root:
    cargo test --test root -- --ignored

# Check a directory of real crontabs against its index.json
test-real dir="../shared/cron-cases/real":
    REAL_CRONTABS="$(realpath '{{dir}}')" cargo test --test real_crontabs -- --ignored

# Measure speed; a word picks the parts that have it in their names
bench *word:
    cargo build --release
    cargo bench --bench speed -- {{word}}
