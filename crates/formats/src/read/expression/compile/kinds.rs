//! Makes the kinds of values fit together, by reading fields and text as what their place needs.

use sqlparser::ast::Expr;

use super::{Compiled, Compiler, mistake, negated_if, node, number_in};
use crate::read::Cell;
use crate::read::expression::compare::{Side, Test};
use crate::read::expression::value::read_boolean;
use crate::read::expression::{Column, Kind, Node, Operation, Source, Value};

/// A compiled expression, with what it was compiled from.
#[derive(Clone)]
pub(super) struct Typed<'e> {
    pub node: Node,
    pub kind: Kind,
    pub expression: &'e Expr,
}

impl Typed<'_> {
    pub fn with_missing_as_null(self) -> Self {
        if self.kind == Kind::Any { Self { node: node(Operation::NullIfMissing, [self.node]), ..self } } else { self }
    }

    /// The text that it is, if nothing but the same text can equal it, in a value of this kind.
    fn plain_literal(&self, other: Kind) -> Option<&str> {
        let Operation::Literal(text) = &self.node.operation else { return None };
        let may_be_number_or_time = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
        (other == Kind::Text || (other == Kind::Any && !may_be_number_or_time)).then_some(text)
    }
}

/// The kind that all of these can be read as.
pub(super) fn common_kind<'t, 'e: 't>(all: impl IntoIterator<Item = &'t Typed<'e>> + Clone) -> Kind {
    let occurs = |kind: &Kind| all.clone().into_iter().any(|typed| typed.kind == *kind);
    [Kind::Number, Kind::Boolean, Kind::Text, Kind::Any].into_iter().find(occurs).unwrap_or(Kind::Null)
}

impl Compiler<'_> {
    /// Where to load a value from. Unless it is a field, it gets a column of its own.
    fn source_of(&mut self, typed: Typed<'_>) -> Compiled<Source> {
        if let Operation::Load(source) = typed.node.operation {
            return Ok(source);
        }
        let name = typed.expression.to_string();
        self.push(Column { name, is_field: false, node: typed.node, kind: typed.kind }).map(Source::Column)
    }

    /// A value that can be used several times. Copying its nodes instead would double the work at each level.
    fn shared<'e>(&mut self, typed: Typed<'e>) -> Compiled<Typed<'e>> {
        if typed.node.arguments.is_empty()
            && !matches!(&typed.node.operation, Operation::Literal(text) if text.len() > 64)
        {
            return Ok(typed);
        }
        let (kind, expression) = (typed.kind, typed.expression);
        Ok(Typed { node: Node::leaf(Operation::Load(self.source_of(typed)?)), kind, expression })
    }

    pub fn compile_shared<'e>(&mut self, expression: &'e Expr) -> Compiled<Typed<'e>> {
        let typed = self.compile(expression)?;
        self.shared(typed)
    }

    fn operand(&mut self, source: Source) -> usize {
        let operands = &mut self.program.operands;
        operands.iter().position(|known| *known == source).unwrap_or_else(|| {
            operands.push(source);
            operands.len() - 1
        })
    }

    pub fn convert(&mut self, typed: Typed<'_>, kind: Kind) -> Compiled<Node> {
        if typed.kind == kind || typed.kind == Kind::Null {
            return Ok(typed.node);
        }
        let needs_condition = || mistake(typed.expression, "a condition is needed here, such as a > 0");
        let operation = match (&typed.node.operation, typed.kind, kind) {
            (_, Kind::Boolean, Kind::Number) => {
                let cause = "a number is needed here, and this is a condition; write case when ... then 1 else 0 end";
                return Err(mistake(typed.expression, cause));
            }
            (_, Kind::Number, Kind::Boolean) => return Err(needs_condition()),
            (Operation::Literal(text), _, Kind::Number) => return number_in(typed.expression, text),
            (Operation::Literal(text), _, Kind::Boolean) => {
                Operation::Constant(Value::Boolean(read_boolean(&Cell::Text(text)).ok_or_else(needs_condition)?))
            }
            (_, _, Kind::Number) => {
                let source = self.source_of(typed)?;
                Operation::LoadNumber(self.operand(source))
            }
            (_, _, Kind::Boolean) => Operation::LoadBoolean(self.source_of(typed)?),
            (_, _, Kind::Text) => Operation::LoadText(self.source_of(typed)?),
            (_, _, Kind::Any | Kind::Null) => return Ok(typed.node),
        };
        Ok(Node::leaf(operation))
    }

    pub fn unify(&mut self, all: Vec<Typed<'_>>) -> Compiled<(Vec<Node>, Kind)> {
        let kind = common_kind(&all);
        Ok((all.into_iter().map(|typed| self.convert(typed, kind)).collect::<Compiled<_>>()?, kind))
    }

    /// The arguments of a comparison that only the record can show to be one of numbers, and a side for each.
    pub fn sides(&mut self, all: Vec<Typed<'_>>) -> Compiled<(Vec<Node>, Vec<Side>)> {
        let side = |typed: Typed<'_>| {
            if typed.kind != Kind::Any {
                return Ok((typed.node, Side::Text));
            }
            let source = self.source_of(typed)?;
            Ok((Node::leaf(Operation::Load(source)), Side::Operand(self.operand(source))))
        };
        all.into_iter().map(side).collect()
    }

    pub fn compare(&mut self, test: Test, left: Typed<'_>, right: Typed<'_>) -> Compiled<Node> {
        if let Some(text) = right.plain_literal(left.kind).filter(|_| test.is_equality()) {
            let is_equal = node(Operation::OneOf(vec![text.into()]), [self.convert(left, Kind::Text)?]);
            return Ok(negated_if(test == Test::UNEQUAL, is_equal));
        }
        if matches!((left.kind, right.kind), (Kind::Any, Kind::Any | Kind::Text) | (Kind::Text, Kind::Any)) {
            let (arguments, sides) = self.sides(vec![left, right])?;
            return Ok(node(Operation::CompareAny(test, [sides[0], sides[1]]), arguments));
        }
        Ok(node(Operation::Compare(test), self.unify(vec![left, right])?.0))
    }

    pub fn one_of(&mut self, subject: Typed<'_>, list: Vec<Typed<'_>>) -> Compiled<Node> {
        let literals: Option<Vec<Box<str>>> =
            list.iter().map(|item| item.plain_literal(subject.kind).map(Box::from)).collect();
        if let Some(mut texts) = literals {
            texts.sort_unstable();
            return Ok(node(Operation::OneOf(texts), [self.convert(subject, Kind::Text)?]));
        }
        let subject = self.shared(subject)?;
        let tests = list.into_iter().map(|item| self.compare(Test::EQUAL, subject.clone(), item));
        Ok(node(Operation::Or, tests.collect::<Compiled<Vec<_>>>()?))
    }
}
