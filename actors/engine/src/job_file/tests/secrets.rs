//! What a submitted job may do with a node's secrets. The files are only read, so nothing connects.

use std::path::Path;

use crate::job_file::{Access, JobFile, Paths, Permissions, Trust};

const HTTP: &str = "[[sink]]\ntype = 'http'\n";
const POSTGRES: &str = "[[sink]]\ntype = 'postgres'\ntable = 't'\n";
const NATS: &str = "[[sink]]\ntype = 'nats'\nsubject = 's'\n";
const KAFKA: &str = "[[sink]]\ntype = 'kafka'\ntopic = 't'\n";
const KINESIS: &str = "[[sink]]\ntype = 'kinesis'\nstream = 's'\nkey = 'k'\n";
const AMQP: &str = "[[sink]]\ntype = 'stdout'\n[[source]]\ntype = 'amqp'\nqueue = 'q'\n";

/// A login of each kind to `HOST`, over TLS.
const LOGINS: [(&str, &str); 11] = [
    (HTTP, "url = 'https://HOST/in'\nheaders = { Authorization = 'Bearer $PW' }"),
    (POSTGRES, "url = 'postgres://ann@HOST/shop?sslmode=verify-full'\npassword = '$PW'"),
    (POSTGRES, "url = 'postgres://ann:$PW@HOST/shop?sslmode=verify-full'"),
    (NATS, "url = 'tls://HOST'\ntoken = '$PW'"),
    (NATS, "url = ['tls://GOOD:7', 'tls://HOST']\nuser = 'ann'\npassword = '$PW'"),
    (NATS, "url = 'tls://HOST'\ncredentials_file = '$FILE'"),
    (NATS, "url = 'tls://HOST'\ncertificate_file = 'ann.pem'\nkey_file = '$FILE'"),
    (AMQP, "url = ['amqps://GOOD:7', 'amqps://HOST']\nuser = '$PW'\npassword = 'x'"),
    (AMQP, "url = 'amqps://ann:$PW@HOST'"),
    (KAFKA, "brokers = 'good:7 HOST'\nproperties = { security.protocol = 'sasl_ssl', sasl.password = '$PW' }"),
    (KAFKA, "brokers = 'HOST'\nproperties = { security.protocol = 'ssl', ssl.key.location = '$FILE' }"),
];

fn bound() -> Permissions {
    let bind = |permissions: Permissions, name| permissions.bind_secret(name, "good:7".parse().unwrap());
    ["PW", "FILE", "URL", "FAR", "AT"].into_iter().fold(Permissions::default(), bind)
}

/// Gives the error, or nothing. `$NAME` stands for the secret.
fn read(trust: Trust, permissions: &Permissions, table: &str, keys: &str) -> String {
    let environment = |name: &str| {
        let value = match name {
            "KEYWEIR_SECRET_PW" => "hunter2",
            "KEYWEIR_SECRET_AT" => "a@b?hunter2=c",
            "KEYWEIR_SECRET_FILE" => "/outside/hunter2",
            "KEYWEIR_SECRET_URL" => "https://good:7/hunter2",
            "KEYWEIR_SECRET_FAR" => "https://hunter2.example.com",
            "AWS_ENDPOINT_URL" => "https://usual:7",
            _ => return None,
        };
        Some(value.to_owned())
    };
    let source = if table.contains("[[source]]") { "" } else { "[[source]]\ntype = 'http'\n" };
    let spell = |text: String, name| text.replace(&format!("${name}"), &format!("${{KEYWEIR_SECRET_{name}}}"));
    let text = ["PW", "FILE", "URL", "FAR", "AT"].into_iter().fold(format!("name = 'j'\n{source}{table}{keys}"), spell);
    let access = Access::new(trust, permissions);
    let access = if trust == Trust::Detached { access } else { Access { environment, ..access } };
    let job = JobFile::read(&text, "job.toml", Paths::inside(Some(Path::new("."))), access);
    let error = job.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(!error.contains("hunter2"), "{error}");
    error
}

#[track_caller]
fn refused(permissions: &Permissions, table: &str, keys: &str, words: &str) {
    let error = read(Trust::Submitted, permissions, table, keys);
    assert!(error.contains(words), "{keys}: {error}");
}

#[track_caller]
fn taken(trust: Trust, permissions: &Permissions, table: &str, keys: &str) {
    assert_eq!(read(trust, permissions, table, keys), "");
}

#[test]
fn a_secret_goes_only_to_the_servers_that_it_is_bound_to() {
    for (table, keys) in LOGINS {
        taken(Trust::Submitted, &bound(), table, &keys.replace("HOST", "good:7"));
        refused(&Permissions::default(), table, &keys.replace("HOST", "good:7"), "--bind-secrets");
        for other in ["evil:7", "good:8", "good.evil:7", "localhost:7"] {
            refused(&bound(), table, &keys.replace("HOST", other), "to this server");
            taken(Trust::Owner, &Permissions::default(), table, &keys.replace("HOST", other));
        }
    }
    refused(&bound(), HTTP, &LOGINS[0].1.replace("HOST", "evil"), "--bind-secrets PW=evil:443");
    for place in ["good:7,evil:7/shop", "good:7/shop?host=evil", "good:7/shop?hostaddr=192.0.2.1"] {
        refused(&bound(), POSTGRES, &format!("url = 'postgres://ann@{place}'\npassword = '$PW'"), "to this server");
    }
    taken(Trust::Submitted, &bound(), HTTP, "url = '$URL'");
    refused(&bound(), HTTP, "url = '$FAR'", "--bind-secrets FAR=HOST:PORT");
    refused(&bound(), HTTP, "url = '$URL'\nheaders = { HOST = 'evil' }", "`Host`");
    refused(&bound(), POSTGRES, "url = 'postgres://ann:$AT@good:7'", "can't stand in a URL");
}

