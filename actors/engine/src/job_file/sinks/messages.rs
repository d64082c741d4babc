//! What the sinks that write a broker's messages share.

use keyweir_behaviours::expression::{KeyFields, Layout};
use keyweir_connectors::Sink;
use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_state::Value;

use super::{Encoded, SinkPlan};
use crate::job_file::error::Fault;
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::promise::Promise;
use crate::job_file::secrets::Secrets;
use crate::job_file::section::Section;
use crate::job_file::stages::KeyPlan;

/// The fields that the sink's `key` names.
#[derive(Clone)]
pub(super) struct MessageKey(KeyFields);

impl MessageKey {
    /// One field's text, or a JSON list of the texts of several. An error is the cause of a reject.
    pub fn of(&self, result: &Value) -> Result<String, String> {
        let key = self.0.key(std::slice::from_ref(result)).map_err(|reject| reject.to_string())?;
        Ok(match self.0.names() {
            [_] => key.to_string(),
            _ => Value::List(key.parts().map(Value::from).collect()).to_json(),
        })
    }
}

/// A sink that writes each result as a message, which has a key if the section has `key`.
pub(super) fn read(
    section: &Section<'_>,
    description: String,
    connect: impl Fn(Encoding, Option<MessageKey>) -> Box<dyn Sink<Value>> + 'static,
) -> Result<Box<dyn SinkPlan>, Fault> {
    let key = section.has("key").then(|| KeyPlan::required(section)).transpose()?;
    let fields = key.as_ref().map(|key| key.fields(&Layout::open([Layout::WHOLE])).map(MessageKey)).transpose()?;
    let connect = Box::new(move |encoding: Encoding| connect(encoding.allow_formulas(), fields.clone()));
    Ok(Box::new(Messages { key, encoded: Encoded::read(section, description, Syntax::JsonLines, connect)? }))
}

struct Messages {
    key: Option<KeyPlan>,
    encoded: Encoded,
}

impl Messages {
    fn with_key(&self, text: String) -> String {
        self.key.iter().fold(text, |text, key| format!("{text}, keyed {key}"))
    }
}

impl SinkPlan for Messages {
    fn describe(&self) -> String {
        self.with_key(self.encoded.describe())
    }

    fn identity(&self) -> String {
        self.with_key(self.encoded.identity())
    }

    fn demand(&self) -> Demand {
        self.key.iter().fold(self.encoded.demand(), |demand, key| demand.and(&key.demand()))
    }

    fn build(&self, input: Flow, secrets: &Secrets) -> Result<Promise, Fault> {
        self.key.iter().try_for_each(|key| key.fields(&input.layout).map(drop))?;
        self.encoded.build(input, secrets)
    }
}
