//! What the connectors that reach a server by a URL share.

pub(crate) mod tls;
#[cfg(feature = "http-client")]
pub(crate) mod web;

use std::error::Error;

/// `url` without its user, password and query, any of which may be a credential.
pub(crate) fn without_credentials(url: &str) -> String {
    let (scheme, rest) = url.find("://").map_or(("", url), |at| url.split_at(at + 3));
    let (before, after) = rest.rsplit_once('@').unwrap_or(("", rest));
    // Either the password has a `?` in it, or the query an `@`. There is no telling which.
    let place = if before.contains('?') { "..." } else { after.split(['?', '#']).next().unwrap_or_default() };
    format!("{scheme}{place}")
}

/// Whether a header or a query's parameter of this name holds a login, as `Authorization` and `X-Api-Key` do.
pub fn is_login(name: &str) -> bool {
    const ENDINGS: [&str; 12] = [
        "auth",
        "authorization",
        "authentication",
        "cookie",
        "credential",
        "credentials",
        "key",
        "password",
        "secret",
        "sig",
        "signature",
        "token",
    ];
    name.to_ascii_lowercase().split(['-', '_']).any(|word| ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// An error and its causes, in a line.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[test]
fn no_credential_is_shown() {
    for (url, shown) in [
        ("postgres://ann:s3/c@ret@db:5432/shop?password=x", "postgres://db:5432/shop"),
        ("postgres://db/shop?password=a@b", "postgres://..."),
        ("https://example.com/in?token=x#y", "https://example.com/in"),
        ("${KEYWEIR_SECRET_URL}", "${KEYWEIR_SECRET_URL}"),
    ] {
        assert_eq!(without_credentials(url), shown);
    }
}
