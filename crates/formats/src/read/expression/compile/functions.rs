//! Compiles calls of functions, and `like`.

use std::ops::RangeInclusive;

use regex::Regex;
use retide_core::Decimal;
use sqlparser::ast::{self, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, TrimWhereField};

use super::kinds::{Typed, common_kind};
use super::{Compiled, Compiler, mistake, node, number_constant, unsupported};
use crate::read::expression::compare::Test;
use crate::read::expression::value::NULL;
use crate::read::expression::{Kind, Node, Operation, pattern};
use crate::text::quoted;

/// The most patterns in all the expressions of a job together.
const MAX_PATTERNS: usize = 256;

/// Each function, with how many arguments it takes and an example.
const FUNCTIONS: [(&str, RangeInclusive<usize>, &str); 15] = [
    ("coalesce", 1..=usize::MAX, "coalesce(a, 0)"),
    ("nullif", 2..=2, "nullif(a, 0)"),
    ("least", 1..=usize::MAX, "least(a, b)"),
    ("greatest", 1..=usize::MAX, "greatest(a, b)"),
    ("abs", 1..=1, "abs(a)"),
    ("round", 1..=2, "round(a, 2)"),
    ("ceil", 1..=1, "ceil(a)"),
    ("floor", 1..=1, "floor(a)"),
    ("lower", 1..=1, "lower(a)"),
    ("upper", 1..=1, "upper(a)"),
    ("trim", 1..=2, "trim(a)"),
    ("substring", 2..=3, "substring(a, 1, 3)"),
    ("split_part", 3..=3, "split_part(a, '/', 2)"),
    ("regexp_matches", 2..=3, "regexp_matches(a, '^[0-9]+$')"),
    ("regexp_extract", 2..=4, "regexp_extract(a, 'v([0-9]+)', 1)"),
];

/// The arguments of a call that has nothing but a list of expressions.
fn plain_arguments(function: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    plain.collect::<Option<_>>().filter(|_| list.clauses.is_empty() && function.parameters == FunctionArguments::None)
}

fn literal<'e>(expression: &'e Expr, what: &str) -> Compiled<&'e str> {
    match expression {
        Expr::Value(value) if let ast::Value::SingleQuotedString(text) = &value.value => Ok(text),
        _ => Err(mistake(expression, format!("{what} must be text in single quotes"))),
    }
}

fn group_number(expression: &Expr) -> Compiled<usize> {
    match expression {
        Expr::Value(value)
            if let ast::Value::Number(digits, _) = &value.value
                && let Ok(group @ 0..=9) = digits.parse() =>
        {
            Ok(group)
        }
        _ => Err(mistake(expression, "the group must be a number from 0 to 9")),
    }
}