#[test]
fn a_secret_is_given_only_in_a_login() {
    let query = "[[sink]]\ntype = 'stdout'\n[[source]]\ntype = 'postgres'\nurl = 'postgres://good:7'\nkey = 'a'\n";
    for (table, keys) in [
        (query, "query = \"SELECT '$PW' AS a\""),
        ("[[sink]]\ntype = 'file'\n", "path = '$PW'"),
        (POSTGRES, "url = 'postgres://good:7'\nmarks_table = '$PW'"),
        (POSTGRES, "url = 'postgres://good:7'\nca_file = '$PW'"),
        (POSTGRES, "url = 'postgres://$PW:x@good:7'"),
        (POSTGRES, "url = 'postgres://ann:$PW@good:7?application_name=$PW'"),
        (HTTP, "url = 'https://good:7/$PW@'"),
        (HTTP, "url = 'https://$PW.evil'"),
        (HTTP, "url = 'https://good:7'\nheaders = { Content-Type = '$PW' }"),
        (NATS, "url = 'tls://good:7'\ncredentials_file = 'a/$PW'"),
        (KAFKA, "brokers = '$PW.evil'"),
        (KAFKA, "brokers = 'good:7'\nproperties = { client.id = '$PW' }"),
        (KINESIS, "region = '$PW'"),
    ] {
        refused(&bound(), table, keys, "a submitted job gets a secret only");
        taken(Trust::Owner, &Permissions::default(), table, keys);
    }
    for property in ["sasl.kerberos.keytab", "sasl.oauthbearer.config", "https.ca.pem"] {
        refused(&bound(), KAFKA, &format!("brokers = 'b'\nproperties = {{ {property} = 'x' }}"), "a submitted job");
    }
}

#[test]
fn only_the_operator_lets_a_secret_go_without_verified_tls() {
    let allowed = bound().allow_cleartext("good".parse().unwrap());
    let kafka = |more| format!("brokers = 'good:7'\nproperties = {{ sasl.password = '$PW', {more} }}");
    for (table, keys) in [
        (HTTP, "url = 'http://good:7'\nheaders = { Authorization = '$PW' }\nallow_cleartext = true"),
        (AMQP, "url = 'amqp://ann:$PW@good:7'"),
        (NATS, "url = 'good:7'\ntoken = '$PW'\nallow_cleartext = true"),
        (POSTGRES, "url = 'postgres://ann:$PW@good:7?sslmode=disable'"),
        (POSTGRES, "url = 'postgres://ann:$PW@good:7?sslmode=require'"),
        (KAFKA, &kafka("security.protocol = 'sasl_plaintext'")),
        (KAFKA, &kafka("security.protocol = 'sasl_ssl', enable.ssl.certificate.verification = false")),
        (KAFKA, &kafka("security.protocol = 'sasl_ssl', ssl.endpoint.identification.algorithm = 'none'")),
    ] {
        refused(&bound(), table, keys, "--cleartext-hosts");
        taken(Trust::Submitted, &allowed, table, keys);
    }
}

#[test]
fn any_login_in_the_clear_off_loopback_needs_a_setting() {
    let none = Permissions::default();
    for (table, keys) in [
        (HTTP, "url = 'http://HOST'\nheaders = { X-Api-Key = 'x' }"),
        (HTTP, "url = 'http://HOST'\nheaders = { X-Pass = '$PW' }"),
        (AMQP, "url = 'amqp://HOST'\nuser = 'ann'\npassword = 'x'"),
        (KINESIS, "endpoint = 'http://HOST'"),
    ] {
        let far = keys.replace("HOST", "far");
        assert!(read(Trust::Owner, &none, table, &far).contains("allow_cleartext = true"), "{far}");
        taken(Trust::Owner, &none, table, &format!("{far}\nallow_cleartext = true"));
        taken(Trust::Owner, &none.clone().allow_cleartext("far".parse().unwrap()), table, &far);
        taken(Trust::Owner, &none, table, &keys.replace("HOST", "localhost"));
        taken(Trust::Detached, &none, table, &far);
    }
}

#[test]
fn aws_credentials_go_only_to_aws_or_to_an_endpoint_of_the_operator() {
    let permissions = Permissions::default().allow_aws_endpoint("own:7".parse().unwrap());
    for endpoint in ["https://kinesis.eu-west-1.amazonaws.com", "https://own:7", "https://usual:7/"] {
        taken(Trust::Submitted, &permissions, KINESIS, &format!("endpoint = '{endpoint}'\nregion = 'eu-west-1'"));
    }
    for server in ["evil:7", "own:8", "127.0.0.1:7", "kinesis.s3.amazonaws.com:443"] {
        refused(&permissions, KINESIS, &format!("endpoint = 'https://{server}'"), &format!("--aws-endpoints {server}"));
    }
    refused(&permissions, KINESIS, "endpoint = 'http://own:7'\nallow_cleartext = true", "--cleartext-hosts own:7");
    for region in ["evil.example.com/", "s3"] {
        refused(&permissions, KINESIS, &format!("region = '{region}'"), "region");
        let by_arn = KINESIS.replace("'s'", &format!("'arn:aws:kinesis:{region}:1:stream/s'"));
        refused(&permissions, &by_arn, "", "region");
    }
}

#[test]
fn a_stored_job_whose_url_is_a_secret_can_be_looked_at_without_it() {
    for table in [HTTP, POSTGRES, NATS, AMQP] {
        taken(Trust::Detached, &Permissions::default(), table, "url = '$URL'");
    }
}
