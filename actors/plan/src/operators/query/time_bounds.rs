//! Which columns are usable as event time, and how far each is from its row's event time.

use std::collections::BTreeMap;

use keyweir_behaviours::expression::{Arithmetic, CastType, Interval, Operation, Term};

use crate::schema::Ahead;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct TimeColumn {
    pub ahead: Ahead,
    /// Columns with the same origin differ by a constant in every row.
    pub origin: String,
}

/// The time columns of one relation.
#[derive(Clone, Default)]
pub(super) struct Times(pub BTreeMap<String, TimeColumn>);

/// `term` as a time, moved by `nanos`.
pub(super) fn shifted(term: Term, nanos: i64) -> Term {
    Term::apply(Operation::Shift(Interval { months: 0, nanos }), [term])
}

impl Times {
    /// What `term` is, if it is a time column that is passed on, shifted by a constant, or chosen from among such.
    pub fn of(&self, term: &Term) -> Option<TimeColumn> {
        let moved = |term, nanos| self.of(term).map(|time| TimeColumn { ahead: time.ahead.moved(nanos), ..time });
        let (operation, operands) = match term {
            Term::Field(name) => return self.0.get(name).cloned(),
            Term::Apply(operation, operands) => (operation, &operands[..]),
            _ => return None,
        };
        match (operation, operands) {
            (Operation::Arithmetic(Arithmetic::Add), [time, Term::Interval(Interval { months: 0, nanos })])
            | (Operation::Arithmetic(Arithmetic::Add), [Term::Interval(Interval { months: 0, nanos }), time])
            | (Operation::Shift(Interval { months: 0, nanos }), [time]) => moved(time, *nanos),
            (Operation::Arithmetic(Arithmetic::Subtract), [time, Term::Interval(Interval { months: 0, nanos })]) => {
                moved(time, nanos.saturating_neg())
            }
            (Operation::Cast { to: CastType::Time, .. }, [time]) => self.of(time),
            (Operation::Coalesce, choices) => {
                let choices = choices.iter().map(|choice| self.of(choice)).collect::<Option<Vec<_>>>()?;
                let origin = choices.iter().map(|it| it.origin.as_str()).collect::<Vec<_>>().join(" or ");
                Some(TimeColumn { ahead: choices.iter().map(|it| it.ahead).reduce(Ahead::or)?, origin })
            }
            _ => None,
        }
    }

    /// The column among `keys` by which a key can be closed soonest.
    pub fn closing<'a>(&self, keys: impl IntoIterator<Item = &'a String>) -> Option<(&'a String, &TimeColumn)> {
        let times = keys.into_iter().filter_map(|key| Some((key, self.0.get(key)?)));
        times.min_by_key(|(_, time)| (time.ahead.width(), std::cmp::Reverse(time.ahead.least)))
    }

    /// The same columns, in rows that are given `least` to `most` nanoseconds after their event time.
    pub fn delayed(&self, least: i64, most: i64) -> Self {
        let mut times = self.clone();
        for TimeColumn { ahead, .. } in times.0.values_mut() {
            *ahead = Ahead { least: ahead.least.saturating_sub(most), most: ahead.most.saturating_sub(least) };
        }
        times
    }

    /// The same columns, in rows that are held until no other can have the same value in `held_by`.
    pub fn held(&self, held_by: &TimeColumn) -> Self {
        let mut times = self.clone();
        for TimeColumn { ahead, origin } in times.0.values_mut() {
            let is_relative = *origin == held_by.origin;
            ahead.most = if is_relative { ahead.least } else { ahead.most };
            ahead.least = ahead.least.saturating_sub(if is_relative { 0 } else { held_by.ahead.width() });
        }
        times
    }

    /// The same columns, where they may be NULL. They then no longer give their rows' order by themselves.
    pub fn nullable(mut self) -> Self {
        self.0.values_mut().for_each(|time| time.ahead.most = time.ahead.most.saturating_add(1));
        self
    }
}
