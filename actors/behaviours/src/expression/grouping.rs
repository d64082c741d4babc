//! A `select` list and a `having` over groups of events, taken apart into what is done before the keyed edge, with the
//! state, and to each result.

use keyweir_state::{Key, Row, Timestamp};

use super::aggregates::{Aggregates, Finished};
use super::calls::AggregateCall;
use super::compiled::Compiled;
use super::error::nearest;
use super::time_types::TimeType;
use super::tree::Term;
use super::{
    Arguments, ColumnType, Condition, Expression, ExpressionError, KeyFields, Projection, RowLayout, SelectList,
    name_is_taken,
};
use crate::aggregate::named::AggregateKind;

/// What a result stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    /// A window. It has `window_start` and `window_end`.
    Window,
    /// A key's events up to one of them. It has `time`, and that event's own fields can be selected.
    UpToEvent,
    /// A query's group, which has the times of a window if it is one. Its `min` and `max` take any value.
    Query,
}

impl GroupKind {
    /// The fields that come between the key's and the `select` list's.
    pub fn times(self) -> &'static [&'static str] {
        match self {
            Self::Window | Self::Query => &["window_start", "window_end"],
            Self::UpToEvent => &["time"],
        }
    }
}

/// The compiled parts of a stage that aggregates.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// The key of each record.
    pub key: KeyFields,
    /// Makes the event that is logged for each record.
    pub arguments: Arguments,
    pub(crate) argument_names: Vec<String>,
    /// Each different argument of its aggregates, over the fields of the input.
    pub argument_terms: Vec<Term>,
    /// Folds those events.
    pub aggregates: Aggregates,
    /// Which contexts give a result.
    pub having: Option<Condition>,
    /// How many of the aggregates `having` needs. They come first.
    pub(crate) having_calls: usize,
    /// Makes a result from its context.
    pub result: Projection,
}

impl Grouping {
    /// Compiles a stage that reads rows of `input`.
    pub fn new(
        kind: GroupKind,
        key: KeyFields,
        select: &SelectList,
        having: Option<&Expression>,
        input: &RowLayout,
    ) -> Result<Self, ExpressionError> {
        if select.has_wildcard() {
            return Err(ExpressionError::new("`*` can't stand for the fields of many events")
                .hint("name each field, inside an aggregate such as `last`")
                .within(&select.text));
        }
        let given = RowLayout::new(key.names().iter().map(String::as_str).chain(kind.times().iter().copied()));
        let mut compiler = GroupingCompiler {
            kind,
            given,
            input,
            arguments: Arguments::new(key.clone()),
            calls: Vec::new(),
            argument_terms: Vec::new(),
        };
        let having = having.map(|having| compiler.having(having, select)).transpose()?;
        let having_calls = compiler.calls.len();
        let result = compiler.result(select)?;
        let argument_names = compiler.arguments.names(input);
        let mut aggregates = Aggregates::new(select.to_string(), compiler.calls, compiler.arguments.len());
        aggregates.labels = aggregates.calls.iter().map(|call| call.label(&argument_names)).collect();
        let argument_terms = compiler.argument_terms;
        Ok(Self {
            key,
            arguments: compiler.arguments,
            argument_names,
            argument_terms,
            aggregates,
            having,
            having_calls,
            result,
        })
    }

    /// The fields of its records that a stage with this `select` and `having` reads, apart from the key.
    pub fn fields<'a>(kind: GroupKind, select: &'a SelectList, having: Option<&'a Expression>) -> Vec<&'a str> {
        let mut fields = Vec::new();
        let columns = select.columns.iter().map(|(_, expression)| (expression, false));
        for (expression, sees_columns) in columns.chain(having.map(|having| (having, true))) {
            let is_given = |name: &str| {
                kind != GroupKind::UpToEvent
                    || kind.times().contains(&name)
                    || (sees_columns && select.names().any(|column| column == name))
            };
            add_fields(&expression.root, &is_given, &mut fields);
        }
        fields
    }

    /// The row that `having` and `result` read: the key's fields, the times, then each aggregate.
    pub fn context(&self, key: &Key, times: &[Timestamp], mut finished: Finished) -> Row {
        let mut context = Row::new();
        self.key.restore(key, finished.key_kinds, &mut context);
        // A reference row has no time.
        times.iter().for_each(|time| context.push(Some(*time).filter(|time| *time > Timestamp::MIN).into()));
        finished.values.iter_mut().for_each(|value| context.push(std::mem::take(value)));
        context
    }
}

