use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::keyed::{Changes, MemoryRows};

fn group(index: u32) -> GroupId {
    GroupId { index, ..GroupId::default() }
}

fn open(folder: &std::path::Path) -> Result<Store, StoreError> {
    Store::open(open_folder(folder, StoreId(7), false, Versions::RELEASE, None)?, Versions::RELEASE)
}

#[derive(Default)]
struct Model {
    snapshot: u64,
    entries: Vec<Bytes>,
}

#[test]
fn logs_survive_appends_overwrites_trims_and_reopening() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = Arc::new(MemoryDisk::default());
        Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
        let mut store = Store::open(disk.clone(), Versions::RELEASE).unwrap();
        let mut models = BTreeMap::<GroupId, Model>::new();
        for _ in 0..40 {
            let mut writes = Vec::new();
            for _ in 0..random.usize(..8) {
                let id = group(random.u32(..3));
                let model = models.entry(id).or_default();
                let some = random.usize(..=model.entries.len());
                writes.push(match random.u8(..20) {
                    0 => {
                        *model = Model::default();
                        if random.bool() { Write::Clear(id) } else { Write::Forget(id) }
                    }
                    1..=4 => {
                        model.entries.drain(..some);
                        model.snapshot += some as u64;
                        Write::Trim(id, LogPoint { index: model.snapshot, epoch: 1 })
                    }
                    choice => {
                        model.entries.truncate(if choice < 8 { some } else { usize::MAX });
                        let entry = Bytes::from(vec![random.u8(..); random.usize(..150_000) >> random.u32(..16)]);
                        model.entries.push(entry.clone());
                        Write::Append(
                            id,
                            LogPoint { index: model.snapshot + model.entries.len() as u64, epoch: 1 },
                            entry,
                        )
                    }
                });
            }
            store.commit(&writes).unwrap();
            if random.u8(..3) == 0 {
                store.close();
                store = Store::open(disk.clone(), Versions::RELEASE).unwrap();
            }
            for (id, model) in &models {
                assert_eq!(store.group(*id).snapshot.index, model.snapshot);
                let found: Vec<_> = (model.snapshot + 1..).map_while(|at| store.entry(*id, at).unwrap()).collect();
                assert!(found == model.entries, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_snapshots_rows_act_as_a_sorted_map_whatever_their_sizes() {
    for seed in 0..20 {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), Arc::new(MemoryDisk::default()));
        Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
        let (store, model) = (Arc::new(Store::open(disk, Versions::RELEASE).unwrap()), MemoryRows::default());
        let key = |random: &mut fastrand::Rng| random.u16(..400).to_string().into_bytes();
        for round in 0..30 {
            let mut changes = Changes::default();
            for _ in 0..random.usize(..200) >> random.u32(..8) {
                match random.u8(..10) < [2, 9][round / 10 % 2] {
                    true => changes.remove(&key(&mut random)),
                    false => changes.set(&key(&mut random), &vec![round as u8; random.usize(..500) >> random.u32(..9)]),
                }
            }
            model.apply(&changes);
            store.commit(&[Write::Rows(group(0), changes)]).unwrap();
            for _ in 0..20 {
                let (rows, key, limit) = (store.rows(group(0)), key(&mut random), random.usize(1..40));
                assert_eq!(rows.get(&key), model.get(&key), "seed {seed}");
                assert_eq!(rows.scan(&key, limit), model.scan(&key, limit), "seed {seed}");
                assert_eq!(rows.scan_back(&key, limit), model.scan_back(&key, limit), "seed {seed}");
            }
        }
        let mut changes = Changes::default();
        model.scan(b"", usize::MAX).unwrap().iter().for_each(|(key, _)| changes.remove(key));
        store.commit(&[Write::Rows(group(0), changes)]).unwrap();
        assert_eq!(store.group_bytes(group(0)), Ok(0), "seed {seed}");
    }
}

#[test]
fn a_snapshot_that_was_half_merged_is_whole_when_it_is_frozen_and_when_the_rest_is_merged() {
    let disk = Arc::new(MemoryDisk::default());
    Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
    let (store, model) = (Store::open(disk.clone(), Versions::RELEASE).unwrap(), MemoryRows::default());
    let [mut first, mut second] = [(); 2].map(|()| Changes::default());
    for number in 0..300_u16 {
        first.set(&number.to_be_bytes(), b"first");
        match number % 3 {
            _ if (250..270).contains(&number) => second.remove(&number.to_be_bytes()),
            0 => second.remove(&number.to_be_bytes()),
            1 => second.set(&number.to_be_bytes(), b"second"),
            _ => {}
        }
    }
    [&first, &second].into_iter().for_each(|changes| model.apply(changes));
    let part = second.split(4).remove(1);
    store.commit(&[Write::Rows(group(0), first), Write::Stage(group(0), second), Write::Rows(group(0), part)]).unwrap();
    store.close();

    let store = Arc::new(Store::open(disk, Versions::RELEASE).unwrap());
    let frozen = store.freeze(group(0), 0).unwrap().rows();
    for key in (0..=300_u16).map(u16::to_be_bytes) {
        assert_eq!(frozen.get(&key), model.get(&key));
        assert_eq!(frozen.scan(&key, 1), model.scan(&key, 1));
        assert_eq!(frozen.scan_back(&key, 1), model.scan_back(&key, 1));
        let page = frozen.scan_back(&key, 9).unwrap();
        assert_eq!(page, model.scan_back(&key, page.len().max(1)).unwrap());
    }
    store.commit(&store.unmerged(group(0)).unwrap()).unwrap();
    assert_eq!(store.rows(group(0)).scan(b"", 1000), model.scan(b"", 1000));
    assert!(store.unmerged(group(0)).unwrap().is_empty());
}

#[test]
fn trimming_keeps_the_file_from_growing() {
    let disk = Arc::new(MemoryDisk::default());
    Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
    let store = Store::open(disk, Versions::RELEASE).unwrap();
    store.commit(&[Write::Append(group(1), LogPoint { index: 1, epoch: 1 }, Bytes::new())]).unwrap();
    for index in 1..=200 {
        let mut writes = vec![Write::Append(group(0), LogPoint { index, epoch: 1 }, vec![1; 100_000].into())];
        for laggard in store.laggards(500_000) {
            let last = if laggard == group(0) { index } else { 1 };
            writes.push(Write::Trim(laggard, LogPoint { index: last, epoch: 1 }));
        }
        store.commit(&writes).unwrap();
    }
    assert!(store.disk_bytes() < 5_000_000, "20 MB went in, and the file has {} bytes", store.disk_bytes());
}

#[test]
fn a_folder_that_is_refused_or_only_read_stays_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let (path, marker) = (folder.path().join("store.redb"), b"a value that is easy to find");
    let store = open(folder.path()).unwrap();
    let mut changes = Changes::default();
    changes.set(b"key", marker);
    store.commit(&[Write::Rows(group(0), changes)]).unwrap();
    assert_eq!(open(folder.path()).err(), Some(StoreError::InUse));

    // A copy of an open file is what a kill leaves.
    let killed = fs::read(&path).unwrap();
    drop(store);
    fs::write(&path, &killed).unwrap();
    let store = Arc::new(open(folder.path()).unwrap());
    assert_eq!(store.rows(group(0)).get(b"key").unwrap().unwrap(), marker);
    drop(store);
    assert!(fs::read(&path).unwrap() == killed);

    let mut flipped = killed.clone();
    flipped[killed.windows(marker.len()).position(|window| window == marker).unwrap()] ^= 1;
    for damaged in [&flipped, &killed[..killed.len() / 2 + 1], &killed[..100], b"", b"not a store"] {
        fs::write(&path, damaged).unwrap();
        let error = open(folder.path()).err();
        assert!(matches!(error, Some(StoreError::Damaged(_))), "{error:?} for {} bytes", damaged.len());
        assert!(fs::read(&path).unwrap() == damaged);
    }

    fs::write(folder.path().join("FORMAT"), "keyweir state format 99\n").unwrap();
    assert_eq!(open(folder.path()).err(), Some(StoreError::Newer { found: 99, newest: Versions::RELEASE.newest.0 }));
}

