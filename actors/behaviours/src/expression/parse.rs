//! Text to `sqlparser`'s syntax tree, within limits that keep every later recursion shallow.

use sqlparser::ast;
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::error::ExpressionError;

const MAX_BYTES: usize = 64 << 10;
/// A chain such as `a + b + ...` is as deep as it is long, and the parser's own limit doesn't count it. Literals and
/// commas are free, so that a long `IN` list fits.
const MAX_WORDS_AND_OPERATORS: usize = 2000;
/// The parser's frames are large, and it must fit a thread's 2 MiB in a debug build too.
const MAX_NESTING: usize = 24;

pub(super) const OPERATORS: &str = "the operators are + - * / % || = <> < <= > >= AND OR NOT";

#[derive(Debug)]
struct JobDialect;

impl Dialect for JobDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_select_wildcard_exclude(&self) -> bool {
        true
    }

    fn supports_order_by_all(&self) -> bool {
        true
    }

    fn supports_window_clause_named_window_reference(&self) -> bool {
        true
    }

    /// As in PostgreSQL, `'n' || a + 1` adds first.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat).then(|| Ok(self.prec_value(Precedence::Pipe)))
    }
}

pub(super) fn expression(text: &str) -> Result<ast::Expr, ExpressionError> {
    whole(text, tokens(text)?, |parser| parser.parse_expr())
}

pub(super) fn select_list(text: &str) -> Result<Vec<ast::SelectItem>, ExpressionError> {
    whole(text, tokens(text)?, |parser| parser.parse_comma_separated(Parser::parse_select_item))
}

/// Parses a query. The parser knows `ASOF` only in Snowflake's form, so DuckDB's is given as a *global* join.
pub fn query(text: &str) -> Result<Box<ast::Query>, ExpressionError> {
    let mut tokens = tokens(text)?;
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    tokens.pop_if(|last| last.token == Token::SemiColon);
    let keyword =
        |it: &TokenWithSpan| if let Token::Word(word) = &it.token { word.keyword } else { Keyword::NoKeyword };
    for at in (1..tokens.len()).rev() {
        match (&tokens[at - 1].token, keyword(&tokens[at])) {
            (_, Keyword::GLOBAL) if tokens.get(at + 1).is_some_and(|next| keyword(next) == Keyword::JOIN) => {
                return Err(ExpressionError::new("there is no GLOBAL JOIN").hint("leave `GLOBAL` out").word("GLOBAL"));
            }
            (_, Keyword::ASOF) => tokens[at].token = Token::make_keyword("GLOBAL"),
            // Flink writes `TUMBLE(TABLE t, ...)`.
            (Token::LParen, Keyword::TABLE) => drop(tokens.remove(at)),
            _ => {}
        }
    }
    whole(text, tokens, |parser| parser.parse_query())
}

pub(super) fn too_deep() -> ExpressionError {
    ExpressionError::new("the expression is nested too deeply")
        .hint("use IN for a list of values, or work out a part in a `map` stage before")
}

fn too_long(limit: &str) -> ExpressionError {
    ExpressionError::new(format!("the expression is too long: the limit is {limit}"))
        .hint("use IN for a list of values, or split it across stages")
}

fn tokens(text: &str) -> Result<Vec<TokenWithSpan>, ExpressionError> {
    if text.len() > MAX_BYTES {
        return Err(too_long(&format!("{} KiB", MAX_BYTES >> 10)));
    }
    let tokens =
        Tokenizer::new(&JobDialect, text).tokenize_with_location().map_err(|error| syntax_error(error.into(), text))?;
    if tokens.iter().all(|next| matches!(next.token, Token::Whitespace(_))) {
        return Err(ExpressionError::new("the expression is empty").hint("write one, or leave the key out"));
    }
    let is_free = |token: &Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|next| !is_free(&next.token)).count() > MAX_WORDS_AND_OPERATORS {
        return Err(too_long(&format!("{MAX_WORDS_AND_OPERATORS} words and operators")));
    }
    Ok(tokens)
}

fn whole<T>(
    text: &str,
    tokens: Vec<TokenWithSpan>,
    parse: fn(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T, ExpressionError> {
    let mut parser = Parser::new(&JobDialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let parsed = parse(&mut parser).map_err(|error| syntax_error(error, text))?;
    match parser.peek_token().token {
        Token::EOF => Ok(parsed),
        extra => Err(ExpressionError::new(format!("`{extra}` is unexpected"))
            .hint("look for a missing operator or comma before it; a name with spaces needs \"double quotes\"")
            .word(&extra.to_string())),
    }
}

fn syntax_error(error: ParserError, text: &str) -> ExpressionError {
    let (ParserError::TokenizerError(message) | ParserError::ParserError(message)) = error else { return too_deep() };
    // The parser counts lines within the expression, and they would be taken for the job file's, so the line is quoted.
    let (message, place) = message.rsplit_once(" at Line: ").unwrap_or((&message, ""));
    let number = place.split(',').next().and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
    let line =
        number.and_then(|number| text.lines().nth(number)).or(text.trim_end().lines().last()).unwrap_or_default();
    let error = if message.starts_with("No infix parser") {
        ExpressionError::new("this has an operator that is not supported").hint(OPERATORS)
    } else {
        let message = message.replace("Expected:", "expected").replace("found: EOF", "found the end");
        ExpressionError::new(format!("this is not valid SQL: {}", message.replace("found:", "found")))
            .hint("text goes in 'single quotes', and a name that is a word of SQL in \"double quotes\"")
    };
    error.word(line.trim())
}
