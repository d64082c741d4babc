//! `${KEYWEIR_SECRET_X}` in connectors' settings.

use std::cmp::Reverse;
use std::sync::Arc;

use keyweir_connectors::ConnectorError;
use keyweir_plan::SpannedError;
use keyweir_plan::settings::Located;

/// Only these variables are read, so that a job that is sent to a node can't ask for the rest of its environment.
pub(crate) const PREFIX: &str = "KEYWEIR_SECRET_";

/// Looks up a variable.
pub(crate) type Variables = fn(&str) -> Option<String>;

pub(crate) fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The variables that `text` asks for.
pub(crate) fn names(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    names.filter(|name| name.starts_with(PREFIX))
}

/// Whether `text` is one secret and nothing else.
#[cfg_attr(not(feature = "full"), allow(dead_code, reason = "only some connectors have a login"))]
pub(crate) fn is_one(text: &str) -> bool {
    names(text).next().is_some_and(|name| text == format!("${{{name}}}"))
}

/// The secrets that one connector was given, so that whatever it says can be cleared of them.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<Vec<Secret>>);

#[derive(Clone)]
struct Secret {
    placeholder: String,
    value: String,
    /// Whether it is only for logging in, so that no connector puts it in a name.
    is_credential: bool,
}

impl Secrets {
    /// The setting with each placeholder replaced by its value. Every secret enters a job through here.
    pub fn expand(
        &mut self,
        setting: &Located<String>,
        environment: Variables,
        is_credential: bool,
    ) -> Result<String, SpannedError> {
        let (mut expanded, mut rest) = (String::new(), setting.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            let Some((name, after)) = after.split_once('}') else {
                return Err(setting.flaw("`${` is never closed").hint(format_args!("write ${{{PREFIX}NAME}}")));
            };
            if !name.starts_with(PREFIX) || !name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_') {
                return Err(setting
                    .flaw(format_args!("`${{{name}}}` is not a secret"))
                    .hint(format_args!("only variables named like {PREFIX}PASSWORD are read")));
            }
            let value = environment(name).ok_or_else(|| {
                setting.flaw(format_args!("{name} is not set")).hint("set it in the environment where the job runs")
            })?;
            expanded.extend([before, &value]);
            // A message about a path may name just its folder.
            if let Some((folder, _)) = value.rsplit_once('/').filter(|(folder, _)| folder.len() > 1) {
                self.remember(format!("${{{name}}}/.."), folder.to_owned(), is_credential);
            }
            self.remember(format!("${{{name}}}"), value, is_credential);
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn remember(&mut self, placeholder: String, value: String, is_credential: bool) {
        if !value.is_empty() {
            let secrets = Arc::make_mut(&mut self.0);
            secrets.push(Secret { placeholder, value, is_credential });
            secrets.sort_by_key(|secret| Reverse(secret.value.len()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` with each secret's placeholder for its value.
    pub fn conceal(&self, text: &str) -> String {
        self.swap(text, |secret| (&secret.value, &secret.placeholder))
    }

    /// As [`Secrets::conceal`], for a name that is stored. A password that is a common word would show itself there by
    /// its placeholder, and the state would be refused once it was changed.
    pub fn conceal_name(&self, name: &str) -> String {
        self.without_credentials().conceal(name)
    }

    fn without_credentials(&self) -> Self {
        Self(Arc::new(self.0.iter().filter(|secret| !secret.is_credential).cloned().collect()))
    }

    /// Undoes [`Secrets::conceal_name`], for what a connector is handed back.
    pub fn reveal(&self, text: &str) -> String {
        self.without_credentials().swap(text, |secret| (&secret.placeholder, &secret.value))
    }

    /// Goes through `text` once, so that one replacement is never replaced again.
    fn swap(&self, mut text: &str, pair: fn(&Secret) -> (&String, &String)) -> String {
        let mut swapped = String::new();
        while let Some(next) = text.chars().next() {
            let found =
                self.0.iter().map(pair).filter(|(old, _)| text.starts_with(*old)).max_by_key(|(old, _)| old.len());
            let (length, new) =
                found.map_or((next.len_utf8(), &text[..next.len_utf8()]), |(old, new)| (old.len(), new));
            swapped.push_str(new);
            text = &text[length..];
        }
        swapped
    }

    pub fn conceal_error(&self, error: ConnectorError) -> ConnectorError {
        let message = self.conceal(&error.to_string());
        error.reworded(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_is_a_common_word_is_concealed_in_messages_but_leaves_names_alone() {
        let (mut secrets, setting) = (Secrets::default(), |text: &str| Located { value: text.to_owned(), span: 0..0 });
        assert!(secrets.expand(&setting("${KEYWEIR_SECRET_PW}"), |_| Some("postgres".into()), true).is_ok());
        assert!(secrets.expand(&setting("${KEYWEIR_SECRET_T}"), |_| Some("payroll".into()), false).is_ok());
        assert_eq!(secrets.conceal_name("postgres table payroll"), "postgres table ${KEYWEIR_SECRET_T}");
        assert_eq!(secrets.conceal("postgres is wrong"), "${KEYWEIR_SECRET_PW} is wrong");
        assert_eq!(secrets.reveal("${KEYWEIR_SECRET_PW} ${KEYWEIR_SECRET_T}"), "${KEYWEIR_SECRET_PW} payroll");
    }
}
