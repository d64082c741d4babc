//! `TUMBLE`, `HOP` and `SESSION`, and the window stages that are run as queries.

use keyweir_behaviours::expression::{
    Arithmetic, ColumnType, Expression, ExpressionError, GroupKind, Interval, Operation, Term,
};
use keyweir_state::{Span, TimeZone, Value};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};

use super::from::name_of;
use super::scope::{Output, Scope};
use super::select::Clauses;
use super::{Answer, Binder, Binding, Rows, lower};
use crate::operators::query::relation::{RelationKind, Windows, field};
use crate::operators::query::steps::STAMP;
use crate::operators::{AggregateOperator, Alignment, Windowing};

const DAY_NANOS: i64 = 86_400 * 1_000_000_000;
const FORMS: [(&str, &str); 3] = [
    ("TUMBLE", "TUMBLE(trades, ts, INTERVAL '1 minute')"),
    ("HOP", "HOP(trades, ts, INTERVAL '10 seconds', INTERVAL '1 minute'), with the slide first"),
    ("SESSION", "SESSION(clicks, ts, INTERVAL '30 minutes', user_id)"),
];

pub(super) struct WindowCall<'a> {
    name: &'static str,
    form: &'static str,
    arguments: &'a [FunctionArg],
    pub alias: Option<&'a ast::TableAlias>,
}

pub(super) fn window_call(factor: &TableFactor) -> Option<WindowCall<'_>> {
    let (name, arguments, alias) = match factor {
        TableFactor::Table { name, args: Some(args), alias, .. } => (name, &args.args, alias),
        TableFactor::TableFunction { expr: ast::Expr::Function(call), alias } => match &call.args {
            ast::FunctionArguments::List(list) => (&call.name, &list.args, alias),
            _ => return None,
        },
        _ => return None,
    };
    let (name, form) = FORMS.into_iter().find(|(known, _)| name_of(name).eq_ignore_ascii_case(known))?;
    Some(WindowCall { name, form, arguments, alias: alias.as_ref() })
}

impl WindowCall<'_> {
    fn wrong(&self, problem: &str) -> ExpressionError {
        ExpressionError::new(problem).hint(format!("write it like {}", self.form)).word(self.name)
    }

    fn unnamed(&self) -> Vec<&ast::Expr> {
        self.arguments
            .iter()
            .filter_map(|it| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(it)) = it { Some(it) } else { None })
            .collect()
    }

    pub fn table(&self) -> Binding<String> {
        match self.unnamed().first().map(|table| lower(table)) {
            Some(Ok(Term::Field(name))) => Ok(name),
            Some(Ok(Term::Constant(Value::Text(name)))) => Ok(name.into()),
            _ => Err(self.wrong("a window's first argument is the name of a table; name a subquery with WITH")),
        }
    }

    /// Whole days and weeks follow the calendar, as they do in a window stage.
    fn span(&self, length: &ast::Expr) -> Binding<Span> {
        let (is_negative, term) = match lower(length)? {
            Term::Apply(Operation::Arithmetic(Arithmetic::Subtract), mut terms)
                if terms[0] == Term::Constant(0.into()) =>
            {
                (true, terms.remove(1))
            }
            term => (false, term),
        };
        let is_written_in = |unit: &str| length.to_string().to_lowercase().replace("interval", "").contains(unit);
        let text = match term {
            Term::Interval(Interval { months: 0, nanos }) if nanos % (7 * DAY_NANOS) == 0 && is_written_in("w") => {
                format!("{}w", nanos / (7 * DAY_NANOS))
            }
            Term::Interval(Interval { months: 0, nanos }) if nanos % DAY_NANOS == 0 && !is_written_in("h") => {
                format!("{}d", nanos / DAY_NANOS)
            }
            Term::Interval(Interval { months: 0, nanos }) => format!("{nanos}ns"),
            Term::Interval(Interval { months, nanos: 0 }) => format!("{months}mo"),
            _ => return Err(self.wrong("a window's length is an INTERVAL, of months or of smaller units")),
        };
        let span = Span::parse_signed(&text).map_err(|cause| self.wrong(&cause.to_string()))?;
        Ok(if is_negative { -span } else { span })
    }

    fn alignment(&self, size: &ast::Expr) -> Binding<Alignment> {
        let mut alignment = Alignment { size: self.span(size)?, offset: Span::ZERO, zone: TimeZone::UTC };
        for argument in self.arguments {
            let FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } = argument else { continue };
            match (name.value.to_lowercase().as_str(), lower(value)?) {
                ("offset", _) => alignment.offset = self.span(value)?,
                ("time_zone", Term::Constant(Value::Text(zone))) => {
                    alignment.zone = zone.parse().map_err(|cause| ExpressionError::new(cause).word(&zone))?;
                }
                _ => {
                    return Err(
                        self.wrong("a window takes offset => INTERVAL '5 minutes' and time_zone => 'Asia/Tokyo'")
                    );
                }
            }
        }
        Ok(alignment)
    }
}

