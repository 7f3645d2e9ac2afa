# shellcheck shell=bash
# What the test scripts in this directory share.

step() {
    echo "[$SECONDS s] $1"
}

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

# says WORDS COMMAND... succeeds if the command succeeds and prints those words.
says() {
    local words=$1 output
    shift
    if output=$("$@" 2>&1) && [[ $output == *"$words"* ]]; then
        return 0
    fi
    printf 'Expected "%s" and success from: %s\n%s\n' "$words" "$*" "$output" >&2
    return 1
}

# within SECONDS COMMAND... repeats the command until it succeeds.
within() {
    local deadline=$((SECONDS + $1)) output
    shift
    until output=$("$@" 2>&1); do
        if [ $SECONDS -ge $deadline ]; then
            fail "gave up waiting for: $*"$'\n'"$output"
        fi
        sleep 0.5
    done
}
