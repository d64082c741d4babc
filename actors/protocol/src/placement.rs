//! Decides where each group's copies should be.
//!
//! A copy goes to the least loaded node, and rendezvous hashing chooses among equals. Each placement starts from the
//! one before and moves only what it must, so a join or a leave moves about 1/n of the groups at any size.

use std::cmp::Reverse;

use keyweir_state::StoreId;
use serde::{Deserialize, Serialize};

/// For each stage and each of its groups, the stores that should hold a copy, the primary first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The stores that it was made for.
    pub stores: Vec<StoreId>,
    /// Indexes into `stores`.
    stages: Vec<Vec<Vec<u16>>>,
}

/// What a stage asks for.
#[derive(Clone, Copy, Debug)]
pub struct PlacementRequest {
    /// How many groups it has.
    pub groups: u32,
    /// The store that must be the primary of them all, if there is one.
    pub pin: Option<StoreId>,
}

impl Placement {
    /// Where one group should be, the primary first.
    pub fn targets(&self, stage: usize, group: u32) -> impl Iterator<Item = StoreId> {
        let targets = self.stages.get(stage).and_then(|groups| groups.get(group as usize));
        targets.into_iter().flatten().filter_map(|&node| self.stores.get(usize::from(node)).copied())
    }

    /// Whether it has this many `copies` of just the groups of `demands`.
    pub fn fits(&self, demands: &[PlacementRequest], copies: usize) -> bool {
        let fits = |(groups, demand): (&Vec<Vec<u16>>, &PlacementRequest)| {
            groups.len() == demand.groups as usize && groups.first().is_none_or(|nodes| nodes.len() == copies)
        };
        self.stages.len() == demands.len() && self.stages.iter().zip(demands).all(fits)
    }

    /// The placement that follows this one when `stores` are the nodes to use. Copies on other nodes are always placed
    /// anew; the rest move only to `rebalance`.
    pub fn next(&self, demands: &[PlacementRequest], copies: usize, stores: &[StoreId], rebalance: bool) -> Self {
        let node_of = |store| stores.iter().position(|other| *other == store);
        let mut overall = vec![0; stores.len()];
        let mut stages = Vec::new();
        for (stage, demand) in demands.iter().enumerate() {
            let old = |group| self.targets(stage, group);
            let mut balancer = Balancer {
                stores,
                salt: stage as u64,
                groups: (0..demand.groups).map(|group| old(group).filter_map(node_of).collect()).collect(),
                has_primary: (0..demand.groups).map(|group| old(group).next().and_then(node_of).is_some()).collect(),
                copies: vec![0; stores.len()],
                primaries: vec![0; stores.len()],
                overall: &mut overall,
            };
            balancer.run(copies.min(stores.len()), demand.pin.and_then(node_of), rebalance);
            stages.push(balancer.groups.iter().map(|nodes| nodes.iter().map(|&node| node as u16).collect()).collect());
        }
        Self { stores: stores.to_vec(), stages }
    }
}

/// Places one stage. Each is balanced by itself, since their groups differ widely in work.
struct Balancer<'a> {
    stores: &'a [StoreId],
    salt: u64,
    groups: Vec<Vec<usize>>,
    has_primary: Vec<bool>,
    copies: Vec<usize>,
    primaries: Vec<usize>,
    /// The primaries of the stages before this one.
    overall: &'a mut [usize],
}

