//! `sqlparser`'s syntax tree to ours. Whatever the parser accepts and we don't evaluate is refused here.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use keyweir_state::{Timestamp, Value};
use sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator};

use super::aggregate_calls::{self, WrittenAggregate};
use super::convert::CastType;
use super::error::{ExpressionError, nearest, suggest};
use super::functions::time::parse_interval;
use super::functions::{Function, MANY};
use super::order::SortOrder;
use super::parse::{OPERATORS, too_deep};
use super::tree::{Arithmetic, Comparison, Interval, Operation, Term};

type Lowered = Result<Term, ExpressionError>;

/// Bounds the recursion of compiling, evaluating and displaying.
const MAX_DEPTH: usize = 64;
/// `BETWEEN` and `CASE x WHEN` repeat their subject, so nesting them multiplies the tree.
const MAX_REPEATED_NODES: usize = 100;
const CLOCK_AND_CHANCE: &[&str] =
    &["now", "current_timestamp", "current_date", "current_time", "localtime", "localtimestamp", "random", "uuid"];

pub(super) fn lower(expression: &Expr) -> Lowered {
    Lowering { depth: 0, window_calls: None }.node(expression)
}

/// Lowers an expression of a query. Each call with `OVER` is given back, and a [`Term::Slot`] with its index stands for it.
pub fn lower_in_query(expression: &Expr) -> Result<(Term, Vec<ast::Function>), ExpressionError> {
    let window_calls = RefCell::default();
    let term = Lowering { depth: 0, window_calls: Some(&window_calls) }.node(expression)?;
    Ok((term, window_calls.into_inner()))
}

#[derive(Clone, Copy)]
struct Lowering<'a> {
    depth: usize,
    window_calls: Option<&'a RefCell<Vec<ast::Function>>>,
}

