# shellcheck shell=bash disable=SC2154
# Flink and Hazelcast Jet, which the benchmarks race, and their jobs from tests/bench/peers. KEYWEIR_TEST_FLINK and
# KEYWEIR_TEST_JET are their class paths, and KEYWEIR_TEST_CHECKSTYLE is that of the jobs' linter.

readonly flink_version=2.3.0 jet_version=5.7.0 checkstyle_version=12.3.1
readonly jackson=com.fasterxml.jackson.core:jackson-core:2.20.1

# build_peer NAME VERSION JAR...   prints its class path. The jobs are a jar too, which lets Java archive their classes.
build_peer() {
    local jars=$cache/$1-with-sql-$2 sources=$root/tests/bench/peers
    fetch_jars "$jars" "${@:3}" "$jackson"
    command -v javac >/dev/null || fail "the peers' jobs need a JDK; on Debian, install default-jdk-headless"
    javac -proc:none -Xlint:all,-classfile,-path -Werror -cp "$jars/*" -d "$scratch/$1" "$sources"/{shared,"$1"}/*.java >&2 &&
        jar cf "$scratch/$1.jar" -C "$scratch/$1" . &&
        echo "$scratch/$1.jar:$jars/*"
}

KEYWEIR_TEST_FLINK=$(build_peer flink $flink_version \
    org.apache.flink:flink-{streaming-java,clients,connector-files,json}:$flink_version \
    org.apache.flink:flink-table-{api-java,runtime,planner-loader}:$flink_version org.slf4j:slf4j-nop:1.7.36)
KEYWEIR_TEST_JET=$(build_peer jet $jet_version com.hazelcast:hazelcast{,-sql}:$jet_version)
fetch_jars "$cache/checkstyle-$checkstyle_version" com.puppycrawl.tools:checkstyle:$checkstyle_version
export KEYWEIR_TEST_FLINK KEYWEIR_TEST_JET KEYWEIR_TEST_CHECKSTYLE="$cache/checkstyle-$checkstyle_version/*"
