//! A sorted set of rows in a key's slots: a B+ tree whose pages are loaded and stored one by one.
//!
//! Each row has a weight, and each branch knows the weight below it, so a row can be found by its position too. Pages
//! are split when they are full and dropped when they are empty, but never merged.

use keyweir_state::Value;
use serde::{Deserialize, Serialize};

use crate::expression::order::SortOrder;

const MOST_ITEMS: usize = if cfg!(test) { 3 } else { 32 };

pub(super) type Values = Box<[Value]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub(super) values: Values,
    pub(super) weight: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Child {
    /// No row of this child is below it, unless this is the first, and none of those before reaches it.
    least: Values,
    slot: i64,
    weight: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum TreePage {
    Leaf(Vec<Item>),
    Branch(Vec<Child>),
}

impl Default for TreePage {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

/// Where a key's trees keep all but their roots. A page that can't be read is blank, and the step is then thrown away.
pub(super) trait Pages {
    fn peek(&mut self, slot: i64) -> Option<&TreePage>;
    /// The page must be put back or removed.
    fn take(&mut self, slot: i64) -> TreePage;
    fn put(&mut self, slot: i64, page: TreePage);
    fn add(&mut self, page: TreePage) -> i64;
    fn remove(&mut self, slot: i64) -> TreePage;
}

/// Says whether a row is at or after some point. It must hold for every row after one that it holds for.
pub(super) type IsPast<'a> = &'a dyn Fn(&[Value]) -> bool;

impl TreePage {
    fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    fn weight(&self) -> i64 {
        match self {
            Self::Leaf(items) => items.iter().map(|item| item.weight).sum(),
            Self::Branch(children) => children.iter().map(|child| child.weight).sum(),
        }
    }

    fn split_off(&mut self) -> Self {
        match self {
            Self::Leaf(items) => Self::Leaf(items.split_off(items.len() / 2)),
            Self::Branch(children) => Self::Branch(children.split_off(children.len() / 2)),
        }
    }

    fn into_child(self, pages: &mut dyn Pages) -> Child {
        let least = match &self {
            Self::Leaf(items) => items[0].values.clone(),
            Self::Branch(children) => children[0].least.clone(),
        };
        Child { least, weight: self.weight(), slot: pages.add(self) }
    }

    /// Gives the row's weight from before.
    fn add(&mut self, order: &SortOrder, values: Values, weight: i64, pages: &mut dyn Pages) -> i64 {
        let children = match self {
            Self::Branch(children) => children,
            Self::Leaf(items) => match items.binary_search_by(|item| order.compare(&item.values, &values)) {
                Ok(at) if items[at].weight + weight <= 0 => return items.remove(at).weight,
                Ok(at) => {
                    items[at].weight += weight;
                    return items[at].weight - weight;
                }
                Err(at) => {
                    items.splice(at..at, (weight > 0).then_some(Item { values, weight }));
                    return 0;
                }
            },
        };
        let at = last_not_past(children, &|least| order.compare(least, &values).is_gt());
        let (slot, mut page) = (children[at].slot, pages.take(children[at].slot));
        let before = page.add(order, values, weight, pages);
        children[at].weight += weight.max(-before);
        if page.len() == 0 {
            pages.remove(children.remove(at).slot);
            return before;
        }
        if page.len() > MOST_ITEMS {
            let upper = page.split_off().into_child(pages);
            children[at].weight -= upper.weight;
            children.insert(at + 1, upper);
        }
        pages.put(slot, page);
        before
    }
}

/// The child in which the rows begin to be past.
fn last_not_past(children: &[Child], is_past: IsPast<'_>) -> usize {
    children[1..].partition_point(|child| !is_past(&child.least))
}

/// The root.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tree(TreePage);

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    /// The sum of its rows' weights.
    pub fn weight(&self) -> i64 {
        self.0.weight()
    }

    /// Adds to a row's weight, and gives what that was before. A row whose weight comes to 0 is removed.
    pub fn add(&mut self, order: &SortOrder, values: Values, weight: i64, pages: &mut dyn Pages) -> i64 {
        let before = self.0.add(order, values, weight, pages);
        if self.0.len() > MOST_ITEMS {
            let upper = self.0.split_off().into_child(pages);
            self.0 = TreePage::Branch(vec![std::mem::take(&mut self.0).into_child(pages), upper]);
        }
        while let TreePage::Branch(children) = &self.0
            && children.len() <= 1
        {
            self.0 = children.first().map(|only| pages.remove(only.slot)).unwrap_or_default();
        }
        before
    }

    pub fn remove(&mut self, order: &SortOrder, item: Item, pages: &mut dyn Pages) {
        self.add(order, item.values, -item.weight, pages);
    }

    /// The row that stands for one more of `values`, or for the last of them if `is_new` is false. Each has its number at
    /// its end, so that equal rows are separate items.
    pub fn copy_of(&self, order: &SortOrder, mut values: Vec<Value>, is_new: bool, pages: &mut dyn Pages) -> Values {
        let last = self.last_before(&|row| order.compare(row, &values).is_gt(), pages);
        let last = last.filter(|last| order.compare(&last.values, &values).is_eq());
        values.push(last.map_or(0, |last| whole(&last.values[values.len()]) + i64::from(is_new)).into());
        values.into()
    }

    /// The first rows that are past: at least one if there is any, and at most `most`.
    pub fn scan(&self, is_past: IsPast<'_>, most: usize, pages: &mut dyn Pages) -> Vec<Item> {
        let (mut slot, mut next_slot) = (None, None);
        while let Some(page) = self.page(slot, pages) {
            slot = match page {
                TreePage::Branch(children) => {
                    let at = last_not_past(children, is_past);
                    next_slot = children.get(at + 1).map(|next| next.slot).or(next_slot);
                    Some(children[at].slot)
                }
                TreePage::Leaf(items) => match &items[items.partition_point(|item| !is_past(&item.values))..] {
                    [] if next_slot.is_some() => next_slot.take(),
                    found => return found.iter().take(most).cloned().collect(),
                },
            };
        }
        Vec::new()
    }

    pub fn first_past(&self, is_past: IsPast<'_>, pages: &mut dyn Pages) -> Option<Item> {
        self.scan(is_past, 1, pages).pop()
    }

    pub fn first(&self, pages: &mut dyn Pages) -> Option<Item> {
        self.first_past(&|_| true, pages)
    }

    /// The last row that is not past.
    pub fn last_before(&self, is_past: IsPast<'_>, pages: &mut dyn Pages) -> Option<Item> {
        let (mut slot, mut previous_slot) = (None, None);
        loop {
            slot = Some(match self.page(slot, pages)? {
                TreePage::Branch(children) => {
                    let at = last_not_past(children, is_past);
                    previous_slot = children[..at].last().map(|previous| previous.slot).or(previous_slot);
                    children[at].slot
                }
                TreePage::Leaf(items) => match items[..items.partition_point(|item| !is_past(&item.values))].last() {
                    None => previous_slot.take()?,
                    found => return found.cloned(),
                },
            });
        }
    }

    pub fn last(&self, pages: &mut dyn Pages) -> Option<Item> {
        self.last_before(&|_| false, pages)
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
            slot = Some(match self.page(slot, pages)? {
                TreePage::Branch(children) => children.iter().find(|child| holds(child.weight))?.slot,
                TreePage::Leaf(items) => return items.iter().find(|item| holds(item.weight)).cloned(),
            });
        }
    }

    /// The weight of the rows that are not past.
    pub fn position(&self, is_past: IsPast<'_>, pages: &mut dyn Pages) -> i64 {
        let (mut slot, mut position) = (None, 0);
        loop {
            match self.page(slot, pages) {
                Some(TreePage::Branch(children)) => {
                    let at = last_not_past(children, is_past);
                    position += children[..at].iter().map(|child| child.weight).sum::<i64>();
                    slot = Some(children[at].slot);
                }
                Some(TreePage::Leaf(items)) => {
                    return items
                        .iter()
                        .take_while(|item| !is_past(&item.values))
                        .fold(position, |sum, it| sum + it.weight);
                }
                None => return position,
            }
        }
    }

    pub fn clear(&mut self, pages: &mut dyn Pages) {
        let mut left = vec![std::mem::take(&mut self.0)];
        while let Some(page) = left.pop() {
            if let TreePage::Branch(children) = page {
                left.extend(children.iter().map(|child| pages.remove(child.slot)));
            }
        }
    }

    fn page<'a>(&'a self, slot: Option<i64>, pages: &'a mut dyn Pages) -> Option<&'a TreePage> {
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

    impl Pages for BTreeMap<i64, TreePage> {
        fn peek(&mut self, slot: i64) -> Option<&TreePage> {
            Some(&self[&slot])
        }

        fn take(&mut self, slot: i64) -> TreePage {
            std::mem::take(self.get_mut(&slot).unwrap())
        }

        fn put(&mut self, slot: i64, page: TreePage) {
            self.insert(slot, page);
        }

        fn add(&mut self, page: TreePage) -> i64 {
            let slot = self.last_key_value().map_or(0, |(last, _)| last + 1);
            self.insert(slot, page);
            slot
        }

        fn remove(&mut self, slot: i64) -> TreePage {
            BTreeMap::remove(self, &slot).unwrap()
        }
    }

    #[test]
    fn it_agrees_with_a_sorted_map_as_it_grows_and_shrinks_and_leaves_no_page_behind() {
        let (mut random, mut tree, pages) = (fastrand::Rng::with_seed(1), Tree::default(), &mut BTreeMap::new());
        let mut model = BTreeMap::<i64, i64>::new();
        let plain = |item: Option<Item>| item.map(|item| (whole(&item.values[0]), item.weight));
        for step in 0..6000 {
            let (number, weight) = (random.i64(..).rem_euclid(150), random.i64(-2..=2) + [1, -2][step / 1000 % 2]);
            let before = tree.add(SortOrder::ASCENDING, [number.into()].into(), weight, pages);
            assert_eq!(before, model.remove(&number).unwrap_or(0));
            model.extend(Some((number, before + weight)).filter(|(_, weight)| *weight > 0));

            let point = random.i64(-1..152);
            let is_past = &|row: &[Value]| whole(&row[0]) >= point;
            let copied = |found: Option<(&i64, &i64)>| found.map(|(number, weight)| (*number, *weight));
            assert_eq!(plain(tree.first_past(is_past, pages)), copied(model.range(point..).next()));
            assert_eq!(plain(tree.last_before(is_past, pages)), copied(model.range(..point).next_back()));
            let position = tree.position(is_past, pages);
            assert_eq!(position, model.range(..point).map(|(_, weight)| weight).sum::<i64>());
            assert_eq!(plain(tree.nth(position, pages)), copied(model.range(point..).next()));
        }
        (0..100).for_each(|number| _ = tree.add(SortOrder::ASCENDING, [number.into()].into(), 1, pages));
        tree.clear(pages);
        assert!(tree.is_empty() && pages.is_empty());
    }
}
