//! How a queue's messages get into a source's log. They can't be read again, so a chunk's cursor holds them whole.

type MakeCursor = Box<dyn FnOnce(&[bool]) -> Vec<u8> + Send>;

/// Messages that a reader has received, and not acknowledged.
///
/// The engine finds out which are new, has their cursor made, and reads that as a repeat. It calls the reader again
/// only when the chunk is committed with the messages' ids, and the reader may then acknowledge them all.
pub struct Handover {
    /// For each message, what tells a redelivery of it, if anything does.
    pub ids: Vec<Option<u128>>,
    /// Further ids under which the messages may have been committed, by an earlier version. It is usually empty.
    pub former_ids: Vec<Option<u128>>,
    /// Makes the cursor that holds the messages for which it is given `true`.
    pub cursor: MakeCursor,
}
