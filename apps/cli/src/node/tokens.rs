//! The flags that give the API its tokens.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::exit::Usage;
use crate::http::{Role, Tokens};

#[derive(Args)]
pub struct TokenFlags {
    /// The bearer token that may do anything. Other users can see a flag, so prefer the variable or a file
    #[arg(long, env = "KEYWEIR_TOKEN", hide_env_values = true, help_heading = "Access")]
    token: Option<String>,
    /// A file that holds that token
    #[arg(long, env = "KEYWEIR_TOKEN_FILE", value_name = "FILE", help_heading = "Access")]
    token_file: Option<PathBuf>,
    /// A token that may only read, /metrics included
    #[arg(long, env = "KEYWEIR_READ_TOKEN", hide_env_values = true, value_name = "TOKEN", help_heading = "Access")]
    read_token: Option<String>,
    /// A file that holds that token
    #[arg(long, env = "KEYWEIR_READ_TOKEN_FILE", value_name = "FILE", help_heading = "Access")]
    read_token_file: Option<PathBuf>,
    /// A token that may only post events
    #[arg(long, env = "KEYWEIR_EVENTS_TOKEN", hide_env_values = true, value_name = "TOKEN", help_heading = "Access")]
    events_token: Option<String>,
    /// A file that holds that token
    #[arg(long, env = "KEYWEIR_EVENTS_TOKEN_FILE", value_name = "FILE", help_heading = "Access")]
    events_token_file: Option<PathBuf>,
}

impl TokenFlags {
    /// A token that is given in one way outranks the config file's, in whichever way that is given.
    pub fn or(self, file: Self) -> Self {
        let either = |given, in_file| if matches!(given, (None, None)) { in_file } else { given };
        let (token, token_file) = either((self.token, self.token_file), (file.token, file.token_file));
        let (read_token, read_token_file) =
            either((self.read_token, self.read_token_file), (file.read_token, file.read_token_file));
        let (events_token, events_token_file) =
            either((self.events_token, self.events_token_file), (file.events_token, file.events_token_file));
        Self { token, token_file, read_token, read_token_file, events_token, events_token_file }
    }

    pub fn files(&self) -> [&Option<PathBuf>; 3] {
        [&self.token_file, &self.read_token_file, &self.events_token_file]
    }

    pub fn read(&self) -> anyhow::Result<Tokens> {
        let mut tokens: Vec<(Role, String)> = Vec::new();
        for (role, flag, token, file) in [
            (Role::Admin, "--token", &self.token, &self.token_file),
            (Role::Read, "--read-token", &self.read_token, &self.read_token_file),
            (Role::Events, "--events-token", &self.events_token, &self.events_token_file),
        ] {
            let Some(token) = read_token(flag, token.as_deref(), file.as_deref())? else { continue };
            if tokens.iter().any(|(_, known)| *known == token) {
                return Err(Usage::error(format!("{flag} is the same as another token; give each role its own")));
            }
            tokens.push((role, token));
        }
        Ok(Tokens(tokens))
    }
}

/// The token that `flag` gives, from its file if there is one.
pub fn read_token(flag: &str, token: Option<&str>, file: Option<&Path>) -> anyhow::Result<Option<String>> {
    let read = |path: &Path| {
        let unreadable = |error| Usage::error(format!("{flag}-file `{}` can't be read: {error}", path.display()));
        crate::text_file::read(path).map_err(unreadable)
    };
    let token = file.map(read).transpose()?.as_deref().or(token).map(|token| token.trim().to_owned());
    if token.as_ref().is_some_and(|token| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(Usage::error("the token must be printable ASCII with no spaces; try `openssl rand -hex 32`"));
    }
    Ok(token)
}
