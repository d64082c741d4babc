use super::*;

const ROUND_TRIP: Duration = Duration::from_millis(20);

struct Writer {
    flow: FlowControl,
    now: Duration,
}

impl Writer {
    fn new<'a>(shards: u32, keeps_order: bool, records: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let mut flow = FlowControl::new(shards, 1, keeps_order);
        flow.handle_records(Duration::ZERO, records);
        Self { flow, now: Duration::ZERO }
    }

    /// Makes the next request, if there is one, of which `is_stored` picks the records that are stored.
    fn send(&mut self, is_stored: impl Fn(usize) -> bool) -> Vec<usize> {
        loop {
            match self.flow.poll(self.now) {
                FlowAction::Done => return Vec::new(),
                FlowAction::Wait(until) => self.now = until,
                FlowAction::Send(records) => {
                    self.now += ROUND_TRIP;
                    self.flow.handle_reply(self.now, &records.iter().map(|it| is_stored(*it)).collect::<Vec<_>>());
                    return records;
                }
            }
        }
    }
}

#[test]
fn a_key_has_one_record_under_way_and_only_what_failed_is_sent_again() {
    let mut writer = Writer::new(1, true, ["a", "a", "b", "b", "c"].map(|key| (key, 10)));
    assert_eq!(writer.send(|record| record != 0), [0, 2, 4]);
    assert_eq!(writer.send(|_| true), [0, 3]);
    assert_eq!(writer.send(|_| true), [1]);
    assert_eq!(writer.flow.poll(writer.now), FlowAction::Done);
}

#[test]
fn without_order_a_key_fills_a_request() {
    let mut writer = Writer::new(1, false, [("a", 10); 4]);
    assert_eq!(writer.send(|record| record != 1), [0, 1, 2, 3]);
    assert_eq!(writer.send(|_| true), [1]);
}

#[test]
fn the_batch_follows_the_shards_up_to_500() {
    let mut flow = FlowControl::new(1, 4, true);
    let sizes = [1, 2, 4, 8, 100, 2].map(|shards| {
        flow.handle_shards(shards);
        flow.batch_size()
    });
    assert_eq!(sizes, [62, 125, 250, 500, 500, 125]);
}

#[test]
fn half_the_shards_halve_the_batch_or_double_the_sleep_but_not_both() {
    for (record_bytes, stretch) in [(10, 2.0), (20_000, 1.0)] {
        let mut writer = Writer::new(8, false, vec![("a", record_bytes); 1000]);
        writer.send(|_| false);
        let before = writer.flow.sleep();
        writer.flow.handle_shards(4);
        assert!((writer.flow.sleep().div_duration_f64(before) - stretch).abs() < 0.01, "{record_bytes}");
    }
}

#[test]
fn a_request_is_bounded_in_bytes_and_a_huge_record_goes_alone() {
    let mut writer = Writer::new(100, false, [1 << 20, 1 << 20, 1 << 20, 1 << 20, 10 << 20, 1].map(|size| ("a", size)));
    let requests = [(); 4].map(|()| writer.send(|_| true));
    assert_eq!(requests, [vec![0, 1, 2], vec![3], vec![4], vec![5]]);
}

#[test]
fn the_sleep_rises_while_throttled_and_then_falls_slowly_to_zero() {
    let mut writer = Writer::new(1, false, vec![("a", 10); 200_000]);
    for _ in 0..30 {
        let before = writer.flow.sleep();
        writer.send(|_| false);
        assert!(writer.flow.sleep() > before);
    }
    let (highest, calm_from) = (writer.flow.sleep(), writer.now);
    assert!(writer.flow.batch_size() < 250);
    while writer.flow.sleep() > Duration::ZERO {
        let before = writer.flow.sleep();
        assert!(!writer.send(|_| true).is_empty() && writer.flow.sleep() <= before);
        assert!(writer.now > calm_from + Duration::from_secs(2) || writer.flow.sleep() > highest / 2);
    }
    writer.flow.handle_tick(writer.now + Duration::from_secs(30));
    assert_eq!(writer.flow.batch_size(), 250);
}

#[test]
fn a_writer_with_one_key_backs_off_from_a_full_shard() {
    let mut writer = Writer::new(1, true, [("a", 10)]);
    (0..100).for_each(|_| assert_eq!(writer.send(|_| false), [0]));
    assert_eq!(writer.flow.sleep(), Duration::from_secs(1));
    assert_eq!(writer.flow.poll(writer.now), FlowAction::Wait(writer.now + Duration::from_secs(1)));
}

#[test]
fn a_slow_write_makes_the_next_one_smaller() {
    let mut writer = Writer::new(1, true, vec![("a", 10); 500]);
    assert_eq!(writer.flow.batch_limit(), 2000);
    while !writer.send(|_| true).is_empty() {}
    assert_eq!(writer.flow.batch_limit(), 100, "one key moves one record a round trip");
}
