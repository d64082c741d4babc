//! `sqlparser`'s syntax tree to ours. Whatever the parser accepts and we don't evaluate is refused here.

use std::ops::RangeInclusive;

use keyweir_state::Value;
use sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator};

use super::convert::CastType;
use super::error::{ExpressionError, nearest, suggest};
use super::functions::time::parse_interval;
use super::functions::{Function, MANY};
use super::parse::{OPERATORS, too_deep};
use super::tree::{Arithmetic, Comparison, InfixOperator, Interval, Term};
use crate::aggregate::named::AggregateKind;

type Lowered = Result<Term, ExpressionError>;

/// Bounds the recursion of compiling, evaluating and displaying.
const MAX_DEPTH: usize = 64;
/// `BETWEEN` and `CASE x WHEN` repeat their subject, so nesting them multiplies the tree.
const MAX_REPEATED_NODES: usize = 100;
const CLOCK_AND_CHANCE: &[&str] =
    &["now", "current_timestamp", "current_date", "current_time", "localtime", "localtimestamp", "random", "uuid"];

pub(super) fn lower(expression: &Expr) -> Lowered {
    Lowering { depth: 0 }.node(expression)
}

#[derive(Clone, Copy)]
struct Lowering {
    depth: usize,
}

impl Lowering {
    fn node(self, expression: &Expr) -> Lowered {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        let inner = Self { depth: self.depth + 1 };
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

    fn apply(self, operator: InfixOperator, operands: &[&Expr]) -> Lowered {
        Ok(Term::Apply(operator, self.nodes(operands.iter().copied())?))
    }

    fn repeated(self, expression: &Expr) -> Lowered {
        let node = self.node(expression)?;
        let mut size = 0;
        node.walk(&mut |_| size += 1);
        if size > MAX_REPEATED_NODES { Err(too_deep()) } else { Ok(node) }
    }

    fn predicate(self, expression: &Expr) -> Lowered {
        let (operator, operands, negated): (InfixOperator, Vec<&Expr>, bool) = match expression {
            Expr::IsNull(subject) | Expr::IsUnknown(subject) => (InfixOperator::IsNull, vec![subject], false),
            Expr::IsNotNull(subject) | Expr::IsNotUnknown(subject) => (InfixOperator::IsNull, vec![subject], true),
            Expr::IsTrue(subject) => (InfixOperator::Is(true), vec![subject], false),
            Expr::IsNotTrue(subject) => (InfixOperator::Is(true), vec![subject], true),
            Expr::IsFalse(subject) => (InfixOperator::Is(false), vec![subject], false),
            Expr::IsNotFalse(subject) => (InfixOperator::Is(false), vec![subject], true),
            Expr::IsDistinctFrom(left, right) => (InfixOperator::IsDistinct, vec![left, right], false),
            Expr::IsNotDistinctFrom(left, right) => (InfixOperator::IsDistinct, vec![left, right], true),
            Expr::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                (InfixOperator::In, [&**expr].into_iter().chain(list).collect(), *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let ignores_case = matches!(expression, Expr::ILike { .. });
                let escape = escape_char.as_deref().map(escape_character).transpose()?;
                (InfixOperator::Like { ignores_case, escape }, vec![expr, pattern], *negated)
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
        let above = Term::apply(InfixOperator::Compare(Comparison::GreaterOrEqual), [subject.clone(), self.node(low)?]);
        let below = Term::apply(InfixOperator::Compare(Comparison::LessOrEqual), [subject, self.node(high)?]);
        Ok(Term::apply(InfixOperator::And, [above, below]))
    }

    /// The functions that SQL gives a syntax of their own.
    fn special_form(self, expression: &Expr) -> Lowered {
        use ast::CeilFloorKind::DateTimeField;
        match expression {
            Expr::Cast { kind, expr, data_type, format: None } => {
                let null_on_failure = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                self.apply(InfixOperator::Cast { to: cast_type(data_type)?, null_on_failure }, &[expr])
            }
            Expr::TypedString(typed) => {
                let cast = InfixOperator::Cast { to: cast_type(&typed.data_type)?, null_on_failure: false };
                Ok(Term::apply(cast, [constant(&typed.value.value)?]))
            }
            Expr::Interval(spelled) => interval(spelled).map(Term::Interval),
            Expr::AtTimeZone { timestamp, time_zone } => {
                let name = text_literal(time_zone, "a time zone")?;
                self.apply(InfixOperator::InZone(name.parse().map_err(ExpressionError::new)?), &[timestamp])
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
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::In { .. } => Err(unsupported("a subquery")),
            Expr::RLike { .. } | Expr::SimilarTo { .. } => Err(unsupported("a regular expression").hint("use LIKE")),
            _ => Err(unsupported("this form of SQL")),
        }
    }

    fn access(self, root: &Expr, chain: &[ast::AccessExpr]) -> Lowered {
        if self.depth + chain.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        let inner = Self { depth: self.depth + chain.len() };
        chain.iter().try_fold(inner.node(root)?, |outer, step| match (outer, step) {
            (Term::Field(path), ast::AccessExpr::Dot(Expr::Identifier(name))) => {
                Ok(Term::Field(format!("{path}.{}", name.value)))
            }
            (outer, ast::AccessExpr::Dot(Expr::Identifier(name))) => {
                Ok(Term::apply(InfixOperator::Member(name.value.as_str().into()), [outer]))
            }
            (outer, ast::AccessExpr::Subscript(ast::Subscript::Index { index })) => {
                call("element_at", vec![outer, inner.node(index)?])
            }
            _ => Err(unsupported("this way into a field").hint("use `a.b`, `a.\"b c\"` or `a[1]`")),
        })
    }

    fn unary(self, operator: &UnaryOperator, operand: &Expr) -> Lowered {
        let arithmetic = match operator {
            UnaryOperator::Not => return self.apply(InfixOperator::Not, &[operand]),
            UnaryOperator::Minus => Arithmetic::Subtract,
            UnaryOperator::Plus => Arithmetic::Add,
            other => return Err(unsupported(&format!("the operator `{other}`"))),
        };
        Ok(Term::apply(InfixOperator::Arithmetic(arithmetic), [Term::Constant(0.into()), self.node(operand)?]))
    }

    fn binary(self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Lowered {
        let operator = match operator {
            BinaryOperator::And => InfixOperator::And,
            BinaryOperator::Or => InfixOperator::Or,
            BinaryOperator::Eq => InfixOperator::Compare(Comparison::Equal),
            BinaryOperator::NotEq => InfixOperator::Compare(Comparison::NotEqual),
            BinaryOperator::Lt => InfixOperator::Compare(Comparison::Less),
            BinaryOperator::LtEq => InfixOperator::Compare(Comparison::LessOrEqual),
            BinaryOperator::Gt => InfixOperator::Compare(Comparison::Greater),
            BinaryOperator::GtEq => InfixOperator::Compare(Comparison::GreaterOrEqual),
            BinaryOperator::Plus => InfixOperator::Arithmetic(Arithmetic::Add),
            BinaryOperator::Minus => InfixOperator::Arithmetic(Arithmetic::Subtract),
            BinaryOperator::Multiply => InfixOperator::Arithmetic(Arithmetic::Multiply),
            BinaryOperator::Divide => InfixOperator::Arithmetic(Arithmetic::Divide),
            BinaryOperator::Modulo => InfixOperator::Arithmetic(Arithmetic::Remainder),
            BinaryOperator::StringConcat => return call("||", self.nodes([left, right])?),
            other => {
                return Err(unsupported(&format!("the operator `{other}`")).hint(OPERATORS).word(&other.to_string()));
            }
        };
        let mut operands = match self.node(left)? {
            Term::Apply(first @ (InfixOperator::And | InfixOperator::Or), operands) if first == operator => operands,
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
                Some(subject) => Term::apply(InfixOperator::Compare(Comparison::Equal), [subject.clone(), condition]),
                None => condition,
            });
            operands.push(self.node(&branch.result)?);
        }
        operands.push(otherwise.map_or(Ok(Term::NULL), |otherwise| self.node(otherwise))?);
        Ok(Term::Apply(InfixOperator::Case, operands))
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
            return Err(unsupported("OVER").hint("use a `running`, `tumbling`, `sliding` or `session` stage"));
        }
        if !list.clauses.is_empty() || !function.within_group.is_empty() || function.null_treatment.is_some() {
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
        match AggregateKind::named(&name) {
            Some(kind) => self.aggregate(&name, kind, is_distinct, arguments, function.filter.as_deref()),
            None if is_distinct || function.filter.is_some() => {
                Err(ExpressionError::new(format!("`{written}` is not an aggregate")).hint("drop DISTINCT and FILTER"))
            }
            None => call(&name, arguments),
        }
    }

    fn aggregate(
        self,
        name: &str,
        kind: AggregateKind,
        is_distinct: bool,
        mut arguments: Vec<Term>,
        filter: Option<&Expr>,
    ) -> Lowered {
        check_count(name, &(kind.needs().len()..=kind.needs().len()), arguments.len())?;
        let kind = match kind {
            AggregateKind::Count if is_distinct => AggregateKind::CountDistinct,
            _ if is_distinct => return Err(unsupported(&format!("DISTINCT in `{name}`")).hint("only `count` takes it")),
            other => other,
        };
        // Aggregates skip NULL, so a filter only has to turn the arguments into it.
        if let Some(filter) = filter {
            let filter = self.node(filter)?;
            for argument in &mut arguments {
                *argument = Term::apply(InfixOperator::Case, [filter.clone(), argument.clone(), Term::NULL]);
            }
        }
        Ok(Term::Aggregate(kind, arguments))
    }
}

pub(super) fn function_names() -> impl Iterator<Item = &'static str> {
    AggregateKind::names().chain(["coalesce", "ifnull", "if"]).chain(Function::names())
}

fn call(name: &str, arguments: Vec<Term>) -> Lowered {
    let (operator, count) = match name {
        "coalesce" => (InfixOperator::Coalesce, 1..=MANY),
        "ifnull" => (InfixOperator::Coalesce, 2..=2),
        "if" => (InfixOperator::Case, 3..=3),
        _ => {
            let function = Function::named(name).expect("the name was checked");
            (InfixOperator::Call(function), function.arguments.clone())
        }
    };
    check_count(name, &count, arguments.len())?;
    Ok(Term::Apply(operator, arguments))
}

fn check_count(name: &str, wanted: &RangeInclusive<usize>, given: usize) -> Result<(), ExpressionError> {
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

fn unsupported(what: &str) -> ExpressionError {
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