#[test]
fn a_flipped_bit_in_a_key_a_value_or_an_entry_is_found_whether_or_not_the_store_is_checked_whole() {
    let (key, value) =
        (|row: u32| format!("<key {row:04}>").into_bytes(), |row: u32| format!("<value {row}>").into_bytes());
    let (sound, mut changes) = (Arc::new(MemoryDisk::default()), Changes::default());
    (0..400).for_each(|row| changes.set(&key(row), &value(row)));
    Store::format(sound.clone(), StoreId(1), Versions::RELEASE).unwrap();
    let store = Store::open(sound.clone(), Versions::RELEASE).unwrap();
    let entry = Write::Append(group(0), LogPoint { index: 1, epoch: 1 }, "<an entry>".into());
    store.commit(&[Write::Rows(group(0), changes), entry]).unwrap();
    store.close();
    let mut file = vec![0; sound.length().unwrap() as usize];
    sound.read(0, &mut file).unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    let places =
        |text: &[u8]| file.windows(text.len()).enumerate().filter(|(_, it)| *it == text).map(|(at, _)| at).collect();
    let places: [Vec<usize>; 3] = [places(b"<key "), places(b"<value "), places(b"<an entry>")];
    for round in 0..60 {
        let (disk, places) = (Arc::new(MemoryDisk::default()), &places[round % 3]);
        let at = places[random.usize(..places.len())] + random.usize(..9);
        disk.set_length(file.len() as u64).unwrap();
        disk.write(0, &file).unwrap();
        disk.write(at as u64, &[file[at] ^ 1 << random.u8(..8)]).unwrap();
        let read_all = || -> Result<(), StateError> {
            let store = Arc::new(Store::open_checking(disk, Versions::RELEASE, [0, u64::MAX][round % 2])?);
            for row in 0..400 {
                let found = store.rows(group(0)).get(&key(row)).inspect_err(|_| assert!(store.damage().is_some()))?;
                assert_eq!(found, Some(value(row)), "round {round}");
            }
            Ok(())
        };
        assert!(matches!(read_all(), Err(StateError::Store(StoreError::Damaged(_)))), "round {round}");
    }
}

