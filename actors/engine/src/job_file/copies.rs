//! The keys `copies` and `min_copies`.

use keyweir_plan::Copies;

use super::error::Faults;
use super::section::Section;

pub(super) fn read(top: &Section<'_>) -> Result<Copies, Faults> {
    let mut copies = Copies::default();
    if let Some(wanted) = top.count("copies", 1..=16)? {
        copies.wanted = wanted.value;
    }
    if let Some(least) = top.count("min_copies", 1..=16)? {
        if least.value > copies.wanted {
            let problem = format!("`min_copies` is above `copies`, which is {}", copies.wanted);
            return Err(least.fault(problem).hint("lower it, or raise `copies`").into());
        }
        copies.stated_least = Some(least.value);
    }
    Ok(copies)
}
