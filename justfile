# Outside the checkout, so that a service can use only what was installed.
built := env("TMPDIR", "/tmp") / "onecron-languages"

# List the recipes
default:
    @just --list

# Run three nodes on this machine
dev *args:
    cargo run --release -- dev {{args}}

# Build the release program, and pack it as a tarball and a .deb in target/dist (needs dpkg-dev)
dist:
    cargo build --release --locked --bin onecron
    deploy/package/pack.sh target/release/onecron target/dist

# Check formatting and lints
lint:
    cargo fmt --check
    cargo clippy --all-targets -- -D warnings
    cargo clippy -p onecron-python -- -D warnings

# Lint and type-check the shell, Python and JavaScript
lint-scripts:
    shellcheck .ci/run $(git ls-files '*.sh')
    ruff check --no-cache --line-length 120 --extend-select ANN,B,E,I crates docs tests
    ruff format --no-cache --line-length 120 --check $(git ls-files '*.py' '*.pyi')
    mypy --strict --cache-dir target/mypy $(git ls-files '*.py')
    NODE_PATH=/usr/share/nodejs eslint --format unix crates/node/dashboard
    tsc -p crates/node/dashboard/jsconfig.json

# Run the tests that need only Rust
test *args:
    cargo test {{args}}

# Run the tests that need root, loop devices, libfaketime, Debian's cron and Exim
test-root:
    cargo test --test root -- --ignored

# Check a directory of real crontabs against its index.json
test-real dir="../shared/cron-cases/real":
    REAL_CRONTABS="$(realpath '{{dir}}')" cargo test --test real_crontabs -- --ignored

# Run the examples that need curl, Python or fixed ports
test-examples:
    cargo test --no-run
    cargo test --test cluster -- --ignored --skip languages::

# Build the Python package, and the services in Python, Java and Rust (needs maturin and a JDK)
build-languages:
    tests/languages/build.sh '{{built}}'

# Try those on real clusters, and the API with others' tools (needs nginx and tests/requirements.txt)
test-languages: build-languages test-built-languages

[private]
test-built-languages:
    cargo test --no-run
    BUILT='{{built}}' RUST_TEST_THREADS=8 cargo test --test cluster -- --ignored languages::

# Drive the dashboard in Chromium; screenshots go to target/screenshots
test-dashboard:
    cargo test --no-run
    python3 tests/dashboard/dashboard.py target/debug/onecron target/screenshots

# Try what is in deploy/ (needs root, Docker, debootstrap, dpkg-dev and Prometheus)
test-deploy: && test-deploy-parts
    cargo test --no-run
    kubernetes-validate --strict deploy/kubernetes/onecron.yaml
    tests/deploy/base.sh

[private, parallel]
test-deploy-parts: test-package test-image test-grafana

[private]
test-package:
    tests/deploy/package/run.sh target/debug/onecron

[private]
test-image:
    tests/deploy/image.sh target/debug/onecron
    cargo test --test deploy -- --ignored

[private]
test-grafana:
    python3 tests/deploy/grafana.py target/debug/onecron

# Run the Kubernetes manifest on a real cluster of four containers (needs root, Docker, debootstrap and micromamba)
test-kubernetes:
    cargo test --no-run
    [ -d target/tools/kubernetes ] || micromamba create -y -q -p "$PWD/target/tools/kubernetes" -c conda-forge \
        kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns
    tests/deploy/kubernetes/run.sh target/debug/onecron target/tools/kubernetes

# Upgrade a busy cluster, one node at a time, to a build with a new field, option and operation
test-upgrade:
    cargo test --no-run
    tests/upgrade/build-next.sh
    cargo test --test upgrade -- --ignored

# Package the crates, and install from the checkout and from git
test-install:
    tests/deploy/install.sh

# Simulate a range of seeds, or replay one
sim seeds="0..100000":
    SEEDS={{seeds}} cargo test --release --test sim -- --nocapture

# Check that the simulation catches bugs that are put in on purpose
sim-mutants:
    crates/core/tests/sim/mutants.sh

# Fuzz the parsers and the state machine, each for some seconds (needs cargo-fuzz)
fuzz seconds="60" targets="expressions cron-files frames journal backups requests":
    cargo test --test fuzz
    cp Cargo.lock tests/fuzz
    for target in {{targets}}; do \
        FUZZ_TARGET=$target cargo fuzz run --sanitizer none --fuzz-dir tests/fuzz --target-dir target/fuzz fuzz \
            target/tmp/corpus/$target -- -max_total_time={{seconds}} -timeout=10 -verbosity=0 -print_funcs=0 -print_final_stats=1 || exit; \
    done

# Put real nodes through random faults (needs root)
chaos faults="24" jobs="20":
    cargo test --no-run
    CHAOS_FAULTS={{faults}} CHAOS_JOBS={{jobs}} unshare --net --mount cargo test --offline --test chaos -- --ignored --nocapture

# Run a million firings, and check that the nodes stop growing
soak:
    cargo build --release --bin onecron --test soak
    cargo test --release --test soak -- --ignored --nocapture

# Time the dashboard's pages in Chromium, with 500 and with 100,000 jobs
bench-dashboard:
    cargo build --release --bin onecron --example month
    python3 tests/dashboard/paint.py target/release/onecron target/release/examples/month

# Measure speed beside PostgreSQL, etcd and Nomad (needs root); words with commas between them pick parts
bench words="":
    cargo build --release --features peers --bin onecron --bench speed
    python3 -m venv target/bench-python
    target/bench-python/bin/pip install --quiet -r tests/requirements.txt
    target/bench-python/bin/maturin build --quiet --release --manifest-path crates/python/Cargo.toml --out target/bench-wheel
    target/bench-python/bin/pip install --quiet --force-reinstall --no-index target/bench-wheel/*.whl
    BENCH_PYTHON=$PWD/target/bench-python/bin/python \
        unshare --net sh -c 'ip link set lo up && cargo bench --offline --features peers --bench speed -- {{words}}'
