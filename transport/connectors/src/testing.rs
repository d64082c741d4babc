//! What this crate's tests share.

use keyweir_state::Timestamp;

use crate::{MissingFields, Origin, Read, Records, Source, SplitStatus};

/// Everything that a decoder gave.
#[derive(Debug, PartialEq)]
pub(crate) struct Taken<T> {
    pub events: Vec<T>,
    pub positions: Vec<u64>,
    pub times: Vec<Timestamp>,
    pub rejects: Vec<(u64, String)>,
    pub notes: Vec<String>,
    pub missing_fields: Option<MissingFields>,
}

impl<T> Default for Taken<T> {
    fn default() -> Self {
        Self { events: vec![], positions: vec![], times: vec![], rejects: vec![], notes: vec![], missing_fields: None }
    }
}

impl<T> Records<T> for Taken<T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        self.events.push(event);
        self.positions.push(origin.position);
        self.times.extend(origin.time);
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.rejects.push((origin.position, cause.to_owned()));
    }

    fn missing_fields(&mut self, missing: &MissingFields) {
        self.missing_fields = Some(missing.clone());
    }

    fn note(&mut self, text: &str) {
        if self.notes.iter().all(|note| note != text) {
            self.notes.push(text.to_owned());
        }
    }
}

/// Reads every split to its end, as the engine would. It also gives each split's status after each chunk.
pub(crate) async fn read_all<S: Source>(source: &S) -> (Taken<S::Event>, Vec<SplitStatus>) {
    let (mut taken, mut statuses) = (Taken::default(), Vec::new());
    for split in source.splits(&[]).await.unwrap() {
        let mut reader = source.open(&split, None).await.unwrap();
        while let Read::Chunk(chunk) = reader.read(None).await.unwrap() {
            chunk.records.decode(&mut taken);
            statuses.push(SplitStatus::new(split.clone(), Some(chunk.cursor), false));
        }
    }
    (taken, statuses)
}
