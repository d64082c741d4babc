//! The one module that knows how versions differ.
//!
//! One number names both a stored format and a protocol. Every row, log entry, message, registry value and sink's marks
//! starts with the one that it was written in. A release speaks a range of them, and its [`Codec`] writes the cluster's.
//! So nodes of neighbouring releases run together, and can be rolled back until the cluster's version is raised.
//!
//! To change a type, give it a [`Since`] field and widen [`Versions::RELEASE`]. A new variant of an enum goes last, and
//! must not be written before its version is the cluster's.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{StoreError, codec};

/// A stored format, and the protocol that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u8);

/// The latest version whose fields are compiled in.
const LATEST: Version = std::cfg_select! {
    feature = "next-version" => Version::NEXT,
    _ => Versions::RELEASE.newest,
};

thread_local! {
    /// The version of the value that this thread is encoding or decoding. Serde has no other way to tell a field.
    static IN_HAND: Cell<Option<Version>> = const { Cell::new(None) };
}

impl Version {
    /// That of the first release, which is only ever migrated.
    pub const FORMAT_1: Self = Self(1);
    /// The first whose nodes run with those of another. Values of this and all later ones stay readable.
    pub const FORMAT_2: Self = Self(2);
    /// Something for tests to upgrade to. It adds a field to an entry, a row and a message.
    #[cfg(feature = "next-version")]
    pub const NEXT: Self = Self(Versions::RELEASE.newest.0 + 1);

    /// The version that a value starts with.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        bytes.first().copied().map(Self)
    }

    /// Adds one of Keyweir's own types to `out`, after this version and with the fields that it has.
    pub fn append<T: Serialize + ?Sized>(self, value: &T, out: &mut Vec<u8>) {
        out.push(self.0);
        self.in_hand(|| codec::append(value, out)).expect("Keyweir's own types always encode");
    }

    /// As [`Version::append`], into a new buffer.
    pub fn encode<T: Serialize + ?Sized>(self, value: &T) -> Vec<u8> {
        let mut out = Vec::new();
        self.append(value, &mut out);
        out
    }

    fn in_hand<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = IN_HAND.replace(Some(self));
        let outcome = work();
        IN_HAND.set(outer);
        outcome
    }
}

/// The oldest that is ever written.
impl Default for Version {
    fn default() -> Self {
        Self::FORMAT_2
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The versions that a node can write, and so the clusters that it can be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// The first.
    pub oldest: Version,
    /// The last.
    pub newest: Version,
}

impl Versions {
    /// What this release speaks.
    pub const RELEASE: Self = Self { oldest: Version::FORMAT_2, newest: Version::FORMAT_2 };
    /// What the release after it would.
    #[cfg(feature = "next-version")]
    pub const NEXT_RELEASE: Self = Self { oldest: Self::RELEASE.newest, newest: Version::NEXT };

    /// What this process speaks. One that is built for tests can be told to play the next release.
    pub fn of_this_process() -> Self {
        #[cfg(feature = "next-version")]
        if std::env::var_os("KEYWEIR_TEST_NEXT_RELEASE").is_some() {
            return Self::NEXT_RELEASE;
        }
        Self::RELEASE
    }

    /// Refuses a version that is not among them.
    pub fn check(self, version: Version) -> Result<(), StoreError> {
        if version < self.oldest {
            return Err(StoreError::Older { found: version.0, oldest: self.oldest.0 });
        }
        self.check_readable(version)
    }

    /// Refuses a version that is after them. An earlier one can still be read.
    pub fn check_readable(self, version: Version) -> Result<(), StoreError> {
        if version > self.newest {
            return Err(StoreError::Newer { found: version.0.into(), newest: self.newest.0 });
        }
        Ok(())
    }
}

impl Default for Versions {
    fn default() -> Self {
        Self::RELEASE
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(formatter, "version {}", self.oldest),
            false => write!(formatter, "versions {} to {}", self.oldest, self.newest),
        }
    }
}

/// What one node speaks, and which version it writes.
///
/// No node writes a version before it is the cluster's, so whatever arrives in a later one shows that the cluster was
/// upgraded. A node [follows](Codec::follow) it before it stores or passes on any of it. Nothing that a node writes is
/// therefore older than what it holds, even while the registry is out of reach or has lost the upgrade.
#[derive(Debug)]
pub struct Codec {
    speaks: Versions,
    writes: AtomicU8,
}

impl Codec {
    /// One that writes the oldest of `speaks`.
    pub fn new(speaks: Versions) -> Self {
        Self { speaks, writes: AtomicU8::new(speaks.oldest.0) }
    }

