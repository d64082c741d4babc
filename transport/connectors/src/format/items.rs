//! Makes a record of each item of a list in a JSON message, with the message's other fields beside the item's own.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::cell::{RawField, RawKind};
use super::relocated::Relocated;
use super::{Block, Decoder, Layout, json, quote};
use crate::{MissingFields, Origin, Records};

/// The path of a message that is a list itself.
pub(crate) const WHOLE_MESSAGE: &str = ".";

/// Each item gets a copy of the other fields, so a small message could otherwise grow without bound.
const MOST_BYTES: usize = 64 << 20;

/// Items are handed on in blocks of about this size.
const BLOCK_BYTES: usize = 256 << 10;

/// A field's name as it was written, and its JSON.
type Member<'a> = (&'a str, Cow<'a, str>);

fn members(object: &str) -> impl Iterator<Item = Member<'_>> {
    json::entries(object).map(|(name, value)| match value.kind {
        RawKind::String | RawKind::Escaped => (name.raw, format!("\"{}\"", value.raw).into()),
        _ => (name.raw, value.raw.into()),
    })
}

fn write_object<'a>(members: impl Iterator<Item = &'a Member<'a>>, out: &mut String) {
    out.push('{');
    for (index, (name, value)) in members.enumerate() {
        out.extend([if index == 0 { "\"" } else { ",\"" }, name, "\":", value]);
    }
    out.push('}');
}

fn is_list(value: RawField<'_>) -> bool {
    value.kind == RawKind::Nested && value.raw.starts_with('[')
}

/// An object on the way to the list: the name that leads on, and its other fields.
struct Level<'a> {
    name: &'a str,
    others: Vec<Member<'a>>,
}

/// One message's items, as lines of JSON.
struct Expansion<'a, 'o> {
    levels: Vec<Level<'a>>,
    out: &'o mut String,
    room: usize,
    has_others: bool,
}

