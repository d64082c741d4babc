# shellcheck shell=bash disable=SC2154
# kinesalite, from npm. Each test starts one from KEYWEIR_TEST_KINESALITE, behind the proxy in tests/src/kinesis.

readonly kinesalite_version=3.3.3
readonly kinesalite_folder=$cache/kinesalite-$kinesalite_version

export KEYWEIR_TEST_KINESALITE=$kinesalite_folder/node_modules/kinesalite
command -v npm >/dev/null || fail "kinesalite needs Node.js and npm; install them"
if [[ ! -d $KEYWEIR_TEST_KINESALITE ]]; then
    echo "Fetching kinesalite $kinesalite_version into $cache" >&2
    npm install --prefix "$kinesalite_folder" --no-audit --no-fund --ignore-scripts "kinesalite@$kinesalite_version" >&2
fi