fn set(store: &Store, value: u8) -> Result<(), StoreError> {
    store.commit(&[Write::Value("value".into(), vec![value])])
}

fn value_on(disk: &Arc<MemoryDisk>, checked_whole_bytes: u64) -> Result<u8, StoreError> {
    Ok(Store::open_checking(disk.clone(), Versions::RELEASE, checked_whole_bytes)?.values("value")?[0].1[0])
}

fn copy_of(disk: &dyn Disk) -> Arc<MemoryDisk> {
    let (copy, mut file) = (MemoryDisk::default(), vec![0; disk.length().unwrap() as usize]);
    disk.read(0, &mut file).unwrap();
    copy.set_length(file.len() as u64).unwrap();
    copy.write(0, &file).unwrap();
    Arc::new(copy)
}

fn place_of(disk: &MemoryDisk, text: &[u8]) -> u64 {
    let mut file = vec![0; disk.length().unwrap() as usize];
    disk.read(0, &mut file).unwrap();
    file.windows(text.len()).position(|window| window == text).unwrap() as u64
}

fn flip(disk: &MemoryDisk, offset: u64, bit: u8) {
    let mut byte = [0];
    disk.read(offset, &mut byte).unwrap();
    disk.write(offset, &[byte[0] ^ 1 << bit]).unwrap();
}

/// What a kill and a clean stop leave of a store whose value was 1, and then 2.
fn killed_and_stopped() -> [Arc<MemoryDisk>; 2] {
    let disk = Arc::new(MemoryDisk::default());
    Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
    let store = Store::open(disk.clone(), Versions::RELEASE).unwrap();
    (1..=2).for_each(|value| set(&store, value).unwrap());
    let killed = copy_of(&*disk);
    store.close();
    [killed, disk]
}

#[test]
fn no_flipped_bit_of_the_header_undoes_a_commit() {
    for disk in killed_and_stopped() {
        for (offset, bit) in (0..header::HEADER_BYTES as u64).flat_map(|offset| (0..8).map(move |bit| (offset, bit))) {
            flip(&disk, offset, bit);
            match value_on(&disk, [0, u64::MAX][usize::from(bit % 2)]) {
                Err(StoreError::Damaged(_)) => {}
                // The slot of the commit before the last is not needed.
                Ok(2) if offset >= 64 => {}
                other => panic!("bit {bit} of byte {offset} gave {other:?}"),
            }
            flip(&disk, offset, bit);
        }
        assert_eq!(value_on(&disk, 0), Ok(2));
    }
}

#[test]
fn a_header_of_format_1_keeps_its_last_commit_though_the_commit_bit_flips() {
    for disk in killed_and_stopped() {
        disk.write(56, &[0; 8]).unwrap();
        assert_eq!(value_on(&disk, 0), Ok(2));
        flip(&disk, 9, 0);
        assert_eq!(value_on(&disk, 0), Ok(2));
    }
}