impl<'a> Expansion<'a, '_> {
    fn visit(&mut self, value: RawField<'a>, path: &str) -> Result<(), &'static str> {
        match (is_list(value), path) {
            (true, "") => self.take(value.raw),
            (true, _) => json::items(value.raw).try_for_each(|item| self.visit(item, path)),
            (false, _) if path.is_empty() || value.kind != RawKind::Nested => Ok(()),
            (false, _) => {
                let named = |(name, rest)| {
                    json::entries(value.raw).filter(|(key, _)| key.text() == name).last().map(|found| (found, rest))
                };
                let Some(((key, inner), rest)) = [(path, "")].into_iter().chain(json::splits(path)).find_map(named)
                else {
                    return Ok(());
                };
                let others = members(value.raw).filter(|(name, _)| self.has_others && *name != key.raw).collect();
                self.levels.push(Level { name: key.raw, others });
                self.visit(inner, rest).map(|()| drop(self.levels.pop()))
            }
        }
    }

    fn take(&mut self, list: &'a str) -> Result<(), &'static str> {
        let mut others: Option<Vec<Member<'a>>> = None;
        for level in self.levels.iter().rev().filter(|_| self.has_others) {
            let inner = others.map(|inner| {
                let mut text = String::new();
                write_object(inner.iter(), &mut text);
                (level.name, text.into())
            });
            others = Some(level.others.iter().cloned().chain(inner).collect());
        }
        let others = others.unwrap_or_default();
        let cost = others.iter().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>();
        self.charge(cost)?;
        for item in json::items(list) {
            if item.kind != RawKind::Nested || is_list(item) {
                return Err("an item of its list is not an object");
            }
            self.charge(cost + item.raw.len())?;
            let own: Vec<_> = members(item.raw).collect();
            let mut names: Vec<_> = own.iter().map(|(name, _)| *name).collect();
            names.sort_unstable();
            write_object(others.iter().filter(|(name, _)| names.binary_search(name).is_err()).chain(&own), self.out);
            self.out.push('\n');
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.room = self.room.checked_sub(bytes).ok_or("its items, each with its other fields, take over 64 MiB")?;
        Ok(())
    }
}

/// Adds a line to `out` for each item of the message `line`, or nothing if there is an error.
fn expand(line: &str, path: &str, has_others: bool, out: &mut String) -> Result<(), String> {
    // Several exchanges answer a keep-alive message with this one word.
    if line.trim().eq_ignore_ascii_case("pong") {
        return Ok(());
    }
    let (message, start) = (json::whole_value(line).ok_or_else(|| json::fault(line))?, out.len());
    let mut expansion = Expansion { levels: Vec::new(), out, room: MOST_BYTES, has_others };
    let outcome = expansion.visit(message, if path == WHOLE_MESSAGE { "" } else { path });
    outcome.map_err(str::to_owned).inspect_err(|_| out.truncate(start))
}

/// The first items of the messages in `head`, with or without their messages' other fields.
pub(super) fn of_head(head: &str, path: &str, has_others: bool) -> String {
    let mut text = String::new();
    for (_, line) in Block::new(head, 1).lines() {
        if text.len() < BLOCK_BYTES {
            let _ = expand(line, path, has_others, &mut text);
        }
    }
    text
}

/// The paths of the lists of objects in the messages of `head`, the most common first.
pub(super) fn lists(head: &str) -> Vec<String> {
    fn search(value: RawField<'_>, path: String, depth: u32, found: &mut BTreeMap<String, usize>) {
        let first = is_list(value).then(|| json::items(value.raw).next()).flatten();
        let object = first.unwrap_or(value);
        if object.kind != RawKind::Nested || is_list(object) || found.len() >= 32 {
            return;
        }
        if first.is_some() {
            *found.entry(if path.is_empty() { WHOLE_MESSAGE.to_owned() } else { path.clone() }).or_default() += 1;
        }
        for (name, inner) in json::entries(object.raw).filter(|_| depth < 3) {
            let path = if path.is_empty() { name.text().into_owned() } else { format!("{path}.{}", name.text()) };
            search(inner, path, depth + 1, found);
        }
    }
    let mut found = BTreeMap::new();
    for message in Block::new(head, 1).lines().filter_map(|(_, line)| json::whole_value(line)) {
        search(message, String::new(), 0, &mut found);
    }
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    found.into_iter().map(|(path, _)| path).collect()
}

/// What to say of a `head` that has lists, but none at `path`.
pub(super) fn misspelling(head: &str, path: &str) -> Option<String> {
    let lists = Some(lists(head)).filter(|lists| !lists.is_empty() && !lists.iter().any(|it| it == path))?;
    Some(format!("warning: the first messages have no list {}, but they have {}", quote(path), quote(&lists[0])))
}

/// Has `decoder` read the items that its layout's `records` names, if it names any.
pub(super) fn around<T: 'static>(decoder: Box<dyn Decoder<T>>) -> Box<dyn Decoder<T>> {
    match decoder.layout().and_then(|layout| layout.records.clone()) {
        Some(path) => Box::new(Items { decoder, path }),
        None => decoder,
    }
}

struct Items<T> {
    decoder: Box<dyn Decoder<T>>,
    path: String,
}

impl<T: 'static> Decoder<T> for Items<T> {
    fn layout(&self) -> Option<&Layout> {
        self.decoder.layout()
    }

    fn missing_fields(&self) -> Option<&MissingFields> {
        self.decoder.missing_fields()
    }

    fn decode(&self, block: &Block<'_>, out: &mut dyn Records<T>) {
        let (mut text, mut origins) = (String::new(), Vec::new());
        let flush = |text: &mut String, origins: &mut Vec<Origin<'_>>, out: &mut dyn Records<T>| {
            self.decoder.decode(
                &Block::new(text, 0),
                &mut Relocated::new(0, origins.len(), |at| origins[at], out).sharing_positions(),
            );
            text.clear();
            origins.clear();
        };
        for (number, line) in block.lines() {
            let (origin, start) = (Origin::new(number, line.as_bytes()), text.len());
            let outcome = expand(line, &self.path, true, &mut text);
            let count = memchr::memchr_iter(b'\n', &text.as_bytes()[start..]).count();
            origins.extend(std::iter::repeat_n(origin, count));
            if count == 0 && !text.is_empty() || text.len() >= BLOCK_BYTES {
                flush(&mut text, &mut origins, out);
            }
            match outcome {
                Ok(()) if count == 0 => out.leave_out(&origin),
                Ok(()) => {}
                Err(cause) => out.reject(&origin, &cause),
            }
        }
        flush(&mut text, &mut origins, out);
    }
}
