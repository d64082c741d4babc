//! Calls with `OVER`.

use keyweir_behaviours::expression::{
    AggregateKind, CastType, ColumnType, Comparison, Expression, ExpressionError, Interval, Operation, SortDirection,
    Term,
};
use keyweir_behaviours::query::{Frame, JoinKind, OverColumn, OverFunction, Ranking};
use keyweir_state::{Decimal, Value};
use sqlparser::ast::{self, WindowFrameBound};

use super::from::name_of;
use super::select::{Names, Position};
use super::{Binder, Binding, count, lower, unsupported};
use crate::operators::query::relation::{Computed, Partitioning, RelationId, RelationKind, SortColumn, copy, field};

pub(super) struct OverCall {
    pub column: String,
    function: OverFunction,
    frame: Frame,
    partition: Vec<Expression>,
    order: Vec<(Expression, SortDirection)>,
}

type Rewrite<'a> = dyn FnMut(&Term, &str) -> Binding<Term> + 'a;

/// `term`, with what `make` gives in place of each of its outermost aggregates.
fn inside_aggregates(term: &Term, make: &mut dyn FnMut(AggregateKind, &[Term]) -> Binding<Term>) -> Binding<Term> {
    term.rewritten(&mut |term| {
        if let Term::Aggregate(kind, arguments) = term { make(*kind, arguments).map(Some) } else { Ok(None) }
    })
}

impl OverCall {
    /// Rewrites all that it reads of a row.
    pub fn rewrite(&mut self, rewrite: &mut Rewrite<'_>) -> Binding<()> {
        let own = match &mut self.function {
            OverFunction::Aggregate(value) => {
                let text = value.to_string();
                let term = inside_aggregates(value.term(), &mut |kind, arguments| {
                    Ok(Term::Aggregate(kind, arguments.iter().map(|it| rewrite(it, &text)).collect::<Binding<_>>()?))
                })?;
                *value = Expression::new(term, text);
                &mut []
            }
            OverFunction::First(values) | OverFunction::Last(values) => &mut values[..],
            OverFunction::Ema(value, _) => std::slice::from_mut(value),
            OverFunction::Rank(_) => &mut [],
        };
        for value in own.iter_mut().chain(&mut self.partition).chain(self.order.iter_mut().map(|(value, _)| value)) {
            *value = Expression::new(rewrite(value.term(), &value.to_string())?, &*value);
        }
        Ok(())
    }

    /// Whether it is an aggregate of all its partition.
    fn is_of_partition(&self) -> bool {
        let is_whole =
            self.frame.is_range && self.order.is_empty() || (self.frame.start, self.frame.end) == (None, None);
        is_whole && matches!(self.function, OverFunction::Aggregate(_))
    }
}

fn frame(spec: &ast::WindowSpec) -> Binding<Frame> {
    let Some(ast::WindowFrame { units, start_bound, end_bound }) = &spec.window_frame else {
        return Ok(Frame { is_range: true, start: None, end: Some(0) });
    };
    let wrong = |problem: &str| ExpressionError::new(problem).word(&units.to_string());
    let is_range = *units == ast::WindowFrameUnits::Range;
    let distance = |amount: &ast::Expr| match (units, lower(amount)?, &spec.order_by[..]) {
        (ast::WindowFrameUnits::Rows, ..) => count(amount, "a number of rows"),
        (_, Term::Interval(Interval { months: 0, nanos: nanos @ 0.. }), [only])
            if SortDirection::from(&only.options) == Default::default() =>
        {
            Ok(nanos)
        }
        _ => Err(wrong("a RANGE is an interval of a fixed length, over one ascending time")
            .hint("write it like ORDER BY ts RANGE BETWEEN INTERVAL '5 minutes' PRECEDING AND CURRENT ROW")),
    };
    let bound = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => Ok(Some(0)),
        WindowFrameBound::Preceding(amount) => amount.as_deref().map(|it| distance(it).map(|it| -it)).transpose(),
        WindowFrameBound::Following(amount) => amount.as_deref().map(distance).transpose(),
    };
    let end_bound = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
    let (start, end) = (bound(start_bound)?, bound(end_bound)?);
    match (units, start_bound, end_bound) {
        (ast::WindowFrameUnits::Groups, ..) => Err(unsupported("GROUPS", "GROUPS", "use ROWS or RANGE")),
        (_, WindowFrameBound::Following(None), _) | (_, _, WindowFrameBound::Preceding(None)) => {
            Err(wrong("this frame ends before it starts"))
        }
        _ => Ok(Frame { is_range, start, end }),
    }
}