/// Flink writes a window's time as `DESCRIPTOR(ts)`.
fn described(time: &ast::Expr) -> &ast::Expr {
    if let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = time
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(inner))] = &list.args[..]
        && name_of(name).eq_ignore_ascii_case("descriptor")
    {
        return inner;
    }
    time
}

impl Binder<'_> {
    pub(super) fn window_table(&mut self, call: &WindowCall<'_>) -> Binding<Rows> {
        let (table, arguments) = (call.table()?, call.unnamed());
        let (windowing, keys) = match (call.name, &arguments[..]) {
            ("TUMBLE", [_, _, size]) => (Windowing::Tumbling(call.alignment(size)?), &[][..]),
            ("HOP", [_, _, slide, size]) => {
                (Windowing::Sliding { alignment: call.alignment(size)?, slide: call.span(slide)? }, &[][..])
            }
            ("SESSION", [_, _, gap, keys @ ..]) if arguments.len() == call.arguments.len() => {
                (Windowing::Session { gap: call.span(gap)? }, keys)
            }
            _ => return Err(call.wrong(&format!("these are not the arguments of {}", call.name))),
        };
        windowing.check().map_err(|problem| ExpressionError::new(problem).word(call.name))?;
        let rows = self.table(&table)?;
        let scope = Scope::of(Some(&table), rows.outputs.clone());
        let values = [described(arguments[1])].into_iter().chain(keys.iter().copied()).map(|it| self.plain(&scope, it));
        let values = values.collect::<Binding<_>>()?;
        self.in_windows(rows, windowing, values)
    }

    /// `values` are the time, and then a session's keys.
    fn in_windows(
        &mut self,
        Rows { mut relation, outputs }: Rows,
        windowing: Windowing,
        values: Vec<Expression>,
    ) -> Binding<Rows> {
        let mut keys = self.columns_of(&mut relation, values)?;
        let names: Vec<_> = GroupKind::Window.times().iter().map(|name| (*name).to_owned()).collect();
        let [start, end] = [0, 1].map(|at| self.graph.column(&names[at], ColumnType::Time));
        let bounds = [Output::listed(&names[0], start.clone()), Output::listed(&names[1], end.clone())];
        let windows = Windows { time: keys.remove(0), windowing, keys, start, end };
        let outputs = outputs.iter().filter_map(|output| output.without(&names)).chain(bounds).collect();
        Ok(Rows { relation: self.graph.add(RelationKind::Windows(windows), &[relation])?, outputs })
    }

    /// The query that a window stage stands for.
    pub(in crate::operators::query) fn windows(&mut self, stage: &AggregateOperator) -> Binding<Answer> {
        let mut rows = self.scan(0)?;
        let time = self.column_in(rows.relation, Expression::new(field(STAMP), "time"), ColumnType::Time);
        let mut values = vec![Expression::new(field(&time), "time")];
        for name in stage.key.names() {
            let key = Term::call(
                "$key",
                [self.column(&Scope::of(None, rows.outputs.clone()), name)?, Term::Constant(name.as_str().into())],
            );
            let column = self.columns_of(&mut rows.relation, vec![Expression::new(key, name)])?.remove(0);
            values.extend(
                matches!(stage.frame, Windowing::Session { .. }).then(|| Expression::new(field(&column), name)),
            );
            rows.outputs = rows.outputs.iter().filter_map(|it| it.without(std::slice::from_ref(name))).collect();
            rows.outputs.push(Output::listed(name, column));
        }
        let Rows { relation, outputs } = self.in_windows(rows, stage.frame.clone(), values)?;
        let given: Vec<_> =
            stage.key.names().iter().map(String::as_str).chain(GroupKind::Window.times().iter().copied()).collect();
        let clauses = Clauses::of_stage(&given, &stage.select, stage.having.as_deref());
        let (rows, _) = self.clauses(relation, &Scope::of(None, outputs), clauses)?;
        self.answer_of(rows)
    }
}
