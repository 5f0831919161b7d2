//! Turns parsed expressions into the columns of a program, and checks all that can be checked without a record.

mod functions;
mod kinds;

use kinds::Typed;
use retide_core::Decimal;
use sqlparser::ast::{self, BinaryOperator, CaseWhen, Expr, InTarget, UnaryOperator};

use super::compare::Test;
use super::number::Arithmetic;
use super::syntax::{MAX_DEPTH, Mistake, parse, start_of};
use super::value::NULL;
use super::{Column, Kind, Node, Operation, Program, Source, Value};
use crate::Error;
use crate::read::{Cell, Wanted};
use crate::text::quoted;

/// The most text in all the expressions of a job together.
const MAX_JOB_BYTES: usize = 64 << 10;
const MAX_EXPRESSIONS: usize = 256;
/// The most texts that one may be joined from. Only fields that repeat earlier fields can come to so many.
const MAX_PIECES: usize = 4096;
/// The parser's frames are large, and a caller's thread may have little stack left.
const STACK_BYTES: usize = 64 << 20;

type Compiled<T> = Result<T, Mistake>;

pub(super) fn compile(fields: &[String], filters: &[String], wanted: &mut Wanted) -> Result<Program, Error> {
    let bytes: usize = fields.iter().chain(filters).map(String::len).sum();
    let count = fields.len() + filters.len();
    if count > MAX_EXPRESSIONS || (count > 1 && bytes > MAX_JOB_BYTES) {
        return Err(Error::new("usage", format!("a job has at most {MAX_EXPRESSIONS} expressions, of 64 KiB in all")));
    }
    let compile_all = || {
        let mut compiler = Compiler { program: Program::default(), wanted, depth: 0, patterns: 0, pieces: Vec::new() };
        fields.iter().try_for_each(|field| compiler.add_field(field))?;
        filters.iter().try_for_each(|filter| compiler.add_filter(filter))?;
        Ok(compiler.program)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile_all);
        let thread = thread.map_err(|error| Error::new("unavailable", format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Compiler<'w> {
    program: Program,
    wanted: &'w mut Wanted,
    /// How many levels are above the expression that is being compiled.
    depth: usize,
    patterns: usize,
    /// For each column, the most texts that it is joined from.
    pieces: Vec<usize>,
}

fn mistake(expression: &Expr, cause: impl Into<String>) -> Mistake {
    Mistake { place: start_of(expression), cause: cause.into() }
}

fn unsupported(expression: &Expr) -> Mistake {
    mistake(expression, "expressions do not have this part of SQL")
}

fn test_of(operator: &BinaryOperator) -> Option<Test> {
    Some(match operator {
        BinaryOperator::Eq => Test::EQUAL,
        BinaryOperator::NotEq => Test::UNEQUAL,
        BinaryOperator::Lt => Test::LESS,
        BinaryOperator::LtEq => Test::AT_MOST,
        BinaryOperator::Gt => Test::GREATER,
        BinaryOperator::GtEq => Test::AT_LEAST,
        _ => return None,
    })
}

fn node(operation: Operation, arguments: impl Into<Vec<Node>>) -> Node {
    Node { operation, arguments: arguments.into() }
}

fn negated_if(is_negated: bool, condition: Node) -> Node {
    if is_negated { node(Operation::Not, [condition]) } else { condition }
}

fn number_constant(number: Decimal) -> Node {
    Node::leaf(Operation::Constant(Value::Cell(number.to_i64().map_or(Cell::Decimal(number), Cell::Integer))))
}

impl Compiler<'_> {
    fn add_field(&mut self, definition: &str) -> Result<(), Error> {
        let parts = definition.split_once('=').map(|(name, expression)| (name.trim(), expression));
        let Some((name, expression)) = parts.filter(|(name, _)| !name.is_empty() && !name.ends_with(['<', '>', '!']))
        else {
            return Err(Error::new("usage", format!("--field {} must be NAME=EXPR", quoted(definition))));
        };
        if self.program.computes(name) {
            return Err(Error::new("usage", format!("--field {} is given twice; drop or rename one", quoted(name))));
        }
        let added = parse(expression).and_then(|parsed| {
            let Typed { node, kind, .. } = self.compile(&parsed)?;
            self.push(Column { name: name.into(), is_field: true, node, kind })
        });
        let refusal = |mistake: Mistake| format!("--field {}: {}", quoted(name), mistake.describe(expression));
        added.map(|_| ()).map_err(|mistake| Error::new("usage", refusal(mistake)))
    }

    /// Each part of an outermost `and` is a condition of its own, since one of them may choose a database's table.
    fn add_filter(&mut self, expression: &str) -> Result<(), Error> {
        let added = parse(expression).and_then(|parsed| {
            let mut conditions = vec![self.compile_as(Kind::Boolean, &parsed)?];
            while let Some(node) = conditions.pop() {
                if matches!(node.operation, Operation::And) {
                    conditions.extend(node.arguments.into_iter().rev());
                    continue;
                }
                let column =
                    self.push(Column { name: expression.into(), is_field: false, node, kind: Kind::Boolean })?;
                self.program.conditions.push(column);
            }
            Ok(())
        });
        added.map_err(|mistake| {
            Error::new("usage", format!("--filter {}: {}", quoted(expression), mistake.describe(expression)))
        })
    }

    fn push(&mut self, column: Column) -> Compiled<usize> {
        let pieces = self.pieces_of(&column.node);
        if pieces > MAX_PIECES {
            let cause = format!("with the fields that it repeats, this joins more than {MAX_PIECES} texts");
            return Err(Mistake::of_whole(cause));
        }
        self.pieces.push(if matches!(column.kind, Kind::Text | Kind::Any) { pieces } else { 1 });
        Ok(self.program.push(column))
    }

    fn pieces_of(&self, node: &Node) -> usize {
        let of_arguments = node.arguments.iter().map(|argument| self.pieces_of(argument));
        match node.operation {
            Operation::Concatenate => of_arguments.sum(),
            Operation::Load(Source::Column(column)) | Operation::LoadText(Source::Column(column)) => {
                self.pieces[column]
            }
            _ => of_arguments.max().unwrap_or(1),
        }
    }

    fn compile_as(&mut self, kind: Kind, expression: &Expr) -> Compiled<Node> {
        let typed = self.compile(expression)?;
        self.convert(typed, kind)
    }

    fn compile<'e>(&mut self, expression: &'e Expr) -> Compiled<Typed<'e>> {
        if self.depth > MAX_DEPTH {
            return Err(Mistake::too_deep());
        }
        self.depth += 1;
        let (node, kind) = self.compile_node(expression)?;
        self.depth -= 1;
        Ok(Typed { node, kind, expression })
    }

    fn compile_node(&mut self, expression: &Expr) -> Compiled<(Node, Kind)> {
        let condition = match expression {
            Expr::Identifier(name) => return self.name(expression, &name.value),
            Expr::CompoundIdentifier(parts) => {
                let parts: Vec<&str> = parts.iter().map(|part| &*part.value).collect();
                return self.name(expression, &parts.join("."));
            }
            Expr::Value(value) => return constant(expression, &value.value),
            Expr::Nested(inner) => return self.compile(inner).map(|typed| (typed.node, typed.kind)),
            Expr::BinaryOp { left, op, right } => return self.binary(expression, left, op, right),
            Expr::UnaryOp { op: UnaryOperator::Plus, expr } => {
                return Ok((self.compile_as(Kind::Number, expr)?, Kind::Number));
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let arguments = [number_constant(Decimal::ZERO), self.compile_as(Kind::Number, expr)?];
                return Ok((node(Operation::Arithmetic(Arithmetic::Subtract), arguments), Kind::Number));
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                return self.case(operand.as_deref(), conditions, else_result.as_deref());
            }
            Expr::Function(function) => return self.function(expression, function),
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                return self.substring(expression, expr, substring_from.as_deref(), substring_for.as_deref());
            }
            Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                return self.trim(expr, trim_where.as_ref(), &characters.collect::<Vec<_>>());
            }

            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(true, self.compile_as(Kind::Boolean, expr)?),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                let is_null = node(Operation::IsNull, [self.compile(inner)?.with_missing_as_null().node]);
                negated_if(matches!(expression, Expr::IsNotNull(_)), is_null)
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let subject = self.compile(expr)?;
                let list = list.iter().map(|item| self.compile(item)).collect::<Compiled<_>>()?;
                negated_if(*negated, self.one_of(subject, list)?)
            }
            Expr::Between { expr, negated, low, high } => {
                let subject = self.compile_shared(expr)?;
                let (low, high) = (self.compile(low)?, self.compile(high)?);
                let bounds =
                    [self.compare(Test::AT_LEAST, subject.clone(), low)?, self.compare(Test::AT_MOST, subject, high)?];
                negated_if(*negated, node(Operation::And, bounds))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let ignores_case = matches!(expression, Expr::ILike { .. });
                negated_if(*negated, self.like(expr, pattern, escape_char.as_deref(), ignores_case)?)
            }
            _ => return Err(unsupported(expression)),
        };
        Ok((condition, Kind::Boolean))
    }

    fn name(&mut self, expression: &Expr, name: &str) -> Compiled<(Node, Kind)> {
        if name.is_empty() {
            return Err(mistake(expression, "a name must not be empty; text goes in single quotes"));
        }
        let source = self.program.source(name, self.wanted);
        let kind = match source {
            Source::Field(_) => Kind::Any,
            Source::Column(column) => self.program.columns[column].kind,
        };
        Ok((Node::leaf(Operation::Load(source)), kind))
    }

    fn binary(&mut self, whole: &Expr, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Compiled<(Node, Kind)> {
        if let Some(test) = test_of(operator) {
            if matches!(left, Expr::BinaryOp { op, .. } if test_of(op).is_some()) {
                return Err(mistake(whole, "comparisons cannot be chained; join them with and"));
            }
            let (left, right) = (self.compile(left)?, self.compile(right)?);
            return Ok((self.compare(test, left, right)?, Kind::Boolean));
        }
        let (operation, kind) = match operator {
            BinaryOperator::Plus => (Operation::Arithmetic(Arithmetic::Add), Kind::Number),
            BinaryOperator::Minus => (Operation::Arithmetic(Arithmetic::Subtract), Kind::Number),
            BinaryOperator::Multiply => (Operation::Arithmetic(Arithmetic::Multiply), Kind::Number),
            BinaryOperator::Divide => (Operation::Arithmetic(Arithmetic::Divide), Kind::Number),
            BinaryOperator::Modulo => (Operation::Arithmetic(Arithmetic::Remainder), Kind::Number),
            BinaryOperator::StringConcat => (Operation::Concatenate, Kind::Text),
            BinaryOperator::And => (Operation::And, Kind::Boolean),
            BinaryOperator::Or => (Operation::Or, Kind::Boolean),
            _ => return Err(unsupported(whole)),
        };
        Ok((node(operation, [self.compile_as(kind, left)?, self.compile_as(kind, right)?]), kind))
    }

    fn case(&mut self, subject: Option<&Expr>, arms: &[CaseWhen], default: Option<&Expr>) -> Compiled<(Node, Kind)> {
        let subject = subject.map(|subject| self.compile_shared(subject)).transpose()?;
        let mut conditions = Vec::new();
        let mut results = Vec::new();
        for arm in arms {
            let condition = self.compile(&arm.condition)?;
            conditions.push(match &subject {
                Some(subject) => self.compare(Test::EQUAL, subject.clone(), condition)?,
                None => self.convert(condition, Kind::Boolean)?,
            });
            results.push(self.compile(&arm.result)?);
        }
        if let Some(default) = default {
            results.push(self.compile(default)?);
        }
        let (mut results, kind) = self.unify(results)?;
        let default = results.split_off(arms.len()).pop().unwrap_or(Node::leaf(Operation::Constant(NULL)));
        let arms = conditions.into_iter().zip(results).flat_map(|(condition, result)| [condition, result]);
        Ok((node(Operation::Case, arms.chain([default]).collect::<Vec<_>>()), kind))
    }
}

fn constant(expression: &Expr, value: &ast::Value) -> Compiled<(Node, Kind)> {
    Ok(match value {
        ast::Value::Number(digits, _) => (number_in(expression, digits)?, Kind::Number),
        ast::Value::SingleQuotedString(text) => (Node::leaf(Operation::Literal(text.as_str().into())), Kind::Text),
        ast::Value::Boolean(truth) => (Node::leaf(Operation::Constant(Value::Boolean(*truth))), Kind::Boolean),
        ast::Value::Null => (Node::leaf(Operation::Constant(NULL)), Kind::Null),
        _ => return Err(unsupported(expression)),
    })
}

fn number_in(expression: &Expr, digits: &str) -> Compiled<Node> {
    use retide_core::internal::{NumberFault, read_decimal};
    let cause = match read_decimal(digits.trim().as_bytes()) {
        Ok((number, false)) => return Ok(number_constant(number)),
        Ok((_, true)) => "a number has at most 18 digits after the point",
        Err(NumberFault::TooLarge) => "a number must be under 10^20",
        Err(NumberFault::Syntax) => "a number is needed here; a field's name goes in double quotes, and || joins texts",
    };
    Err(mistake(expression, cause))
}
