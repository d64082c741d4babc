//! The data path: from a source's record or a stage's result, through the fused stateless stages, into parcels.

mod emit;
mod folding;
mod keyed_edge;
mod packer;
mod partials;
mod shortcut;

pub use emit::{Emit, FusedOperator, KEY_BYTES, RejectSubject, position};
pub use folding::Folds;
pub use keyed_edge::KeyedEdge;
pub use packer::{AddressedParcel, Packer, Packing};
pub use shortcut::{Shortcut, ShortcutFold};