fn add_fields<'a>(node: &'a Term, is_given: &dyn Fn(&str) -> bool, fields: &mut Vec<&'a str>) {
    match node {
        Term::Field(name) if !is_given(name) => fields.push(name),
        Term::Apply(_, operands) => operands.iter().for_each(|operand| add_fields(operand, is_given, fields)),
        Term::Aggregate(_, arguments) => arguments.iter().for_each(|argument| add_fields(argument, &|_| false, fields)),
        _ => {}
    }
}

struct GroupingCompiler<'a> {
    kind: GroupKind,
    /// The start of a context.
    given: RowLayout,
    input: &'a RowLayout,
    arguments: Arguments,
    calls: Vec<AggregateCall>,
    argument_terms: Vec<Term>,
}

impl<'a> GroupingCompiler<'a> {
    fn field_types(&self) -> impl Fn(&str) -> Option<TimeType> + use<'a> {
        let (kind, input) = (self.kind, self.input);
        move |name| input.time_type(name).filter(|_| !kind.times().contains(&name))
    }

    fn result(&mut self, select: &SelectList) -> Result<Projection, ExpressionError> {
        let (mut columns, fields) = (Vec::new(), self.field_types());
        for (slot, name) in self.given.names().iter().enumerate() {
            if self.given.slot(name) != Some(slot) {
                return Err(name_is_taken(name).hint("rename the key's field in a `map` stage before").within(name));
            }
            columns.push((name.clone(), Compiled::copying(slot, name, &fields)));
        }
        for (name, expression) in &select.columns {
            let column = Compiled::resolving(expression, &fields, &mut |node| self.resolve(node, &expression.text))?;
            match self.given.slot(name) {
                None => columns.push((name.clone(), column)),
                Some(slot) if column.node == Term::Slot(slot) => {}
                Some(_) => return Err(name_is_taken(name).word(name).within(&select.text)),
            }
        }
        Ok(Projection::of_columns(columns))
    }

    fn having(&mut self, having: &Expression, select: &SelectList) -> Result<Condition, ExpressionError> {
        let column = |name: &str| select.columns.iter().find(|(column, _)| column == name).map(|(_, column)| column);
        let root = having.root.replacing(&|node| match node {
            Term::Field(name) => column(name).map(|column| column.root.clone()),
            _ => None,
        });
        // A reject of an argument quotes the column that has it.
        let columns: Vec<_> = having.fields().into_iter().filter_map(column).collect();
        let text = |node: &Term| &columns.iter().find(|column| column.root.contains(node)).unwrap_or(&having).text;
        let expanded = Expression { text: having.text.clone(), root };
        Condition::checked(Compiled::resolving(&expanded, &self.field_types(), &mut |node| {
            self.resolve(node, text(node)).map_err(|error| match node {
                Term::Field(name) if let Some(near) = nearest(name, select.names()) => {
                    error.hint(format!("did you mean `{near}`?"))
                }
                _ => error,
            })
        })?)
    }

    fn resolve(&mut self, node: &Term, text: &str) -> Result<Term, ExpressionError> {
        match node {
            Term::Aggregate(AggregateKind::Count, arguments) if arguments[..] == [Term::TRUE] => {
                self.call(AggregateKind::Events, &[], text)
            }
            Term::Aggregate(kind, arguments) => self.call(*kind, arguments, text),
            Term::Field(name) if let Some(slot) = self.given.slot(name) => Ok(Term::Slot(slot)),
            Term::Field(name) if self.kind != GroupKind::UpToEvent => {
                let hint = match nearest(name, self.given.names().iter().map(String::as_str)) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("a window has many events, so say which is meant, as in `last({name})`"),
                };
                Err(ExpressionError::new(format!("`{name}` is neither in the key nor inside an aggregate"))
                    .hint(hint)
                    .word(name))
            }
            field => self.call(AggregateKind::Current, std::slice::from_ref(field), text),
        }
    }

    fn call(&mut self, kind: AggregateKind, arguments: &[Term], text: &str) -> Result<Term, ExpressionError> {
        let mut slots = Vec::new();
        for (argument, need) in arguments.iter().zip(kind.needs()) {
            let is_text = ColumnType::of(argument, &|name| self.input.text_column(name)) == ColumnType::Text;
            let slot = self.arguments.share(argument.compile(&mut |node| self.input.resolve(node))?, *need, text);
            if is_text || self.kind == GroupKind::Query {
                self.arguments.compare_anything(slot);
            }
            self.argument_terms.extend((slot == self.argument_terms.len()).then(|| argument.clone()));
            slots.push(slot);
        }
        let call = AggregateCall {
            kind,
            value: slots.first().copied().unwrap_or(0),
            rank: slots.last().copied().unwrap_or(0),
        };
        let index = self.calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.calls.push(call);
            self.calls.len() - 1
        });
        Ok(Term::Slot(self.given.names().len() + index))
    }
}