    /// What it speaks.
    pub fn speaks(&self) -> Versions {
        self.speaks
    }

    /// The version to write, which never falls.
    pub fn writes(&self) -> Version {
        Version(self.writes.load(SeqCst))
    }

    /// Writes `version` from now on if that is later, or refuses it.
    pub fn follow(&self, version: Version) -> Result<(), StoreError> {
        if version > self.writes() {
            self.speaks.check(version)?;
            self.writes.fetch_max(version.0, SeqCst);
        }
        Ok(())
    }

    /// Decodes the message at the start of `bytes`, follows its version, and returns what comes after it too.
    pub fn receive<'a, T: Deserialize<'a>>(&self, bytes: &'a [u8]) -> Result<(T, &'a [u8]), StoreError> {
        let version = Version::of(bytes).ok_or_else(unversioned)?;
        self.speaks.check(version)?;
        let taken = take(bytes)?;
        self.follow(version).map(|()| taken)
    }
}

/// A field that values have from version `FIRST` on. An older one is written without it, and read with its default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Since<const FIRST: u8, T>(pub T);

/// A field would be dropped unseen from a value that doesn't start with its version.
fn version_in_hand() -> Version {
    IN_HAND.get().expect("a value with a `Since` field is encoded with its version")
}

impl<const FIRST: u8, T: Serialize> Serialize for Since<FIRST, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if version_in_hand() >= Version(FIRST) { self.0.serialize(serializer) } else { serializer.serialize_unit() }
    }
}

impl<'de, const FIRST: u8, T: Deserialize<'de> + Default> Deserialize<'de> for Since<FIRST, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if version_in_hand() >= Version(FIRST) { T::deserialize(deserializer).map(Self) } else { Ok(Self::default()) }
    }
}

/// A field of [`Version::NEXT`].
#[cfg(feature = "next-version")]
pub type SinceNext<T> = Since<{ Version::NEXT.0 }, T>;

fn unversioned() -> StoreError {
    StoreError::Damaged("a value has no version".into())
}

/// What follows the version of a value of format 1, which its owner must migrate. It is `None` for any other.
pub fn format_1(bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(&[Version::FORMAT_1.0])
}

/// Reads a value of format 1, which has no version of its own, into a type that has only gained [`Since`] fields.
pub(crate) fn decode_format_1<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    Version::FORMAT_1.in_hand(|| codec::decode_stored(bytes))
}

/// What follows the version of a value of any later format.
#[inline]
pub fn payload(bytes: &[u8]) -> Result<&[u8], StoreError> {
    match Version::of(bytes).ok_or_else(unversioned)? {
        found if found > LATEST => Err(StoreError::Newer { found: found.0.into(), newest: LATEST.0 }),
        found if found < Version::FORMAT_2 => Err(StoreError::Damaged(format!("a value has the format {found}"))),
        _ => Ok(&bytes[1..]),
    }
}

/// Reads what [`Version::append`] wrote.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    take(bytes).map(|(value, _)| value)
}

fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), StoreError> {
    let payload = payload(bytes)?;
    let unreadable = |_| StoreError::Damaged(format!("a `{}` is unreadable", std::any::type_name::<T>()));
    Version(bytes[0]).in_hand(|| codec::take(payload)).map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sample {
        old: Since<2, u8>,
        new: Since<3, u8>,
        last: u8,
    }

    #[test]
    fn a_field_is_written_and_read_only_from_its_version_on() {
        let sample = Sample { old: Since(7), new: Since(8), last: 9 };
        assert_eq!(Version(3).encode(&sample), [3, 7, 8, 9]);
        assert_eq!(Version(2).encode(&sample), [2, 7, 9]);
        assert_eq!(decode(&[2, 7, 9]), Ok(Sample { new: Since(0), ..sample }));
    }

    #[test]
    fn a_codec_follows_only_a_later_version_that_it_speaks() {
        let codec = Codec::new(Versions { oldest: Version(3), newest: Version(4) });
        assert_eq!(codec.follow(Version(5)), Err(StoreError::Newer { found: 5, newest: 4 }));
        assert_eq!(codec.receive::<u8>(&[2, 0]), Err(StoreError::Older { found: 2, oldest: 3 }));
        assert!(codec.receive::<u8>(&[4]).is_err());
        assert_eq!(codec.writes(), Version(3), "a message that can't be read shows nothing");
        assert_eq!((codec.follow(Version(4)), codec.follow(Version(2))), (Ok(()), Ok(())));
        assert_eq!(codec.writes(), Version(4));
    }
}