/// Keeps what a power cut could leave at each write: all the writes so far, or only the synced ones and this one.
#[derive(Debug, Default)]
struct WatchedDisk {
    current: MemoryDisk,
    synced: Mutex<Arc<MemoryDisk>>,
    remains: Mutex<Vec<Arc<MemoryDisk>>>,
}

impl Disk for WatchedDisk {
    fn length(&self) -> std::io::Result<u64> {
        self.current.length()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> std::io::Result<()> {
        self.current.read(offset, out)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> std::io::Result<()> {
        self.current.write(offset, bytes)?;
        let alone = copy_of(&**self.synced.lock().unwrap());
        let alone = alone.write(offset, bytes).ok().map(|()| alone);
        self.remains.lock().unwrap().extend(alone.into_iter().chain([copy_of(&self.current)]));
        Ok(())
    }

    fn set_length(&self, length: u64) -> std::io::Result<()> {
        self.current.set_length(length)
    }

    fn sync(&self) -> std::io::Result<()> {
        *self.synced.lock().unwrap() = copy_of(&self.current);
        Ok(())
    }
}

#[test]
fn a_power_cut_in_a_commit_is_not_damage() {
    let disk = Arc::new(WatchedDisk::default());
    Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
    let store = Store::open(disk.clone(), Versions::RELEASE).unwrap();
    set(&store, 1).unwrap();
    disk.remains.lock().unwrap().clear();
    set(&store, 2).unwrap();
    let remains = std::mem::take(&mut *disk.remains.lock().unwrap());
    for has_checksum in [true, false] {
        let value = |disk: &Arc<MemoryDisk>| {
            if !has_checksum {
                disk.write(56, &[0; 8]).unwrap();
            }
            value_on(disk, 0).unwrap()
        };
        assert_eq!(remains.iter().map(value).collect::<std::collections::BTreeSet<_>>(), [1, 2].into());
    }
}

#[test]
fn a_panic_is_damage_only_if_a_checksum_fails() {
    let marker = b"a value that is easy to find";
    for is_damaged in [false, true] {
        let disk = Arc::new(MemoryDisk::default());
        Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
        let store = Store::open(disk.clone(), Versions::RELEASE).unwrap();
        store.commit(&[Write::Value("value".into(), marker.to_vec())]).unwrap();
        if is_damaged {
            flip(&disk, place_of(&disk, marker), 0);
        }
        let error = store.using::<()>(|_, _| panic!("a bug")).unwrap_err();
        assert_eq!(store.damage().is_some(), is_damaged, "{error}");
        assert_eq!(error == StoreError::Internal("a panic: a bug".into()), !is_damaged, "{error}");
    }
}

#[test]
fn a_flipped_bit_in_the_structure_of_a_page_is_damage_though_redb_panics() {
    let (disk, marker) = (Arc::new(MemoryDisk::default()), b"a value that is easy to find");
    Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
    Store::open(disk.clone(), Versions::RELEASE)
        .unwrap()
        .commit(&[Write::Value("value".into(), marker.to_vec())])
        .unwrap();
    let page = place_of(&disk, marker) / 4096 * 4096;
    // These bytes say what kind of page it is, and where its keys and values end.
    for (offset, bit) in [0, 3, 7, 11, 15].into_iter().flat_map(|offset| [(page + offset, 2), (page + offset, 7)]) {
        flip(&disk, offset, bit);
        let found = value_on(&disk, 0);
        assert!(matches!(found, Err(StoreError::Damaged(_))), "bit {bit} of byte {offset} gave {found:?}");
        flip(&disk, offset, bit);
    }
}

#[test]
fn only_its_owner_can_read_a_state_folder() {
    let parent = tempfile::tempdir().unwrap();
    let (folder, file) = (parent.path().join("state"), parent.path().join("state/store.redb"));
    let modes = || [&folder, &file].map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777);
    let open_to_all =
        || [&folder, &file].map(|path| fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap());
    open(&folder).unwrap();
    assert_eq!(modes(), [0o700, 0o600]);

    open_to_all();
    open(&folder).unwrap();
    assert_eq!(modes(), [0o700, 0o600]);

    open_to_all();
    fs::write(folder.join("someone else's.csv"), "").unwrap();
    open(&folder).unwrap();
    assert_eq!(modes(), [0o755, 0o600]);
}