impl Lowering<'_> {
    fn node(self, expression: &Expr) -> Lowered {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        let inner = Self { depth: self.depth + 1, ..self };
        match expression {
            Expr::Identifier(name) => field(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => field(names),
            Expr::CompoundFieldAccess { root, access_chain } => inner.access(root, access_chain),
            Expr::Value(literal) => constant(&literal.value),
            Expr::Nested(expression) => inner.node(expression),
            Expr::BinaryOp { left, op, right } => inner.binary(left, op, right),
            Expr::UnaryOp { op, expr } => inner.unary(op, expr),
            Expr::Function(call) => inner.function(call),
            Expr::Case { operand, conditions, else_result, .. } => {
                inner.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            other => inner.predicate(other),
        }
    }

    fn nodes<'a>(self, expressions: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Term>, ExpressionError> {
        expressions.into_iter().map(|expression| self.node(expression)).collect()
    }

    fn apply(self, operator: Operation, operands: &[&Expr]) -> Lowered {
        Ok(Term::Apply(operator, self.nodes(operands.iter().copied())?))
    }

    fn repeated(self, expression: &Expr) -> Lowered {
        let node = self.node(expression)?;
        let mut size = 0;
        node.walk(&mut |_| size += 1);
        if size > MAX_REPEATED_NODES { Err(too_deep()) } else { Ok(node) }
    }

    fn predicate(self, expression: &Expr) -> Lowered {
        let (operator, operands, negated): (Operation, Vec<&Expr>, bool) = match expression {
            Expr::IsNull(subject) | Expr::IsUnknown(subject) => (Operation::IsNull, vec![subject], false),
            Expr::IsNotNull(subject) | Expr::IsNotUnknown(subject) => (Operation::IsNull, vec![subject], true),
            Expr::IsTrue(subject) => (Operation::Is(true), vec![subject], false),
            Expr::IsNotTrue(subject) => (Operation::Is(true), vec![subject], true),
            Expr::IsFalse(subject) => (Operation::Is(false), vec![subject], false),
            Expr::IsNotFalse(subject) => (Operation::Is(false), vec![subject], true),
            Expr::IsDistinctFrom(left, right) => (Operation::IsDistinct, vec![left, right], false),
            Expr::IsNotDistinctFrom(left, right) => (Operation::IsDistinct, vec![left, right], true),
            Expr::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                (Operation::In, [&**expr].into_iter().chain(list).collect(), *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let ignores_case = matches!(expression, Expr::ILike { .. });
                let escape = escape_char.as_deref().map(escape_character).transpose()?;
                (Operation::Like { ignores_case, escape }, vec![expr, pattern], *negated)
            }
            Expr::Between { expr, negated, low, high } => {
                return Ok(self.between(expr, low, high)?.negated_if(*negated));
            }
            other => return self.special_form(other),
        };
        Ok(self.apply(operator, &operands)?.negated_if(negated))
    }

    fn between(self, subject: &Expr, low: &Expr, high: &Expr) -> Lowered {
        let subject = self.repeated(subject)?;
        let above = Term::apply(Operation::Compare(Comparison::GreaterOrEqual), [subject.clone(), self.node(low)?]);
        let below = Term::apply(Operation::Compare(Comparison::LessOrEqual), [subject, self.node(high)?]);
        Ok(Term::apply(Operation::And, [above, below]))
    }

    /// The functions that SQL gives a syntax of their own.
    fn special_form(self, expression: &Expr) -> Lowered {
        use ast::CeilFloorKind::DateTimeField;
        match expression {
            Expr::Cast { kind, expr, data_type, format: None } => {
                let null_on_failure = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                self.apply(Operation::Cast { to: cast_type(data_type)?, null_on_failure }, &[expr])
            }
            Expr::TypedString(typed) => {
                let cast = Operation::Cast { to: cast_type(&typed.data_type)?, null_on_failure: false };
                Ok(Term::apply(cast, [constant(&typed.value.value)?]))
            }
            Expr::Interval(spelled) => interval(spelled).map(Term::Interval),
            Expr::AtTimeZone { timestamp, time_zone } => {
                let name = text_literal(time_zone, "a time zone")?;
                self.apply(Operation::InZone(name.parse().map_err(ExpressionError::new)?), &[timestamp])
            }
            Expr::Extract { field, expr, .. } => {
                let part = field.to_string().trim_matches('\'').to_lowercase();
                call("date_part", vec![Term::Constant(part.into()), self.node(expr)?])
            }
            Expr::Ceil { expr, field: DateTimeField(ast::DateTimeField::NoDateTime) } => {
                call("ceil", vec![self.node(expr)?])
            }
            Expr::Floor { expr, field: DateTimeField(ast::DateTimeField::NoDateTime) } => {
                call("floor", vec![self.node(expr)?])
            }
            Expr::Position { expr, r#in } => call("strpos", self.nodes([&**r#in, &**expr])?),
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let start = substring_from.as_deref().map_or(Ok(Term::Constant(1.into())), |start| self.node(start))?;
                call("substring", [vec![self.node(expr)?, start], self.nodes(substring_for.as_deref())?].concat())
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let unwanted = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                call(name, self.nodes([&**expr].into_iter().chain(unwanted))?)
            }
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::In { .. } => Err(unsupported("a subquery here")
                .hint("in a `sql` stage, join it in FROM, or make its EXISTS or IN one of the conditions that WHERE joins by AND")),
            Expr::RLike { .. } | Expr::SimilarTo { .. } => Err(unsupported("this form of regular expression").hint("use `regexp_matches`")),
            _ => Err(unsupported("this form of SQL")),
        }
    }

    fn access(self, root: &Expr, chain: &[ast::AccessExpr]) -> Lowered {
        if self.depth + chain.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        let inner = Self { depth: self.depth + chain.len(), ..self };
        chain.iter().try_fold(inner.node(root)?, |outer, step| match (outer, step) {
            (Term::Field(path), ast::AccessExpr::Dot(Expr::Identifier(name))) => {
                Ok(Term::Field(format!("{path}.{}", name.value)))
            }
            (outer, ast::AccessExpr::Dot(Expr::Identifier(name))) => {
                Ok(Term::apply(Operation::Member(name.value.as_str().into()), [outer]))
            }
            (outer, ast::AccessExpr::Subscript(ast::Subscript::Index { index })) => {
                call("element_at", vec![outer, inner.node(index)?])
            }
            _ => Err(unsupported("this way into a field").hint("use `a.b`, `a.\"b c\"` or `a[1]`")),
        })
    }

    fn unary(self, operator: &UnaryOperator, operand: &Expr) -> Lowered {
        let arithmetic = match operator {
            UnaryOperator::Not => return self.apply(Operation::Not, &[operand]),
            UnaryOperator::Minus => Arithmetic::Subtract,
            UnaryOperator::Plus => Arithmetic::Add,
            other => return Err(unsupported(&format!("the operator `{other}`"))),
        };
        Ok(Term::apply(Operation::Arithmetic(arithmetic), [Term::Constant(0.into()), self.node(operand)?]))
    }

    fn binary(self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Lowered {
        let operator = match operator {
            BinaryOperator::And => Operation::And,
            BinaryOperator::Or => Operation::Or,
            BinaryOperator::Eq => Operation::Compare(Comparison::Equal),
            BinaryOperator::NotEq => Operation::Compare(Comparison::NotEqual),
            BinaryOperator::Lt => Operation::Compare(Comparison::Less),
            BinaryOperator::LtEq => Operation::Compare(Comparison::LessOrEqual),
            BinaryOperator::Gt => Operation::Compare(Comparison::Greater),
            BinaryOperator::GtEq => Operation::Compare(Comparison::GreaterOrEqual),
            BinaryOperator::Plus => Operation::Arithmetic(Arithmetic::Add),
            BinaryOperator::Minus => Operation::Arithmetic(Arithmetic::Subtract),
            BinaryOperator::Multiply => Operation::Arithmetic(Arithmetic::Multiply),
            BinaryOperator::Divide => Operation::Arithmetic(Arithmetic::Divide),
            BinaryOperator::Modulo => Operation::Arithmetic(Arithmetic::Remainder),
            BinaryOperator::StringConcat => return call("||", self.nodes([left, right])?),
            other => {
                return Err(unsupported(&format!("the operator `{other}`")).hint(OPERATORS).word(&other.to_string()));
            }
        };
        let mut operands = match self.node(left)? {
            Term::Apply(first @ (Operation::And | Operation::Or), operands) if first == operator => operands,
            other => vec![other],
        };
        operands.push(self.node(right)?);
        Ok(Term::Apply(operator, operands))
    }

    fn case(self, subject: Option<&Expr>, branches: &[ast::CaseWhen], otherwise: Option<&Expr>) -> Lowered {
        let subject = subject.map(|subject| self.repeated(subject)).transpose()?;
        let mut operands = Vec::new();
        for branch in branches {
            let condition = self.node(&branch.condition)?;
            operands.push(match &subject {
                Some(subject) => Term::apply(Operation::Compare(Comparison::Equal), [subject.clone(), condition]),
                None => condition,
            });
            operands.push(self.node(&branch.result)?);
        }
        operands.push(otherwise.map_or(Ok(Term::NULL), |otherwise| self.node(otherwise))?);
        Ok(Term::Apply(Operation::Case, operands))
    }

    fn function(self, function: &ast::Function) -> Lowered {
        let written = function.name.to_string();
        let name = written.to_lowercase();
        if CLOCK_AND_CHANCE.contains(&name.as_str()) {
            return Err(ExpressionError::new(format!("`{written}` would give other results after a crash"))
                .hint("use a field of the record instead")
                .word(&written));
        }
        let FunctionArguments::List(list) = &function.args else { return Err(unsupported("a subquery")) };
        if function.over.is_some() {
            let calls = self.window_calls.ok_or_else(|| unsupported("OVER").hint("use a `sql` stage"))?;
            calls.borrow_mut().push(function.clone());
            return Ok(Term::Slot(calls.borrow().len() - 1));
        }
        let order_by = match &list.clauses[..] {
            [] => Some(&[][..]),
            [ast::FunctionArgumentClause::OrderBy(order_by)] if aggregate_calls::takes_order(&name) => {
                Some(&order_by[..])
            }
            _ => None,
        };
        if order_by.is_none() || !function.within_group.is_empty() || function.null_treatment.is_some() {
            return Err(unsupported(&format!("this clause of `{written}`"))
                .hint("aggregates take events in the order of their times, and skip NULL"));
        }
        let arguments = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => self.node(argument),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => Ok(Term::TRUE),
            _ => Err(ExpressionError::new(format!("`{written}` takes only expressions")).hint("name a field")),
        });
        if !function_names().any(|known| known == name) {
            let hint = match nearest(&name, function_names()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "the manual's page on expressions lists the functions".to_owned(),
            };
            return Err(ExpressionError::new(format!("there is no function `{written}`")).hint(hint).word(&written));
        }
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        if aggregate_calls::names().any(|known| known == name) {
            let order_by = order_by.unwrap_or_default();
            return WrittenAggregate {
                name: &name,
                is_distinct,
                filter: function.filter.as_deref().map(|filter| self.node(filter)).transpose()?,
                ranks: self.nodes(order_by.iter().map(|item| &item.expr))?,
                order: SortOrder(order_by.iter().map(|item| (&item.options).into()).collect()),
            }
            .lower(arguments);
        }
        if is_distinct || function.filter.is_some() {
            return Err(
                ExpressionError::new(format!("`{written}` is not an aggregate")).hint("drop DISTINCT and FILTER")
            );
        }
        call(&name, arguments)
    }
}

