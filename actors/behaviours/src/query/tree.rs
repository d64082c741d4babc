//! A sorted set of packed rows in a key's slots: a B+ tree whose pages are loaded and stored one by one.
//!
//! Each row has a weight, and each branch knows the weight below it, so a row can be found by its position too. Pages
//! are split when they are full and dropped when they are empty, but never merged.

use keyweir_state::Value;
use serde::{Deserialize, Serialize};

use super::packed::{self, Packed};
use super::page::{Page, compare};

pub(super) struct Item {
    pub row: Packed,
    pub weight: i64,
}

impl Item {
    fn of(leaf: &Page, index: usize) -> Self {
        Self { row: Packed(leaf.row(index).to_vec()), weight: leaf.entries[index].weight }
    }
}

/// Where a key's trees keep all but their roots. A page that can't be read is blank, and the step is then thrown away.
pub(super) trait Pages {
    fn peek(&mut self, slot: i64) -> Option<&Page>;
    /// The page must be put back or removed.
    fn take(&mut self, slot: i64) -> Page;
    fn put(&mut self, slot: i64, page: Page);
    /// Gives its slot, which is above 0.
    fn add(&mut self, page: Page) -> i64;
    fn remove(&mut self, slot: i64) -> Page;
}

/// A point between two rows.
#[derive(Clone, Copy)]
pub(super) enum Point<'a> {
    Start,
    /// Before the rows that start with these values.
    Before(&'a [u8]),
    /// After them.
    After(&'a [u8]),
    End,
}

impl<'a> Point<'a> {
    /// The point after `row`, or the start if there is none.
    pub fn after(row: &'a Option<Packed>) -> Self {
        row.as_deref().map_or(Self::Start, Self::After)
    }

    #[inline]
    fn find_in(self, page: &Page) -> usize {
        match self {
            Self::Start => 0,
            Self::Before(start) => page.find(|row| compare(row, start).is_ge()),
            Self::After(start) => page.find(|row| compare(&row[..row.len().min(start.len())], start).is_gt()),
            Self::End => page.find(|_| false),
        }
    }
}

/// How much of a row's weight to take.
type Wanted<'a> = &'a mut dyn FnMut(&[u8], i64) -> i64;

impl Page {
    /// Gives the row's weight from before. `is_last` says that no page comes after this.
    fn add(&mut self, row: &[u8], weight: i64, is_last: bool, pages: &mut dyn Pages) -> i64 {
        let at = self.find(|other| compare(other, row).is_gt());
        if !self.is_branch() {
            let Some(same) = at.checked_sub(1).filter(|before| self.row(*before) == row) else {
                if weight > 0 {
                    self.insert(at, row, weight, 0);
                }
                return 0;
            };
            let before = self.entries[same].weight;
            self.entries[same].weight += weight;
            if before + weight <= 0 {
                self.remove(same..at);
            }
            return before;
        }
        let (mut child, is_last) = (pages.take(self.entries[at].slot), is_last && at + 1 == self.len());
        let before = child.add(row, weight, is_last, pages);
        self.entries[at].weight += weight.max(-before);
        if child.is_too_large() {
            self.adopt_upper_part(at, &mut child, is_last.then_some(row), pages);
        }
        self.put_back(at, child, pages);
        before
    }

    /// Splits its `child` at `index`. Rows that are `added` in their order leave full pages behind them.
    fn adopt_upper_part(&mut self, index: usize, child: &mut Self, added: Option<&[u8]>, pages: &mut dyn Pages) {
        let is_in_order = !child.is_branch() && added == Some(child.row(child.len() - 1));
        let (start, upper) = child.split_off(if is_in_order { child.len() - 1 } else { child.len() / 2 });
        self.entries[index].weight -= upper.weight();
        self.insert(index + 1, &start, upper.weight(), pages.add(upper));
    }

    fn put_back(&mut self, index: usize, child: Self, pages: &mut dyn Pages) {
        if child.is_empty() {
            pages.remove(self.entries[index].slot);
            self.remove(index..index + 1);
        } else {
            pages.put(self.entries[index].slot, child);
        }
    }

    fn take_first(&mut self, wanted: Wanted<'_>, pages: &mut dyn Pages) -> Self {
        if self.is_branch() {
            let mut child = pages.take(self.entries[0].slot);
            let taken = child.take_first(wanted, pages);
            self.entries[0].weight -= taken.weight();
            self.put_back(0, child, pages);
            return taken;
        }
        let parts = self.rows().map(|(row, weight)| (wanted(row, weight), weight));
        let Some((whole, (part, _))) = parts.enumerate().find(|(_, (part, weight))| part < weight) else {
            return std::mem::take(self);
        };
        let mut taken = self.copy(0..whole + usize::from(part > 0));
        taken.entries.get_mut(whole).into_iter().for_each(|last| last.weight = part);
        self.entries[whole].weight -= part;
        self.remove(0..whole);
        taken
    }
}

/// The root.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tree(Page);

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sum of its rows' weights.
    pub fn weight(&self) -> i64 {
        self.0.weight()
    }

    /// Adds to a row's weight, and gives what that was before. A row whose weight comes to 0 is removed.
    pub fn add(&mut self, row: &[u8], weight: i64, pages: &mut dyn Pages) -> i64 {
        let before = self.0.add(row, weight, true, pages);
        if self.0.is_too_large() {
            let (mut lower, slot) = (std::mem::take(&mut self.0), pages.add(Page::default()));
            self.0.insert(0, &[], lower.weight(), slot);
            self.0.adopt_upper_part(0, &mut lower, Some(row), pages);
            pages.put(slot, lower);
        }
        self.lower_root(pages);
        before
    }

    fn lower_root(&mut self, pages: &mut dyn Pages) {
        while self.0.len() == 1 && self.0.is_branch() {
            self.0 = pages.remove(self.0.entries[0].slot);
        }
    }

    pub fn remove(&mut self, item: &Item, pages: &mut dyn Pages) {
        self.add(&item.row, -item.weight, pages);
    }

    /// Takes as much of the weight of each of its first rows as is `wanted`, up to one that isn't wanted whole. It may stop
    /// sooner, but not before the first.
    pub fn take_first(&mut self, mut wanted: impl FnMut(&[u8], i64) -> i64, pages: &mut dyn Pages) -> Page {
        let taken = self.0.take_first(&mut wanted, pages);
        self.lower_root(pages);
        taken
    }

    /// The row that stands for one more of `row`, or for the last of them if `is_new` is false. Each has its number at
    /// its end, so that equal rows are separate items.
    pub fn copy_of(&self, row: Packed, is_new: bool, pages: &mut dyn Pages) -> Packed {
        let last = self.last_before(Point::After(&row), pages);
        let number = last.and_then(|last| Some(whole(&packed::first(last.row.strip_prefix(&row[..])?))));
        row.with(&number.map_or(0, |last| last + i64::from(is_new)).into())
    }

    /// That of `row`, or 0 if it lacks it.
    pub fn weight_of(&self, row: &[u8], pages: &mut dyn Pages) -> i64 {
        let mut slot = None;
        while let Some(page) = self.page(slot, pages) {
            let at = page.find(|other| compare(other, row).is_gt());
            if !page.is_branch() {
                return at.checked_sub(1).filter(|at| page.row(*at) == row).map_or(0, |at| page.entries[at].weight);
            }
            slot = Some(page.entries[at].slot);
        }
        0
    }

    /// Shows `read` the leaf that has the first row after `point`, that row's index, and whether more leaves follow.
    fn seek<T>(
        &self,
        point: Point<'_>,
        pages: &mut dyn Pages,
        read: impl FnOnce(&Page, usize, bool) -> T,
    ) -> Option<T> {
        let (mut slot, mut next_slot, mut is_last) = (None, None, true);
        loop {
            let page = self.page(slot, pages)?;
            let at = point.find_in(page);
            slot = Some(if page.is_branch() {
                next_slot = page.entries.get(at + 1).map(|next| next.slot).or(next_slot);
                is_last &= next_slot.is_none();
                page.entries[at].slot
            } else if at < page.len() {
                return Some(read(page, at, !is_last));
            } else {
                next_slot.take()?
            });
        }
    }

    /// The first rows after `point`: at least one if there is any, and at most `most`. It says whether more may follow.
    pub fn scan(&self, point: Point<'_>, most: usize, pages: &mut dyn Pages) -> (Page, bool) {
        let read = |leaf: &Page, at: usize, has_more| {
            (leaf.copy(at..leaf.len().min(at + most)), has_more || at + most < leaf.len())
        };
        self.seek(point, pages, read).unwrap_or_default()
    }

    pub fn first_after(&self, point: Point<'_>, pages: &mut dyn Pages) -> Option<Item> {
        self.seek(point, pages, |leaf, at, _| Item::of(leaf, at))
    }

    pub fn first(&self, pages: &mut dyn Pages) -> Option<Item> {
        self.first_after(Point::Start, pages)
    }

    pub fn last_before(&self, point: Point<'_>, pages: &mut dyn Pages) -> Option<Item> {
        let (mut slot, mut previous_slot) = (None, None);
        loop {
            let page = self.page(slot, pages)?;
            let at = point.find_in(page);
            slot = Some(if page.is_branch() {
                previous_slot = page.entries[..at].last().map(|previous| previous.slot).or(previous_slot);
                page.entries[at].slot
            } else if at > 0 {
                return Some(Item::of(page, at - 1));
            } else {
                previous_slot.take()?
            });
        }
    }

    pub fn last(&self, pages: &mut dyn Pages) -> Option<Item> {
        self.last_before(Point::End, pages)
    }

    /// The row at `position`, from 0, where each counts as often as its weight.
    pub fn nth(&self, mut position: i64, pages: &mut dyn Pages) -> Option<Item> {
        let mut holds = |weight: i64| {
            let is_found = position < weight;
            position -= if is_found { 0 } else { weight };
            is_found
        };
        let mut slot = None;
        loop {
            let page = self.page(slot, pages)?;
            let at = page.entries.iter().position(|entry| holds(entry.weight))?;
            if !page.is_branch() {
                return Some(Item::of(page, at));
            }
            slot = Some(page.entries[at].slot);
        }
    }

    /// The weight of the rows before `point`.
    pub fn position(&self, point: Point<'_>, pages: &mut dyn Pages) -> i64 {
        let (mut slot, mut position) = (None, 0);
        while let Some(page) = self.page(slot, pages) {
            let at = point.find_in(page);
            position += page.weight_before(at);
            if !page.is_branch() {
                break;
            }
            slot = Some(page.entries[at].slot);
        }
        position
    }

    pub fn clear(&mut self, pages: &mut dyn Pages) {
        let (mut page, mut left) = (Some(std::mem::take(&mut self.0)), Vec::new());
        while let Some(entries) = page.map(|page| page.entries) {
            left.extend(entries.iter().map(|entry| entry.slot).filter(|slot| *slot > 0));
            page = left.pop().map(|slot| pages.remove(slot));
        }
    }

    fn page<'a>(&'a self, slot: Option<i64>, pages: &'a mut dyn Pages) -> Option<&'a Page> {
        slot.map_or(Some(&self.0), |slot| pages.peek(slot))
    }
}