impl Compiler<'_> {
    pub fn function(&mut self, call: &Expr, function: &Function) -> Compiled<(Node, Kind)> {
        let parts: Option<Vec<&str>> = function.name.0.iter().map(|part| Some(&*part.as_ident()?.value)).collect();
        let name = parts.ok_or_else(|| unsupported(call))?.join(".").to_lowercase();
        let Some((_, counts, example)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else {
            let known = FUNCTIONS.map(|(name, ..)| name).join(", ");
            return Err(mistake(call, format!("there is no function {}; there are {known}", quoted(&name))));
        };
        let arguments = plain_arguments(function).filter(|arguments| counts.contains(&arguments.len()));
        let arguments = arguments.ok_or_else(|| mistake(call, format!("the arguments must be as in {example}")))?;
        let (first, second) = (arguments[0], arguments.get(1).copied());
        match &*name {
            "coalesce" => self.coalesce(&arguments),
            "nullif" => self.null_if(first, arguments[1]),
            "least" => self.extreme(Test::LESS, &arguments),
            "greatest" => self.extreme(Test::GREATER, &arguments),
            "abs" => self.call(Operation::Abs, &[Kind::Number], &arguments),
            "ceil" => self.call(Operation::Ceil, &[Kind::Number], &arguments),
            "floor" => self.call(Operation::Floor, &[Kind::Number], &arguments),
            "round" => {
                let (mut round, kind) = self.call(Operation::Round, &[Kind::Number; 2], &arguments)?;
                round.arguments.extend(second.is_none().then(|| number_constant(Decimal::ZERO)));
                Ok((round, kind))
            }
            "lower" => self.call(Operation::Lower, &[Kind::Text], &arguments),
            "upper" => self.call(Operation::Upper, &[Kind::Text], &arguments),
            "trim" => self.trim(first, None, &arguments[1..]),
            "substring" => self.substring(call, first, second, arguments.get(2).copied()),
            "split_part" => self.call(Operation::SplitPart, &[Kind::Text, Kind::Text, Kind::Number], &arguments),
            "regexp_matches" => {
                let matches = Operation::Matches(self.regular_pattern(arguments[1], arguments.get(2).copied())?);
                Ok((node(matches, [self.compile_as(Kind::Text, first)?]), Kind::Boolean))
            }
            _ => {
                let group = arguments.get(2).map_or(Ok(0), |group| group_number(group))?;
                let pattern = self.regular_pattern(arguments[1], arguments.get(3).copied())?;
                self.call(Operation::Extract(pattern, group), &[Kind::Text], &[first])
            }
        }
    }

    /// A call whose arguments are of these kinds, and whose result is of the kind of the first.
    fn call(&mut self, operation: Operation, kinds: &[Kind], arguments: &[&Expr]) -> Compiled<(Node, Kind)> {
        let arguments = kinds.iter().zip(arguments).map(|(kind, argument)| self.compile_as(*kind, argument));
        Ok((node(operation, arguments.collect::<Compiled<Vec<_>>>()?), kinds[0]))
    }

    fn compile_all<'e>(&mut self, arguments: &[&'e Expr]) -> Compiled<Vec<Typed<'e>>> {
        arguments.iter().map(|argument| self.compile(argument)).collect()
    }

    fn coalesce(&mut self, arguments: &[&Expr]) -> Compiled<(Node, Kind)> {
        let mut arguments = self.compile_all(arguments)?;
        // Beside text, a field is text too, and `NA` may be a country.
        if common_kind(&arguments) == Kind::Any {
            let last = arguments.split_off(arguments.len() - 1);
            arguments = arguments.into_iter().map(Typed::with_missing_as_null).chain(last).collect();
        }
        let (arguments, kind) = self.unify(arguments)?;
        Ok((node(Operation::Coalesce, arguments), kind))
    }

    fn null_if(&mut self, value: &Expr, other: &Expr) -> Compiled<(Node, Kind)> {
        let (value, other) = (self.compile_shared(value)?, self.compile(other)?);
        let is_equal = self.compare(Test::EQUAL, value.clone(), other)?;
        Ok((node(Operation::Case, [is_equal, Node::leaf(Operation::Constant(NULL)), value.node]), value.kind))
    }

    fn extreme(&mut self, test: Test, arguments: &[&Expr]) -> Compiled<(Node, Kind)> {
        let arguments = self.compile_all(arguments)?;
        let has_field = arguments.iter().any(|argument| argument.kind == Kind::Any);
        if has_field && matches!(common_kind(&arguments), Kind::Any | Kind::Text) {
            let (arguments, sides) = self.sides(arguments)?;
            return Ok((node(Operation::Extreme(test, sides), arguments), Kind::Any));
        }
        let (arguments, kind) = self.unify(arguments)?;
        Ok((node(Operation::Extreme(test, Vec::new()), arguments), kind))
    }

    pub fn substring(
        &mut self,
        call: &Expr,
        text: &Expr,
        start: Option<&Expr>,
        length: Option<&Expr>,
    ) -> Compiled<(Node, Kind)> {
        let start = start.ok_or_else(|| mistake(call, "substring needs a start, as in substring(a, 1, 3)"))?;
        let arguments: Vec<&Expr> = [text, start].into_iter().chain(length).collect();
        self.call(Operation::Substring, &[Kind::Text, Kind::Number, Kind::Number], &arguments)
    }

    pub fn trim(&mut self, text: &Expr, ends: Option<&TrimWhereField>, characters: &[&Expr]) -> Compiled<(Node, Kind)> {
        if let Some(extra) = characters.get(1) {
            return Err(mistake(extra, "trim takes its characters as one text, as in trim(a, '()')"));
        }
        let start = !matches!(ends, Some(TrimWhereField::Trailing));
        let end = !matches!(ends, Some(TrimWhereField::Leading));
        self.call(Operation::Trim { start, end }, &[Kind::Text; 2], &[&[text], characters].concat())
    }

    pub fn like(&mut self, text: &Expr, pattern: &Expr, escape: Option<&Expr>, ignores_case: bool) -> Compiled<Node> {
        let character = |escape| {
            let character = literal(escape, "the escape character")?.parse();
            character.map_err(|_| mistake(escape, "the escape must be one character"))
        };
        let escape = escape.map(character).transpose()?;
        let pattern = self.pattern(pattern, |pattern| pattern::like(pattern, escape, ignores_case))?;
        Ok(node(Operation::Matches(pattern), [self.compile_as(Kind::Text, text)?]))
    }

    fn regular_pattern(&mut self, pattern: &Expr, options: Option<&Expr>) -> Compiled<Regex> {
        let options = options.map_or(Ok(""), |options| literal(options, "the options"))?;
        self.pattern(pattern, |pattern| pattern::regular(pattern, options))
    }

    fn pattern(&mut self, pattern: &Expr, build: impl FnOnce(&str) -> Result<Regex, String>) -> Compiled<Regex> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(mistake(pattern, format!("a job has at most {MAX_PATTERNS} patterns; join some with |")));
        }
        build(literal(pattern, "a pattern")?).map_err(|cause| mistake(pattern, cause))
    }
}
