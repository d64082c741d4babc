# shellcheck shell=bash disable=SC2154
# Apache Kafka's own jars, fetched by Maven. Each test starts a broker from KEYWEIR_TEST_KAFKA_JARS.

readonly kafka_version=4.4.0

export KEYWEIR_TEST_KAFKA_JARS=$cache/kafka-$kafka_version
fetch_jars "$KEYWEIR_TEST_KAFKA_JARS" org.apache.kafka:kafka_2.13:$kafka_version org.slf4j:slf4j-simple:1.7.36
