use bytes::Bytes;
use keyweir_state::StoreId;

/// Takes what arrives for a node. It returns at once.
pub type Receiver = Box<dyn Fn(Bytes) + Send + Sync>;

/// Takes the news that a node is not connected. It returns at once.
pub type Absent = Box<dyn FnOnce() + Send>;

/// One node's link to the others. A message may be lost, repeated, delayed or overtaken, but arrives whole or not at
/// all. No call waits, and a bus that can't keep up drops messages, since the protocol sends again what matters.
pub trait Bus: Send + Sync + 'static {
    /// Starts handing over what arrives. Called once. What came earlier may be lost.
    fn listen(&self, receiver: Receiver);

    /// Sends a message, of any size, to the node that has this store. Two nodes may have one name, but never one store.
    fn send(&self, to: StoreId, message: Bytes);

    /// Sends a small message to every node, this one included, by a path that bulk traffic doesn't hold up. A node
    /// that doesn't hear its own knows that the fault is its own link.
    fn broadcast(&self, message: Bytes);

    /// Asks whether the node that has this store is connected, and calls `absent` if the bus knows that it isn't. A node
    /// that is frozen or cut off may go on looking connected, and a bus that can't tell never calls.
    fn probe(&self, store: StoreId, absent: Absent) {
        let _ = (store, absent);
    }
}
