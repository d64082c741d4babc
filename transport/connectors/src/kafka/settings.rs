//! What a topic's own settings say.

use std::sync::Arc;

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};

use super::client::{self, ANSWER_TIME, Detached};
use super::reports::Reports;
use super::topic::Topic;

/// A user may read or write a topic without being allowed to ask for these, so each has an answer for when it is unknown.
pub(super) struct TopicSettings(Option<ConfigResource>);

impl TopicSettings {
    /// It blocks.
    pub fn of(topic: &Arc<Topic>) -> Self {
        let ask = || {
            let admin: AdminClient<Reports> = client::create(topic, &mut topic.config(&[]).ok()?).ok()?;
            let (admin, options) = (Detached::new(admin), AdminOptions::new().request_timeout(Some(ANSWER_TIME)));
            let resource = ResourceSpecifier::Topic(&topic.name);
            let runtime = tokio::runtime::Builder::new_current_thread().build().ok()?;
            runtime.block_on(admin.describe_configs([&resource], &options)).ok()?.pop()?.ok()
        };
        // An admin client is never polled, so it would get no token.
        Self(if topic.has_oauth() == Ok(false) { ask() } else { None })
    }

    /// Whether a record may be removed while older ones stay.
    pub fn may_compact(&self) -> bool {
        self.get("cleanup.policy").is_none_or(|policy| policy.contains("compact"))
    }

    /// The largest batch of records that the topic takes.
    pub fn max_batch_bytes(&self) -> Option<usize> {
        self.get("max.message.bytes")?.parse().ok()
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.as_ref()?.get(name)?.value.as_deref()
    }
}
