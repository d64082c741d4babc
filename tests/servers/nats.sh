# shellcheck shell=bash disable=SC2154
# NATS, built from its makers' Go module: Debian's is too old to sync what it acknowledges.

readonly nats_version=v2.15.3 oldest_nats_version=v2.10.29

# fetch_nats VARIABLE VERSION   Tests that break or reconfigure a server start their own from the program in VARIABLE.
fetch_nats() {
    export "$1=$cache/nats-$2/nats-server"
    [[ -x ${!1} ]] && return
    command -v go >/dev/null || fail "NATS is built from source, which needs Go; install it"
    echo "Building NATS $2 in $cache" >&2
    GOBIN=$cache/nats-$2 nice go install "github.com/nats-io/nats-server/v2@$2"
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

fetch_nats KEYWEIR_TEST_NATS_SERVER "$nats_version"
fetch_nats KEYWEIR_TEST_OLDEST_NATS_SERVER "$oldest_nats_version"
start_nats
