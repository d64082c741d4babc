# shellcheck shell=bash disable=SC2154
# NATS, built from its makers' Go module: Debian's is too old to sync what it acknowledges.

readonly nats_version=v2.15.3

# Tests that break or reconfigure a server start their own from KEYWEIR_TEST_NATS_SERVER.
fetch_nats() {
    export KEYWEIR_TEST_NATS_SERVER=$cache/nats-$nats_version/nats-server
    [[ -x $KEYWEIR_TEST_NATS_SERVER ]] && return
    command -v go >/dev/null || fail "NATS is built from source, which needs Go; install it"
    echo "Building NATS $nats_version in $cache" >&2
    GOBIN=$cache/nats-$nats_version nice go install "github.com/nats-io/nats-server/v2@$nats_version"
}

# The other tests share the one at KEYWEIR_TEST_NATS_URL.
start_nats() {
    cat >"$scratch/nats.conf" <<END
listen: "127.0.0.1:-1"
jetstream { store_dir: "$scratch/nats", sync_interval: always }
END
    "$KEYWEIR_TEST_NATS_SERVER" --config "$scratch/nats.conf" >"$scratch/nats.log" 2>&1 &
    servers+=($!)
    for _ in {1..300}; do
        if grep -qs 'Server is ready' "$scratch/nats.log"; then
            KEYWEIR_TEST_NATS_URL=nats://$(sed -n 's/.*Listening for client connections on //p' "$scratch/nats.log")
            export KEYWEIR_TEST_NATS_URL
            return
        fi
        sleep 0.1
    done
    fail "NATS didn't start: $(cat "$scratch/nats.log")"
}

fetch_nats
start_nats
