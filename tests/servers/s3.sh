# shellcheck shell=bash disable=SC2154
# SeaweedFS, from conda-forge. Each test starts an S3 server from KEYWEIR_TEST_WEED.

readonly seaweedfs_version=4.18
export KEYWEIR_TEST_WEED=$cache/seaweedfs-$seaweedfs_version/bin/weed
if [[ ! -x $KEYWEIR_TEST_WEED ]]; then
    command -v micromamba >/dev/null || fail "SeaweedFS is fetched by micromamba; install it"
    echo "Fetching SeaweedFS $seaweedfs_version into $cache" >&2
    micromamba create -y -q -p "${KEYWEIR_TEST_WEED%/bin/weed}" -c conda-forge "seaweedfs=$seaweedfs_version" >&2
fi
