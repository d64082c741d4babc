//! Regular expressions. They match in time that is linear in the text, whatever the pattern.

use std::cell::RefCell;

use compact_str::CompactString;
use keyweir_state::Value;
use regex::{CaptureLocations, Regex, RegexBuilder};

use super::{Function, TEXT, TRUTH, check_result_size};
use crate::Reject;
use crate::coercion::spelling;
use crate::expression::convert::{integer, is_not, text};
use crate::reject::shorten;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(&["regexp_matches"], 2..=3, TRUTH, matches).checking(1, check),
    Function::new(&["regexp_extract"], 2..=4, TEXT, extract).checking(1, check),
    Function::new(&["regexp_replace"], 3..=4, TEXT, replace).checking(1, check),
];

const MAX_COMPILED_BYTES: usize = 1 << 20;
/// How many compiled patterns each thread keeps.
const KEPT_PATTERNS: usize = 32;

struct KeptPattern {
    options: CompactString,
    regex: Regex,
    /// Where its groups last matched, kept for its memory.
    groups: CaptureLocations,
}

thread_local!(static KEPT: RefCell<Vec<KeptPattern>> = const { RefCell::new(Vec::new()) });

fn compile(pattern: &str, options: &str) -> Result<Regex, Reject> {
    if !options.chars().all(|option| "cgis".contains(option)) {
        return Err(is_not(&options.into(), "some of the options c, g, i and s"));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(options.contains('i')).dot_matches_new_line(options.contains('s'));
    builder.size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Reject::new(format_args!("'{}' is not a regular expression ({cause})", shorten(pattern)))
    })
}

fn check(pattern: &Value) -> Result<(), Reject> {
    compile(&text(pattern), "").map(drop)
}

fn with_regex<T>(
    pattern: &Value,
    options: Option<&Value>,
    work: impl FnOnce(&mut KeptPattern) -> Result<T, Reject>,
) -> Result<T, Reject> {
    let (pattern, options) = (text(pattern), options.map(spelling).unwrap_or_default());
    KEPT.with_borrow_mut(|kept| {
        if let Some(found) = kept.iter_mut().find(|it| it.regex.as_str() == pattern && it.options == options) {
            return work(found);
        }
        kept.truncate(KEPT_PATTERNS - 1);
        let regex = compile(&pattern, &options)?;
        work(kept.insert_mut(0, KeptPattern { groups: regex.capture_locations(), regex, options }))
    })
}

fn matches(args: &[Value]) -> Result<Value, Reject> {
    with_regex(&args[1], args.get(2), |kept| Ok(kept.regex.is_match(&text(&args[0])).into()))
}

fn extract(args: &[Value]) -> Result<Value, Reject> {
    let (whole, number) = (text(&args[0]), args.get(2).map_or(Ok(0), integer)?);
    with_regex(&args[1], args.get(3), |KeptPattern { regex, groups, .. }| {
        let group = usize::try_from(number).ok().filter(|group| *group < regex.captures_len());
        let group = group.ok_or_else(|| is_not(&number.into(), "a group of the pattern"))?;
        let found = regex.captures_read(groups, &whole).and_then(|_| groups.get(group));
        Ok(found.map_or("", |(start, end)| &whole[start..end]).into())
    })
}

/// `\1` in the replacement stands for the first group. Only the option `g` replaces more than the first match.
fn replace(args: &[Value]) -> Result<Value, Reject> {
    let (whole, replacement) = (text(&args[0]), text(&args[2]));
    let most = if args.get(3).is_some_and(|options| text(options).contains('g')) { usize::MAX } else { 1 };
    with_regex(&args[1], args.get(3), |KeptPattern { regex, .. }| {
        let (mut made, mut copied) = (String::new(), 0);
        for groups in regex.captures_iter(&whole).take(most) {
            let found = groups.get_match();
            made.push_str(&whole[std::mem::replace(&mut copied, found.end())..found.start()]);
            let mut characters = replacement.chars();
            while let Some(character) = characters.next() {
                let escaped = if character == '\\' { characters.next() } else { None };
                match escaped.and_then(|digit| digit.to_digit(10)) {
                    Some(group) => made.push_str(groups.get(group as usize).map_or("", |part| part.as_str())),
                    None => made.push(escaped.unwrap_or(character)),
                }
                check_result_size(made.len())?;
            }
        }
        Ok((made + &whole[copied..]).into())
    })
}
