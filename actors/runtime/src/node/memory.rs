//! How a node's memory budget is shared among its copies.
//!
//! A copy may hold any amount while the node has room. As that runs out the largest give way, and then all that hold more than an even share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub struct Memory {
    budget: usize,
    /// Past this, input waits.
    limit: usize,
    held: AtomicUsize,
    /// The sum of the squares of each copy's KiB.
    squares: AtomicU64,
    copies: AtomicUsize,
    /// How many of them have a snapshot under way, after which they can give memory up.
    saving: AtomicUsize,
}

/// How soon a copy must give up memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// The node is near its budget.
    Soon,
    /// It is past that.
    AtOnce,
    /// It is so far past that no entry is applied before a snapshot has made room.
    Stop,
}

impl Memory {
    /// State may pass the `budget` by `slack` before input waits.
    pub fn new(budget: usize, slack: usize) -> Arc<Self> {
        Arc::new(Self {
            budget,
            limit: budget.saturating_add(slack),
            held: AtomicUsize::new(0),
            squares: AtomicU64::new(0),
            copies: AtomicUsize::new(0),
            saving: AtomicUsize::new(0),
        })
    }

    /// That on a copy which holds so many `bytes`.
    pub fn pressure(&self, bytes: usize) -> Pressure {
        let near = self.budget - self.budget / 8;
        match self.held.load(Relaxed) {
            held if held <= near || bytes <= near / self.copies.load(Relaxed).max(1) => Pressure::None,
            held if held <= self.budget && !self.is_among_largest(bytes, held) => Pressure::None,
            held if held <= self.budget => Pressure::Soon,
            held if held <= self.limit => Pressure::AtOnce,
            _ => Pressure::Stop,
        }
    }

    /// Whether it is as large as the copy that the average byte lies in. One that has just given way is not.
    fn is_among_largest(&self, bytes: usize, held: usize) -> bool {
        kib(bytes).saturating_mul(kib(held)) >= self.squares.load(Relaxed)
    }

    /// The account of a new copy.
    pub fn open_account(self: &Arc<Self>) -> Account {
        self.copies.fetch_add(1, Relaxed);
        Account { memory: self.clone(), bytes: 0, is_saving: false }
    }
}

fn kib(bytes: usize) -> u64 {
    bytes as u64 >> 10
}

/// What one copy holds.
pub struct Account {
    memory: Arc<Memory>,
    bytes: usize,
    is_saving: bool,
}

impl Account {
    /// Says what it holds now, and gives the pressure on it.
    pub fn set(&mut self, bytes: usize) -> Pressure {
        if bytes != self.bytes {
            let before = std::mem::replace(&mut self.bytes, bytes);
            self.memory.held.fetch_add(bytes.wrapping_sub(before), Relaxed);
            self.memory.squares.fetch_add(kib(bytes).pow(2).wrapping_sub(kib(before).pow(2)), Relaxed);
        }
        self.memory.pressure(bytes)
    }

    /// Says whether it has a snapshot under way.
    pub fn set_saving(&mut self, is_saving: bool) {
        let change = usize::from(is_saving).wrapping_sub(std::mem::replace(&mut self.is_saving, is_saving).into());
        self.memory.saving.fetch_add(change, Relaxed);
    }

    /// How many other copies have one.
    pub fn others_saving(&self) -> usize {
        self.memory.saving.load(Relaxed) - usize::from(self.is_saving)
    }

    /// Whether the node is past its limit, and room is being made. One entry may bring in far more than a copy's share.
    pub fn must_give_way(&self) -> bool {
        self.memory.held.load(Relaxed) > self.memory.limit && self.memory.saving.load(Relaxed) > 0
    }

    /// What it keeps when it gives way. Going well down keeps the next few keys from forcing another snapshot.
    pub fn allowance(&self) -> usize {
        let (budget, held) = (self.memory.budget as u128, self.memory.held.load(Relaxed) as u128);
        (self.bytes as u128 * budget / held.max(budget).max(1) * 2 / 3) as usize
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(0);
        self.set_saving(false);
        self.memory.copies.fetch_sub(1, Relaxed);
    }
}

#[test]
fn one_copy_may_use_what_the_others_leave_and_gives_way_when_they_want_it() {
    let memory = Memory::new(800, 50);
    let [mut large, mut small, quiet] = [(); 3].map(|()| memory.open_account());
    assert!(large.set(650) == Pressure::None);
    assert!(small.set(100) == Pressure::None && large.set(650) == Pressure::Soon);
    assert!(small.set(200) == Pressure::None && large.set(650) == Pressure::AtOnce);
    assert!(large.set(700) == Pressure::Stop && large.allowance() < 700 * 2 / 3);
    assert!(!small.must_give_way(), "no snapshot would end its wait");
    large.set_saving(true);
    assert!(small.must_give_way());
    drop((small, quiet));
    assert!(large.set(650) == Pressure::None);
}

#[test]
fn near_the_budget_only_the_largest_give_way() {
    let memory = Memory::new(100 << 20, 0);
    let mut accounts = [(); 10].map(|()| memory.open_account());
    let sizes = [35 << 20, 35 << 20, 20 << 20];
    accounts.iter_mut().zip(sizes).for_each(|(account, bytes)| _ = account.set(bytes));
    assert!(sizes.map(|bytes| memory.pressure(bytes)) == [Pressure::Soon, Pressure::Soon, Pressure::None]);
}