impl Balancer<'_> {
    fn run(&mut self, wanted: usize, pin: Option<usize>, rebalance: bool) {
        if wanted == 0 || self.groups.is_empty() {
            return;
        }
        for (nodes, has_primary) in self.groups.iter_mut().zip(&mut self.has_primary) {
            if let Some(pin) = pin {
                nodes.retain(|node| *node != pin);
                nodes.insert(0, pin);
                *has_primary = true;
            }
            nodes.truncate(wanted);
            nodes.iter().for_each(|&node| self.copies[node] += 1);
            if *has_primary {
                self.primaries[nodes[0]] += 1;
            }
        }
        for group in 0..self.groups.len() {
            self.fill(group, wanted);
        }
        if rebalance && pin.is_none() {
            while self.move_a_copy() {}
            while self.swap_a_primary() {}
        }
        self.overall.iter_mut().zip(&self.primaries).for_each(|(overall, primaries)| *overall += primaries);
    }

    fn affinity(&self, group: usize, node: usize) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&(self.salt << 32 | group as u64).to_le_bytes(), self.stores[node].0)
    }

    fn fill(&mut self, group: usize, wanted: usize) {
        while self.groups[group].len() < wanted {
            let free = (0..self.stores.len()).filter(|node| !self.groups[group].contains(node));
            let load = |&node: &usize| {
                let primaries = if self.has_primary[group] { 0 } else { self.primaries[node] };
                (self.copies[node], primaries, self.overall[node], Reverse(self.affinity(group, node)))
            };
            let node = free.min_by_key(load).expect("no more copies are wanted than there are nodes");
            self.groups[group].push(node);
            self.copies[node] += 1;
        }
        if !self.has_primary[group] {
            let nodes = &mut self.groups[group];
            let least = (0..nodes.len()).min_by_key(|&at| self.primaries[nodes[at]]).expect("a copy is wanted");
            nodes.swap(0, least);
            self.primaries[nodes[0]] += 1;
        }
    }

    /// Moves a copy from a fullest node to the emptiest, unless they are already even.
    fn move_a_copy(&mut self) -> bool {
        let to = (0..self.stores.len()).min_by_key(|&node| self.copies[node]).expect("there is a node");
        let most = *self.copies.iter().max().expect("there is a node");
        if most <= self.copies[to] + 1 {
            return false;
        }
        let elsewhere = self.groups.iter().enumerate().filter(|(_, nodes)| !nodes.contains(&to));
        let copies =
            elsewhere.flat_map(|(group, nodes)| nodes.iter().enumerate().map(move |(at, &from)| (group, at, from)));
        // A primary moves with its copy if that evens out the primaries too, and otherwise stays.
        let merit = |&(group, at, from): &(usize, usize, usize)| {
            let gain = if at == 0 { 2 * (self.primaries[from] as i64 - self.primaries[to] as i64) - 3 } else { 0 };
            (gain, self.affinity(group, to))
        };
        let best = copies.filter(|&(_, _, from)| self.copies[from] == most).max_by_key(merit);
        let (group, at, from) = best.expect("a fuller node has a group that the emptier one lacks");
        self.groups[group][at] = to;
        (self.copies[from], self.copies[to]) = (most - 1, self.copies[to] + 1);
        if at == 0 {
            self.primaries[from] -= 1;
            self.primaries[to] += 1;
        }
        true
    }

    /// Makes a replica the primary where that evens things out the most. No data moves.
    fn swap_a_primary(&mut self) -> bool {
        let replicas =
            self.groups.iter().enumerate().flat_map(|(group, nodes)| (1..nodes.len()).map(move |at| (group, at)));
        let gain = |&(group, at): &(usize, usize)| {
            self.primaries[self.groups[group][0]].saturating_sub(self.primaries[self.groups[group][at]])
        };
        // Evening out a difference of two would hand over more groups than it is worth on a large cluster.
        let least_gain = if self.stores.len() > 8 { 3 } else { 2 };
        let Some((group, at)) = replicas.max_by_key(gain).filter(|best| gain(best) >= least_gain) else { return false };
        self.primaries[self.groups[group][0]] -= 1;
        self.groups[group].swap(0, at);
        self.primaries[self.groups[group][0]] += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(placement: &Placement, groups: u32) -> Vec<Vec<StoreId>> {
        (0..groups).map(|group| placement.targets(0, group).collect()).collect()
    }

    #[test]
    fn joins_and_leaves_stay_even_and_move_at_most_twice_the_ideal_share() {
        for (seed, groups, copies, largest) in [(1, 64, 2, 12), (2, 256, 3, 30), (3, 100, 1, 20), (4, 256, 2, 50)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let demands = [PlacementRequest { groups, pin: None }];
            let mut stores: Vec<_> = (0..copies).map(|_| StoreId(random.u64(..))).collect();
            let mut placement = Placement::default().next(&demands, copies, &stores, true);
            for step in 0..2 * (largest - copies) {
                let before = targets(&placement, groups);
                match step < largest - copies {
                    true => stores.push(StoreId(random.u64(..))),
                    false => drop(stores.remove(random.usize(..stores.len()))),
                }
                let ideal = f64::from(groups) / stores.len().max(placement.stores.len()) as f64;
                placement = placement.next(&demands, copies, &stores, true);
                let after = targets(&placement, groups);
                let pairs = || before.iter().zip(&after);
                let new_copies: usize = pairs().map(|(old, new)| new.iter().filter(|s| !old.contains(s)).count()).sum();
                let new_primaries = pairs().filter(|(old, new)| old[0] != new[0]).count();
                assert!(new_copies as f64 <= 2.0 * ideal * copies as f64, "{new_copies} copies, ideal {ideal}");
                assert!(new_primaries as f64 <= 2.0 * ideal, "{new_primaries} primaries, ideal {ideal}");
                let loads = stores.iter().map(|store| after.iter().filter(|nodes| nodes.contains(store)).count());
                assert!(loads.clone().max().unwrap() <= loads.clone().min().unwrap() + 1);
                assert_eq!(loads.sum::<usize>(), groups as usize * copies, "each copy is on a node of its own");
                assert_eq!(placement.next(&demands, copies, &stores, true), placement, "it is stable");
            }
        }
    }

    #[test]
    fn without_rebalancing_a_new_node_only_takes_missing_copies_and_a_pin_holds() {
        let stores = [StoreId(1), StoreId(2), StoreId(3)];
        let demands = [PlacementRequest { groups: 8, pin: None }, PlacementRequest { groups: 1, pin: Some(stores[1]) }];
        let two = Placement::default().next(&demands, 2, &stores[..2], false);
        assert_eq!(targets(&two.next(&demands, 2, &stores, false), 8), targets(&two, 8));
        let without_first = two.next(&demands, 2, &stores[1..], false);
        assert!(targets(&without_first, 8).iter().all(|nodes| nodes.len() == 2 && nodes.contains(&stores[2])));
        assert_eq!(without_first.targets(1, 0).next(), Some(stores[1]));
    }
}
