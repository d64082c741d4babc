use keyweir_tests::free_port;

use super::broker::{Broker, USER};
use crate::connectors::program::{FILE_SINK, PASSWORD, Program};
use crate::connectors::suite::{refuses_sink, refuses_source};

pub fn tls_and_sasl_work_and_wrong_credentials_are_named(broker: &Broker) {
    broker.client.create_topic("guarded", 1);
    let keys = |role: &str, mechanism: &str, password: &str, authority: &str| {
        format!(
            "[[{role}]]\ntype = 'kafka'\nbrokers = '{}'\ntopic = 'guarded'\n{}\n[{role}.properties]\n\
             security.protocol = 'sasl_ssl'\n'sasl.mechanism' = '{mechanism}'\n'sasl.username' = '{USER}'\n\
             'sasl.password' = '${{KEYWEIR_SECRET_{password}}}'\n'ssl.ca.location' = {:?}\n",
            broker.secure_address(),
            if role == "source" { "stop = 'end'" } else { "" },
            broker.file(authority),
        )
    };
    let reading = |mechanism, password, authority| keys("source", mechanism, password, authority) + FILE_SINK;
    let writing = |mechanism, password, authority| {
        "[[source]]\ntype = 'file'\npath = 'in.jsonl'\n".to_owned() + &keys("sink", mechanism, password, authority)
    };
    let run = |job: String, status| {
        let program = Program::new();
        std::fs::write(program.path("in.jsonl"), r#"{"n":1}"#).unwrap();
        let said = program.run(&job, status);
        assert!(!said.contains(PASSWORD) && !said.contains("a-wrong-password"), "{said}");
        (said, program.numbers())
    };

    run(writing("SCRAM-SHA-512", "RIGHT", "ca.pem"), 0);
    let refusals = [
        (reading("PLAIN", "WRONG", "ca.pem"), "Authentication failed"),
        (writing("SCRAM-SHA-512", "WRONG", "ca.pem"), "Authentication failed"),
        (reading("PLAIN", "RIGHT", "stranger.pem"), "certificate"),
    ];
    for (job, words) in refusals {
        let (said, _) = run(job, 2);
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(run(reading("PLAIN", "RIGHT", "ca.pem"), 0).1, [1]);
}

pub fn a_wrong_address_or_topic_is_named(broker: &Broker) {
    let nowhere = broker.keys("trades").replace(&broker.address(), &format!("127.0.0.1:{}", free_port()));
    for refuses in [refuses_source, refuses_sink] {
        refuses(&nowhere, "Connection refused");
        refuses(&broker.keys("misspelt"), "has no topic `misspelt`");
    }
}

pub fn a_token_from_oauth_logs_in_and_a_wrong_secret_is_named(broker: &Broker) {
    broker.client.create_topic("oauth", 1);
    let tokens = Program::new();
    let (_server, port) = super::schemas::start_registry(&tokens);
    let keys = |role: &str, secret: &str| {
        format!(
            "[[{role}]]\ntype = 'kafka'\nbrokers = '{}'\ntopic = 'oauth'\n{}\n[{role}.properties]\n\
             security.protocol = 'sasl_ssl'\nssl.ca.location = {:?}\nsasl.mechanism = 'OAUTHBEARER'\n\
             sasl.oauthbearer.token.endpoint.url = 'http://127.0.0.1:{port}/token'\nsasl.oauthbearer.client.id = '{USER}'\n\
             sasl.oauthbearer.client.secret = '${{KEYWEIR_SECRET_{secret}}}'\n",
            broker.secure_address(),
            if role == "source" { "stop = 'end'" } else { "" },
            broker.file("ca.pem"),
        )
    };
    let [writer, reader] = [(); 2].map(|()| Program::new());
    std::fs::write(writer.path("in.jsonl"), r#"{"n":1}"#).unwrap();
    writer.run(&format!("[[source]]\ntype = 'file'\npath = 'in.jsonl'\n{}", keys("sink", "RIGHT")), 0);
    let said = reader.run(&(keys("source", "WRONG") + FILE_SINK), 2);
    assert!(said.contains("401") && !said.contains("a-wrong-password"), "{said}");
    reader.run(&(keys("source", "RIGHT") + FILE_SINK), 0);
    assert_eq!(reader.numbers(), [1]);
}
