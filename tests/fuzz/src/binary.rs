//! Log entries, and the bundles that nodes send each other.

use keyweir_protocol::edge::NumberedParcel;
use keyweir_protocol::edge::{Batch, Frontier};
use keyweir_protocol::entry::ConsumerMark;
use keyweir_protocol::entry::{Entry, EntryBody, Skip, Written};
use keyweir_state::parcel::{Parcel, ParcelReader, ParcelWriter};
use keyweir_state::version::Version;
use keyweir_state::{GroupId, Place, Row, Timestamp, codec};

fn batch() -> Batch {
    let row = Row::from_iter([serde_json::from_str(r#"{"a":[1.5,true,null,"x"]}"#).expect("it is JSON"), 7.into()]);
    let mut writer = ParcelWriter::default();
    for events in 0..2 {
        writer.push_partial("key", &Place::default(), events, |out| codec::append(&row, out)).expect("a row encodes");
    }
    let parcel = Some(NumberedParcel { number: 1, parcel: Parcel { records: writer.take(), ..Parcel::default() } });
    Batch { from: Default::default(), after: 0, parcel, frontier: Some(Frontier::default()) }
}

pub fn entries() -> Vec<Vec<u8>> {
    let bodies = [
        EntryBody::Batch(batch()),
        EntryBody::Skip(Skip { index: 1, step: 2, cause: "why".to_owned() }),
        EntryBody::Acknowledged(vec![ConsumerMark { consumer: 1, parcel: 2 }]),
        EntryBody::Decision(Box::default()),
        EntryBody::Written(Written::default()),
        EntryBody::PlanVersion { version: 1, revision: Some(b"rules".to_vec()) },
    ];
    bodies.into_iter().map(|body| Entry::new(body, Timestamp::default()).encode(Version::FORMAT_2).into()).collect()
}

/// The version, a packet for a group, and then each of the first kinds of message with its fields at zero.
pub fn bundles() -> Vec<Vec<u8>> {
    let start = codec::encode(&(Version::FORMAT_2, 0_u32, GroupId::default()));
    let blanks = (0..4).map(|kind| [&start[..], &[kind], &[0; 40]].concat());
    blanks.chain([[start.clone(), codec::encode(&(1_u32, batch()))].concat()]).collect()
}

pub fn entry(input: &[u8]) {
    let (entry, skip) = (Entry::decode(input), Entry::skip(input));
    let Ok(entry) = entry else { return };
    assert!(skip.is_ok());
    assert_eq!(Entry::decode(&entry.encode(Version(input[0]))).as_ref(), Ok(&entry));
    let EntryBody::Batch(Batch { parcel: Some(NumberedParcel { parcel, .. }), .. }) = entry.body else { return };
    let mut reader = ParcelReader::new(&parcel);
    while reader.advance() == Ok(true) {
        if let Ok(row) = codec::decode::<Row>(reader.payload()) {
            assert_eq!(codec::decode::<Row>(&codec::encode(&row)).as_ref(), Ok(&row));
            assert!(row.iter().all(|value| !value.to_json().is_empty()));
        }
    }
}