pub(super) fn function_names() -> impl Iterator<Item = &'static str> {
    aggregate_calls::names().chain(["coalesce", "ifnull", "if", "time_bucket"]).chain(Function::names())
}

fn call(name: &str, arguments: Vec<Term>) -> Lowered {
    let (operator, count) = match name {
        "coalesce" => (Operation::Coalesce, 1..=MANY),
        "ifnull" => (Operation::Coalesce, 2..=2),
        "if" => (Operation::Case, 3..=3),
        "time_bucket" => return time_bucket(arguments),
        _ => {
            let function = Function::named(name).expect("the name was checked");
            (Operation::Call(function), function.arguments.clone())
        }
    };
    check_count(name, &count, arguments.len())?;
    Ok(Term::Apply(operator, arguments))
}

/// Buckets start from 2000: from its first month, or else from its first Monday.
fn time_bucket(mut arguments: Vec<Term>) -> Lowered {
    check_count("time_bucket", &(2..=3), arguments.len())?;
    let Term::Interval(width @ (Interval { months: 0, nanos: 1.. } | Interval { months: 1.., nanos: 0 })) =
        arguments[0]
    else {
        return Err(ExpressionError::new("a bucket's width is an interval above 0, of months or of smaller units")
            .hint("write it like time_bucket(INTERVAL '5 minutes', ts)")
            .word("time_bucket"));
    };
    let usual = Timestamp::from_seconds(if width.months == 0 { 946_857_600 } else { 946_684_800 });
    let third = arguments.split_off(2).pop();
    let bucket = |time, origin| {
        Term::call("$bucket", [time, Term::Constant(width.months.into()), Term::Constant(width.nanos.into()), origin])
    };
    let (time, usual) = (arguments.remove(1), Term::Constant(usual.into()));
    let shifted = |time, kind, offset: &Term| Term::apply(Operation::Arithmetic(kind), [time, offset.clone()]);
    Ok(match third {
        Some(offset @ Term::Interval(_)) => {
            shifted(bucket(shifted(time, Arithmetic::Subtract, &offset), usual), Arithmetic::Add, &offset)
        }
        origin => bucket(time, origin.unwrap_or(usual)),
    })
}

