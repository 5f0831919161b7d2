//! Parses an expression with sqlparser, which is held to a small part of SQL.

use sqlparser::ast::Expr;
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::text::{printable, quoted};

const MAX_BYTES: usize = 8 << 10;
pub(super) const MAX_DEPTH: usize = 64;

/// Any other word is a name, so that fields such as `date`, `user` and `interval` need no quotes.
const KEYWORDS: [Keyword; 19] = [
    Keyword::AND,
    Keyword::OR,
    Keyword::NOT,
    Keyword::IN,
    Keyword::BETWEEN,
    Keyword::LIKE,
    Keyword::ILIKE,
    Keyword::ESCAPE,
    Keyword::IS,
    Keyword::NULL,
    Keyword::TRUE,
    Keyword::FALSE,
    Keyword::CASE,
    Keyword::WHEN,
    Keyword::THEN,
    Keyword::ELSE,
    Keyword::END,
    Keyword::FROM,
    Keyword::FOR,
];
/// These are keywords only before a parenthesis.
const FUNCTIONS: [Keyword; 2] = [Keyword::SUBSTRING, Keyword::TRIM];
/// These are keywords only at the start of the arguments of `trim`.
const TRIMMED_ENDS: [Keyword; 3] = [Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING];

/// What is wrong with an expression.
pub(super) struct Mistake {
    /// `None` if it has no one place.
    pub place: Option<Location>,
    pub cause: String,
}

impl Mistake {
    pub fn at(place: Location, cause: impl Into<String>) -> Self {
        Self { place: Some(place), cause: cause.into() }
    }

    pub fn of_whole(cause: impl Into<String>) -> Self {
        Self { place: None, cause: cause.into() }
    }

    pub fn too_deep() -> Self {
        Self::of_whole(format!(
            "an expression is at most {MAX_DEPTH} levels deep, and each operator of a chain is one; \
             split it among several fields, or use in (...)"
        ))
    }

    /// The cause, after the place in `expression` and the text that starts there.
    pub fn describe(&self, expression: &str) -> String {
        let Some(Location { line, column }) = self.place else { return self.cause.clone() };
        let lines_before = expression.split_inclusive('\n').take(line.saturating_sub(1) as usize);
        let before = lines_before.map(|line| line.chars().count()).sum::<usize>() + column.saturating_sub(1) as usize;
        let rest: String = expression.chars().skip(before).take(20).collect();
        if rest.is_empty() {
            format!("at its end: {}", self.cause)
        } else {
            format!("at character {}, {}: {}", before + 1, quoted(&rest), self.cause)
        }
    }
}

/// Operators bind as they do in DuckDB and PostgreSQL.
#[derive(Debug)]
struct Expressions;

impl Dialect for Expressions {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    /// Otherwise the parser reads a `case` that has a mistake again as a name, and reports some other place.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword != Keyword::NoKeyword
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat).then(|| Ok(self.prec_value(Precedence::PlusMinus) - 1))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Between | Precedence::Like => GenericDialect.prec_value(Precedence::Eq) + 1,
            other => GenericDialect.prec_value(other),
        }
    }
}

fn is_allowed(token: &Token) -> bool {
    use Token::*;
    let is_value = matches!(token, Word(_) | Number(_, false) | SingleQuotedString(_));
    let is_arithmetic = matches!(token, Plus | Minus | Mul | Div | Mod | StringConcat);
    let is_comparison = matches!(token, Eq | DoubleEq | Neq | Lt | Gt | LtEq | GtEq);
    is_value || is_arithmetic || is_comparison || matches!(token, LParen | RParen | Comma | Period)
}

