//! Reads what the first release stored of a job.

use toml::de::DeTable;

use crate::Copies;

/// What a job file asks for, with today's defaults for what it leaves out.
pub fn stated_copies(file: &str) -> Option<Copies> {
    let top = DeTable::parse(file).ok()?.into_inner();
    let count = |key| {
        let integer = top.get(key)?.get_ref().as_integer()?;
        u32::from_str_radix(integer.as_str(), integer.radix()).ok()
    };
    Some(Copies { wanted: count("copies").unwrap_or(Copies::default().wanted), stated_least: count("min_copies") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_job_takes_the_defaults_for_the_copies_that_it_did_not_state() {
        for (file, wanted) in [
            ("", (3, 2)),
            ("copies = 2\nmin_copies = 1", (2, 1)),
            ("min_copies = 1", (3, 1)),
            ("copies = 2", (2, 2)),
            ("copies = 1", (1, 1)),
        ] {
            assert_eq!(stated_copies(file).map(|copies| (copies.wanted, copies.least())), Some(wanted), "{file}");
        }
    }
}