pub(super) fn check_count(name: &str, wanted: &RangeInclusive<usize>, given: usize) -> Result<(), ExpressionError> {
    if wanted.contains(&given) {
        return Ok(());
    }
    let wanted = match (*wanted.start(), *wanted.end()) {
        (1, 1) => "1 argument".to_owned(),
        (least, MANY) => format!("{least} or more arguments"),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Err(ExpressionError::new(format!("`{name}` takes {wanted}, not {given}")).word(name))
}

pub(super) fn unsupported(what: &str) -> ExpressionError {
    ExpressionError::new(format!("{what} is not supported")).hint("the manual's page on expressions lists what is")
}

fn field(names: &[ast::Ident]) -> Lowered {
    if names.iter().any(|name| name.value.is_empty()) {
        return Err(ExpressionError::new("a field's name is empty").hint("empty text is '', in single quotes"));
    }
    Ok(Term::Field(names.iter().map(|name| name.value.as_str()).collect::<Vec<_>>().join(".")))
}

fn constant(literal: &ast::Value) -> Lowered {
    Ok(Term::Constant(match literal {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(value) => Value::Bool(*value),
        ast::Value::SingleQuotedString(text) => text.as_str().into(),
        ast::Value::HexStringLiteral(digits) => hex::decode(digits)
            .map_err(|cause| ExpressionError::new(format!("`{literal}` is not bytes: {cause}")))?
            .into(),
        ast::Value::Number(digits, false) => {
            Value::Number(digits.parse().map_err(|cause| ExpressionError::new(cause).word(digits))?)
        }
        other => return Err(unsupported(&format!("the literal `{other}`"))),
    }))
}

fn text_literal<'a>(expression: &'a Expr, what: &str) -> Result<&'a str, ExpressionError> {
    match expression {
        Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text) | ast::Value::Number(text, _),
            ..
        }) => Ok(text),
        _ => Err(ExpressionError::new(format!("{what} must be a literal")).hint("write it in 'single quotes'")),
    }
}