/// The tokens of an expression, with nothing among them that could start other SQL, such as a query or a cast.
fn tokenize(expression: &str) -> Result<Vec<TokenWithSpan>, Mistake> {
    let tokens = Tokenizer::new(&Expressions, expression).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Mistake::at(error.location, printable(&error.message)))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    for at in 0..tokens.len() {
        if !is_allowed(&tokens[at].token) {
            let cause = "expressions have no such sign; if it is part of a name, put the name in double quotes";
            return Err(Mistake::at(tokens[at].span.start, cause));
        }
        let token_at = |offset| Some(&tokens.get(at.checked_add_signed(offset)?)?.token);
        let is_in_path = [token_at(-1), token_at(1)].contains(&Some(&Token::Period));
        let is_called = token_at(1) == Some(&Token::LParen);
        let opens_trim = matches!(token_at(-2), Some(Token::Word(word)) if word.keyword == Keyword::TRIM);
        if let Token::Word(word) = &mut tokens[at].token {
            let is_keyword = KEYWORDS.contains(&word.keyword)
                || (is_called && FUNCTIONS.contains(&word.keyword))
                || (opens_trim && TRIMMED_ENDS.contains(&word.keyword));
            if is_in_path || !is_keyword {
                word.keyword = Keyword::NoKeyword;
            }
        }
    }
    Ok(tokens)
}

/// The parser gives a place only as the end of its message, and none at the end of the input.
fn mistake_of(error: ParserError) -> Mistake {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return Mistake::too_deep();
    };
    let placed = message.rsplit_once(" at Line: ").and_then(|(cause, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((cause, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (cause, place) = placed.unwrap_or((&message, Location::new(u32::MAX.into(), 1)));
    let cause = cause.split_once(", found: ").map_or(cause, |(expected, _)| expected);
    // The parser would list all that can follow `is` in any SQL.
    let cause = if cause.ends_with(" after IS") { "expected null or not null" } else { cause };
    Mistake::at(place, printable(&cause.replacen("Expected: ", "expected ", 1)))
}

/// A chain of operators gives a tree as deep as the chain is long, which takes a large stack even to drop.
pub(super) fn parse(expression: &str) -> Result<Expr, Mistake> {
    if expression.len() > MAX_BYTES {
        return Err(Mistake::of_whole("an expression is at most 8 KiB; split it among several fields"));
    }
    // The parser counts some levels of its own. The compiler holds an expression to the exact limit.
    let parser = Parser::new(&Expressions).with_recursion_limit(2 * MAX_DEPTH);
    let mut parser = parser.with_tokens_with_locations(tokenize(expression)?);
    let parsed = parser.parse_expr().map_err(mistake_of)?;
    let rest = parser.peek_token_ref();
    if rest.token != Token::EOF {
        let cause = "expected an operator or the end; a name with spaces or signs goes in double quotes";
        return Err(Mistake::at(rest.span.start, cause));
    }
    Ok(parsed)
}

/// The place of the first name or value in an expression. It does not recurse, since the depth may not be checked yet.
pub(super) fn start_of(mut expression: &Expr) -> Option<Location> {
    loop {
        expression = match expression {
            Expr::Identifier(name) => return Some(name.span.start),
            Expr::CompoundIdentifier(names) => return Some(names.first()?.span.start),
            Expr::Value(value) => return Some(value.span.start),
            Expr::Function(function) => return Some(function.name.0.first()?.as_ident()?.span.start),
            Expr::Case { case_token, .. } => return Some(case_token.0.span.start),
            Expr::Tuple(items) => items.first()?,
            Expr::BinaryOp { left: inner, .. }
            | Expr::CompoundFieldAccess { root: inner, .. }
            | Expr::Nested(inner)
            | Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::IsTrue(inner)
            | Expr::IsNotTrue(inner)
            | Expr::IsFalse(inner)
            | Expr::IsNotFalse(inner)
            | Expr::UnaryOp { expr: inner, .. }
            | Expr::In { expr: inner, .. }
            | Expr::Between { expr: inner, .. }
            | Expr::Like { expr: inner, .. }
            | Expr::ILike { expr: inner, .. }
            | Expr::Substring { expr: inner, .. }
            | Expr::Trim { expr: inner, .. } => inner,
            _ => return None,
        };
    }
}
