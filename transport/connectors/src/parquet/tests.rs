use keyweir_state::{Row, codec};

use crate::format::{Encoding, Syntax, json_value};
use crate::testing::Taken;
use crate::{ConnectorError, Read, Source, file};

fn written(lines: &[String]) -> Vec<u8> {
    let (rows, mut bytes): (Vec<_>, _) =
        (lines.iter().map(|it| codec::encode(&json_value(it).unwrap())).collect(), vec![]);
    super::write(&|take| rows.iter().try_for_each(|row| take(row)), &Encoding::new(Syntax::Parquet), &mut bytes)
        .unwrap();
    bytes
}

async fn read(bytes: &[u8]) -> Result<Taken<Row>, ConnectorError> {
    let (file, mut taken) = (tempfile::NamedTempFile::new().unwrap(), Taken::default());
    std::fs::write(&file, bytes).unwrap();
    let source = file::source(file.path()).format(crate::rows().record());
    let mut reader = source.open(&source.splits(&[]).await?[0], None).await?;
    while let Read::Chunk(chunk) = reader.read(None).await? {
        chunk.records.decode(&mut taken);
    }
    Ok(taken)
}

fn nested(n: usize) -> String {
    let list = ["null", "[]", "[null]", r#"[{"a":[1.5,null]},{"a":[]},{"a":null}]"#][n % 4];
    format!(r#"{{"n":{n},"wide":-{n}234567890123456789012345.5,"list":{list},"inner":{{"text":"é{n}"}}}}"#)
        .replace("-0", "-")
}

#[tokio::test]
async fn what_is_written_is_read_back_and_a_mixture_is_text() {
    let lines: Vec<_> = (0..1500).map(nested).collect();
    let json = |taken: Taken<Row>| taken.events.iter().map(|row| row[0].to_json()).collect::<Vec<_>>();
    assert_eq!(json(read(&written(&lines)).await.unwrap()), lines);
    let mixed = [r#"{"a":1}"#, r#"{"a":"x","b":true}"#, r#"{"a":[2]}"#].map(str::to_owned);
    let texts = [r#"{"a":"1","b":null}"#, r#"{"a":"x","b":true}"#, r#"{"a":"[2]","b":null}"#];
    assert_eq!(json(read(&written(&mixed)).await.unwrap()), texts);
}

/// Parquet has no checksum of its own by default, so damage may give other values. It must never cost a row in silence.
#[tokio::test]
async fn a_damaged_file_is_named_or_read_whole() {
    let (sound, mut random) = (written(&(0..40).map(nested).collect::<Vec<_>>()), fastrand::Rng::with_seed(19));
    let mut failures = 0;
    for _ in 0..400 {
        let mut bytes = sound.clone();
        bytes[random.usize(4..sound.len())] ^= random.u8(1..);
        bytes.truncate(if random.u8(..10) == 0 { random.usize(12..sound.len()) } else { sound.len() });
        match read(&bytes).await {
            Ok(taken) if taken.rejects.is_empty() => assert_eq!(taken.events.len(), 40),
            _ => failures += 1,
        }
    }
    assert!((100..390).contains(&failures), "{failures}");
}

#[tokio::test]
async fn a_schema_that_is_too_deep_is_refused() {
    let (group, leaf) = (b"\x35\x00\x18\x01g\x15\x02\x00", b"\x15\x02\x25\x00\x18\x01x\x00");
    let footer = [b"\x15\x02\x19\xfc\x91\x4e", &group.repeat(10_000)[..], leaf, b"\x16\x00\x19\x0c\x00"].concat();
    let error =
        read(&[b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()).await.unwrap_err();
    assert!(error.to_string().contains("more than 100 deep"), "{error}");
}