impl Names<'_, '_> {
    /// A window with all that it takes from the named ones. Each may name only those before it.
    fn spec(&self, over: &ast::WindowType, visible: usize) -> Binding<ast::WindowSpec> {
        let (own, name) = match over {
            ast::WindowType::WindowSpec(spec) => (Some(spec), spec.window_name.as_ref()),
            ast::WindowType::NamedWindow(name) => (None, Some(name)),
        };
        let Some(name) = name else { return Ok(own.expect("it has no name").clone()) };
        let index = self.windows[..visible].iter().position(|it| it.0.value == name.value).ok_or_else(|| {
            ExpressionError::new(format!("no window is named `{name}`"))
                .hint("add WINDOW name AS (...) after WHERE")
                .word(&name.value)
        })?;
        let mut spec = match &self.windows[index].1 {
            ast::NamedWindowExpr::NamedWindow(name) => self.spec(&ast::WindowType::NamedWindow(name.clone()), index)?,
            ast::NamedWindowExpr::WindowSpec(spec) => self.spec(&ast::WindowType::WindowSpec(spec.clone()), index)?,
        };
        if let Some(own) = own {
            spec.partition_by.extend(own.partition_by.clone());
            spec.order_by.extend(own.order_by.clone());
            spec.window_frame = own.window_frame.clone().or(spec.window_frame);
        }
        Ok(spec)
    }

    fn value(&mut self, expression: &ast::Expr) -> Binding<Expression> {
        Ok(Expression::new(self.term(&lower(expression)?, &[], Position::OfResult)?, expression))
    }

    /// The function of `call`, and its frame, given that of its window.
    fn function(&mut self, call: &ast::Function, frame: Frame) -> Binding<(OverFunction, Frame)> {
        let (written, mut arguments) = (name_of(&call.name), Vec::new());
        let mut is_plain = call.filter.is_none() && call.null_treatment.is_none();
        if let ast::FunctionArguments::List(list) = &call.args {
            arguments.extend(list.args.iter().filter_map(|it| match it {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(it)) => Some(it),
                _ => None,
            }));
            is_plain &=
                list.clauses.is_empty() && list.duplicate_treatment.is_none() && arguments.len() == list.args.len();
        }
        let (name, null) = (written.to_lowercase(), Expression::new(Term::NULL, "NULL"));
        let wrong = |form: &str| Err(ExpressionError::new(format!("`{written}` is called like {form}")).word(&written));
        Ok(match (name.as_str(), &arguments[..]) {
            ("row_number", []) if is_plain => (OverFunction::Rank(Ranking::RowNumber), frame),
            ("rank", []) if is_plain => (OverFunction::Rank(Ranking::Rank), frame),
            ("dense_rank", []) if is_plain => (OverFunction::Rank(Ranking::DenseRank), frame),
            ("row_number" | "rank" | "dense_rank", _) => return wrong(&format!("{name}()")),
            ("lag" | "lead", [value, rest @ ..]) if is_plain && rest.len() <= 2 => {
                let distance = rest.first().map_or(Ok(1), |rows| count(rows, "a number of rows"))?;
                let otherwise = rest.get(1).map_or(Ok(null), |it| self.value(it))?;
                (
                    OverFunction::Last([self.value(value)?, otherwise]),
                    Frame::row_at(if name == "lag" { -distance } else { distance }),
                )
            }
            ("lag" | "lead", _) => return wrong(&format!("{name}(value), or {name}(value, rows, default)")),
            ("first_value" | "first", [value]) if is_plain => (OverFunction::First([self.value(value)?, null]), frame),
            ("last_value" | "last", [value]) if is_plain => (OverFunction::Last([self.value(value)?, null]), frame),
            ("first_value" | "last_value", _) => {
                return wrong(&format!("{name}(value); to skip NULL, use an aggregate with FILTER"));
            }
            ("ema", [value, span])
                if is_plain
                    && let Term::Constant(Value::Number(span)) = lower(span)?
                    && span >= Decimal::ONE =>
            {
                let value = self.value(value)?;
                let number = Term::apply(
                    Operation::Cast { to: CastType::Number(None), null_on_failure: false },
                    [value.term().clone()],
                );
                (OverFunction::Ema(Expression::new(number, value), span), Frame::row_at(0))
            }
            ("ema", _) => return wrong("ema(value, 20), with a span of at least 1"),
            _ => {
                let plain = ast::Expr::Function(ast::Function { over: None, ..call.clone() });
                let term = Some(lower(&plain)?).filter(Term::has_aggregate);
                let term =
                    term.ok_or_else(|| ExpressionError::new(format!("`{written}` takes no OVER")).word(&written))?;
                let term = inside_aggregates(&term, &mut |kind, arguments| {
                    let arguments =
                        arguments.iter().map(|it| self.term(it, &[], Position::OfResult)).collect::<Binding<_>>()?;
                    Ok(self.aggregate(kind, arguments))
                })?;
                (OverFunction::Aggregate(Expression::new(term, plain)), frame)
            }
        })
    }

    /// Notes a call, and gives the column that will have its result.
    pub fn over(&mut self, call: &ast::Function) -> Binding<String> {
        let spec = self.spec(call.over.as_ref().expect("it has OVER"), self.windows.len())?;
        let (function, frame) = self.function(call, frame(&spec)?)?;
        let partition = spec.partition_by.iter().map(|it| self.value(it)).collect::<Binding<_>>()?;
        let order =
            spec.order_by.iter().map(|it| Ok((self.value(&it.expr)?, (&it.options).into()))).collect::<Binding<_>>()?;
        let is_same = |it: &&OverCall| {
            (&it.function, it.frame, &it.partition, &it.order) == (&function, frame, &partition, &order)
        };
        if let Some(known) = self.calls.iter().find(is_same) {
            return Ok(known.column.clone());
        }
        let column_type = match &function {
            OverFunction::Aggregate(value) => self.binder.graph.type_of(value.term()),
            OverFunction::First(values) | OverFunction::Last(values) => {
                self.binder.graph.type_of(&Term::apply(Operation::Coalesce, values.iter().map(|it| it.term().clone())))
            }
            OverFunction::Ema(..) | OverFunction::Rank(_) => ColumnType::Number,
        };
        let column = self.binder.graph.column(&name_of(&call.name), column_type);
        Ok(self.calls.push_mut(OverCall { column, function, frame, partition, order }).column.clone())
    }
}