/// A count that was put in a row.
pub(super) fn whole(value: &Value) -> i64 {
    if let Value::Number(number) = value { number.mantissa() as i64 } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    impl Pages for BTreeMap<i64, Page> {
        fn peek(&mut self, slot: i64) -> Option<&Page> {
            Some(&self[&slot])
        }

        fn take(&mut self, slot: i64) -> Page {
            std::mem::take(self.get_mut(&slot).unwrap())
        }

        fn put(&mut self, slot: i64, page: Page) {
            self.insert(slot, page);
        }

        fn add(&mut self, page: Page) -> i64 {
            let slot = self.last_key_value().map_or(1, |(last, _)| last + 1);
            self.insert(slot, page);
            slot
        }

        fn remove(&mut self, slot: i64) -> Page {
            BTreeMap::remove(self, &slot).unwrap()
        }
    }

    #[test]
    fn it_agrees_with_a_sorted_map_as_it_grows_and_shrinks_and_leaves_no_page_behind() {
        let (mut random, mut tree, pages) = (fastrand::Rng::with_seed(1), Tree::default(), &mut BTreeMap::new());
        let mut model = BTreeMap::<i64, i64>::new();
        let row = |number: i64| Packed::of(&[(number / 4).into(), (number % 4).into()]);
        let number_of = |row: &[u8]| packed::values(row).fold(0, |number, part| 4 * number + whole(&part));
        let plain = |item: Option<Item>| item.map(|item| (number_of(&item.row), item.weight));
        let copied = |found: Option<(&i64, &i64)>| found.map(|(number, weight)| (*number, *weight));
        for step in 0..6000 {
            let (number, weight) = (random.i64(0..150), random.i64(-2..=2) + [1, -2][step / 1000 % 2]);
            assert_eq!(tree.weight_of(&row(number), pages), model.get(&number).copied().unwrap_or(0));
            let before = tree.add(&row(number), weight, pages);
            assert_eq!(before, model.remove(&number).unwrap_or(0));
            model.extend(Some((number, before + weight)).filter(|(_, weight)| *weight > 0));

            let (start, is_after) = (random.i64(-1..40), random.bool());
            let (prefix, at) = (Packed::of(&[start.into()]), 4 * (start + i64::from(is_after)));
            let point = if is_after { Point::After(&prefix) } else { Point::Before(&prefix) };
            assert_eq!(plain(tree.first_after(point, pages)), copied(model.range(at..).next()));
            assert_eq!(plain(tree.last_before(point, pages)), copied(model.range(..at).next_back()));
            let position = tree.position(point, pages);
            assert_eq!(position, model.range(..at).map(|(_, weight)| weight).sum::<i64>());
            assert_eq!(plain(tree.nth(position, pages)), copied(model.range(at..).next()));
            let (found, has_more) = tree.scan(point, 2, pages);
            assert!(has_more || found.len() == model.range(at..).count());

            let had_rows = !tree.is_empty();
            let taken = tree.take_first(|_, weight| if step % 50 == 0 { weight.min(2) } else { 0 }, pages);
            assert_eq!(!taken.is_empty(), had_rows && step % 50 == 0);
            for (row, weight) in taken.rows() {
                let (number, before) = model.pop_first().unwrap();
                assert_eq!((number_of(row), weight), (number, before.min(2)));
                model.extend(Some((number, before - weight)).filter(|(_, weight)| *weight > 0));
            }
        }
        (0..100).for_each(|number| _ = tree.add(&row(number), 1, pages));
        tree.clear(pages);
        assert!(tree.is_empty() && pages.is_empty());
    }
}
