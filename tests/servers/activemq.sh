# shellcheck shell=bash disable=SC2154
# Apache ActiveMQ's own jars, fetched by Maven: Debian's build has no AMQP. Each test starts a broker from
# KEYWEIR_TEST_ACTIVEMQ_JARS.

readonly activemq_version=6.3.1

export KEYWEIR_TEST_ACTIVEMQ_JARS=$cache/activemq-$activemq_version
fetch_jars "$KEYWEIR_TEST_ACTIVEMQ_JARS" org.slf4j:slf4j-simple:2.0.17 org.springframework:spring-context:7.0.8 \
    org.apache.activemq:activemq-{console,spring,kahadb-store,jaas,amqp,stomp}:$activemq_version