fn escape_character(expression: &Expr) -> Result<char, ExpressionError> {
    text_literal(expression, "ESCAPE")?.parse().map_err(|_| ExpressionError::new("ESCAPE takes one character"))
}

fn interval(interval: &ast::Interval) -> Result<Interval, ExpressionError> {
    if interval.last_field.is_some() {
        return Err(unsupported("an interval with TO").hint("write it like INTERVAL '1 hour 30 minutes'"));
    }
    let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    parse_interval(&format!("{}{unit}", text_literal(&interval.value, "an interval")?)).map_err(ExpressionError::new)
}

fn cast_type(data_type: &ast::DataType) -> Result<CastType, ExpressionError> {
    let written = data_type.to_string().to_uppercase();
    let (name, sizes) = written.split_once('(').map_or((written.as_str(), None), |(name, rest)| (name, Some(rest)));
    let places =
        |sizes: &str| sizes.split_once(',').map_or(Some(0), |(_, rest)| rest.trim_end_matches(')').parse().ok());
    Ok(match name {
        "BOOLEAN" | "BOOL" => CastType::Bool,
        "INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT" => CastType::Number(Some(0)),
        "DECIMAL" | "NUMERIC" | "NUMBER" => CastType::Number(sizes.and_then(places)),
        "DOUBLE" | "DOUBLE PRECISION" | "FLOAT" | "REAL" => CastType::Number(None),
        "TEXT" | "VARCHAR" | "CHAR" | "STRING" => CastType::Text,
        "TIMESTAMP" | "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" | "DATETIME" => CastType::Time,
        "DATE" => CastType::Date,
        "BLOB" | "BYTEA" | "BINARY" | "VARBINARY" => CastType::Bytes,
        _ => {
            let known = ["BOOLEAN", "INTEGER", "DECIMAL", "TEXT", "TIMESTAMP", "DATE", "BLOB"];
            return Err(ExpressionError::new(format!("there is no type `{data_type}`")).hint(suggest(name, known)));
        }
    })
}
