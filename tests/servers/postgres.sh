# shellcheck shell=bash
# PostgreSQL, as the system has it. Each test starts its own from the programs in KEYWEIR_TEST_POSTGRES_BIN.

if [[ -z ${KEYWEIR_TEST_POSTGRES_BIN:-} ]]; then
    # Debian keeps the server's programs off the path.
    initdb=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1) ||
        fail "PostgreSQL isn't installed; on Debian, install the package postgresql"
    KEYWEIR_TEST_POSTGRES_BIN=$(dirname "$(realpath "$initdb")")
    export KEYWEIR_TEST_POSTGRES_BIN
fi