impl Binder<'_> {
    /// Adds the column of each of `calls` to `relation`. Frames come first, since they need final rows.
    pub(super) fn add_over_calls(&mut self, mut relation: RelationId, calls: Vec<OverCall>) -> Binding<RelationId> {
        let values =
            calls.iter().flat_map(|call| call.partition.iter().chain(call.order.iter().map(|(value, _)| value)));
        let mut columns = self.columns_of(&mut relation, values.cloned().collect())?.into_iter();
        let (mut frames, mut totals, mut ranks) =
            (Vec::<(Partitioning, Vec<_>)>::new(), Vec::<(Vec<String>, Vec<_>)>::new(), Vec::new());
        for call in calls {
            let partition: Vec<_> = columns.by_ref().take(call.partition.len()).collect();
            let order = call
                .order
                .iter()
                .zip(columns.by_ref())
                .map(|((_, direction), name)| SortColumn { name, direction: *direction });
            let by = Partitioning { order: order.collect(), partition };
            match (call.is_of_partition(), call) {
                (_, OverCall { column, function: OverFunction::Rank(ranking), .. }) => {
                    ranks.push(RelationKind::Rank { by, ranking, name: Some(column), limit: None });
                }
                (true, OverCall { column, function: OverFunction::Aggregate(value), .. }) => {
                    entry(&mut totals, by.partition).push(Computed { name: column, value });
                }
                (_, OverCall { column, function, mut frame, .. }) => {
                    // With no order, all the rows tie.
                    frame.end = frame.end.filter(|_| !frame.is_range || !by.order.is_empty());
                    entry(&mut frames, by).push(OverColumn { name: column, function, frame });
                }
            }
        }
        // Those that wait for later rows go last, since their rows are then no longer in the order of time.
        frames.sort_by_key(|(_, added)| added.iter().any(|it| it.frame.end.is_none_or(|end| end > 0)));
        for (by, added) in frames {
            relation = self.graph.add(RelationKind::Over(by, added), &[relation])?;
        }
        for (partition, aggregates) in totals {
            relation = self.with_totals(relation, &partition, aggregates)?;
        }
        ranks.into_iter().try_fold(relation, |relation, rank| self.graph.add(rank, &[relation]))
    }

    /// Joins each row with the `aggregates` of its partition.
    fn with_totals(
        &mut self,
        input: RelationId,
        partition: &[String],
        aggregates: Vec<Computed>,
    ) -> Binding<RelationId> {
        let keys: Vec<_> =
            partition.iter().map(|name| self.graph.computed(&copy(name).to_string(), copy(name))).collect();
        let equal = |key: &Computed| {
            Expression::new(
                Term::apply(Operation::Compare(Comparison::Equal), [key.value.term().clone(), field(&key.name)]),
                &key.value,
            )
        };
        let conditions = keys.iter().map(equal).collect();
        let totals = self.graph.add(RelationKind::Group { keys, aggregates }, &[input])?;
        let join = RelationKind::Join { kind: JoinKind::Inner, conditions, matches_null: true, may_have_no_key: true };
        self.graph.add(join, &[input, totals])
    }
}

fn entry<K: PartialEq, V>(entries: &mut Vec<(K, Vec<V>)>, key: K) -> &mut Vec<V> {
    let index = entries.iter().position(|(known, _)| *known == key).unwrap_or(entries.len());
    entries.extend((index == entries.len()).then(|| (key, Vec::new())));
    &mut entries[index].1
}
