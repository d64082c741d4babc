//! Which shards may be read: a key's records pass from a shard to its children, so those wait for their parents.

use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Shard {
    pub id: String,
    /// One after a split, and two after a merge.
    pub parents: Vec<String>,
}

impl Shard {
    /// The number in its id, which is higher than its parents'.
    pub fn number(&self) -> Option<u32> {
        number_in(&self.id)
    }
}

/// The shards that can start, given whether each one that has started has ended. A parent that is neither known nor
/// listed was removed by retention before the job began.
///
/// The error is a shard that has ended, but whose children aren't listed yet. The source must wait for them, or its
/// watermark would pass their records.
pub(super) fn readable<'a>(listed: &'a [Shard], has_ended: &BTreeMap<String, bool>) -> Result<Vec<&'a Shard>, &'a str> {
    let ids: BTreeSet<_> = listed.iter().map(|shard| &shard.id).collect();
    let parents: BTreeSet<_> = listed.iter().flat_map(|shard| &shard.parents).collect();
    if let Some(&childless) = ids.difference(&parents).find(|id| has_ended.get(**id) == Some(&true)) {
        return Err(childless);
    }
    let is_through = |parent: &String| has_ended.get(parent).copied().unwrap_or_else(|| !ids.contains(parent));
    let is_new = |shard: &Shard| !has_ended.contains_key(&shard.id);
    Ok(listed.iter().filter(|shard| is_new(shard) && shard.parents.iter().all(is_through)).collect())
}

/// Whether retention has removed the shard `id`. A list that lacks it but has no later shard may only be stale.
pub(super) fn has_expired(listed: &[Shard], id: &str) -> bool {
    listed.iter().all(|shard| shard.id != id) && listed.iter().any(|shard| shard.number() > number_in(id))
}

fn number_in(id: &str) -> Option<u32> {
    id.rsplit('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 0 splits into 2 and 3, and then 3 and 1 merge into 4.
    const FAMILY: [(&str, &[&str]); 5] = [("0", &[]), ("1", &[]), ("2", &["0"]), ("3", &["0"]), ("4", &["3", "1"])];

    fn next(listed: &[(&str, &[&str])], ended: &str, running: &str) -> Result<String, String> {
        let shard = |(id, parents): &(&str, &[&str])| Shard {
            id: id.to_string(),
            parents: parents.iter().map(ToString::to_string).collect(),
        };
        let listed: Vec<_> = listed.iter().map(shard).collect();
        let known = ended.chars().chain(running.chars()).map(|id| (id.to_string(), ended.contains(id))).collect();
        Ok(readable(&listed, &known)?.iter().map(|shard| shard.id.as_str()).collect())
    }

    #[test]
    fn a_shard_waits_for_all_its_parents() {
        assert_eq!(next(&FAMILY, "", "").unwrap(), "01");
        assert_eq!(next(&FAMILY, "1", "0").unwrap(), "", "its other parent hasn't even started");
        assert_eq!(next(&FAMILY, "01", "").unwrap(), "23");
        assert_eq!(next(&FAMILY, "03", "12").unwrap(), "");
        assert_eq!(next(&FAMILY, "013", "2").unwrap(), "4");
    }

    #[test]
    fn a_parent_that_has_expired_holds_nothing_back_unless_it_was_being_read() {
        assert_eq!(next(&FAMILY[1..], "", "").unwrap(), "123");
        assert_eq!(next(&FAMILY[1..], "", "01").unwrap(), "");
    }

    #[test]
    fn a_shard_has_expired_if_a_list_lacks_it_and_has_a_later_one() {
        let listed = ["1", "3"].map(|id| Shard { id: id.to_owned(), parents: Vec::new() });
        assert_eq!(["0", "1", "2", "4"].map(|id| has_expired(&listed, id)), [true, false, true, false]);
    }

    #[test]
    fn a_list_that_lacks_the_children_of_an_ended_shard_is_stale() {
        assert_eq!(next(&FAMILY[..2], "0", "1"), Err("0".to_owned()));
    }
}
