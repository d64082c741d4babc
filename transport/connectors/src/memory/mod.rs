//! Lists in memory as a source and as a sink, for tests and examples.

mod sink;
mod source;

pub use sink::{MemorySink, sink};
pub use source::{MemorySource, source, splits};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Taken, read_all};
    use crate::{Output, Read, Sink, Source, Takeover};

    #[tokio::test]
    async fn lists_are_read_in_order_and_again_from_a_cursor() {
        let (taken, statuses) = read_all(&splits([vec![1, 2, 3, 4, 5], vec![6]]).chunk_size(2)).await;
        assert_eq!((taken.events, taken.positions), (vec![1, 2, 3, 4, 5, 6], vec![1, 2, 3, 4, 5, 1]));

        let mut reader = source(1..=5).open(&statuses[0].split, statuses[0].cursor.as_deref()).await.unwrap();
        let Read::Chunk(chunk) = reader.read(statuses[1].cursor.as_deref()).await.unwrap() else { panic!("no chunk") };
        let mut taken = Taken::default();
        chunk.records.decode(&mut taken);
        assert_eq!(taken.events, [3, 4]);
    }

    #[tokio::test]
    async fn a_new_writer_finds_the_marks_and_fences_the_old_one() {
        let collector = sink::<u8>();
        let mut old = collector.open(Takeover::default()).await.unwrap().writer;
        old.write(&[Output::new(&[1], 0)], b"first").await.unwrap();
        let new = collector.open(Takeover::default()).await.unwrap();
        assert_eq!(new.marks.unwrap(), b"first");
        assert!(old.write(&[Output::new(&[2], 0)], b"second").await.is_err());
        assert_eq!(collector.results(), [1]);
    }
}
