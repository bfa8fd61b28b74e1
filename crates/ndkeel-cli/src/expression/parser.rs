//! The grammar, by recursive descent:
//!
//! ```text
//! sum      = product {("+" | "-") product}
//! product  = signed {("*" | "/" | "@") signed}
//! signed   = ("-" | "+") signed | atom
//! atom     = number | string | name | name "(" arguments ")" | "[" sums "]" | "(" sums ")"
//! argument = [name "="] sum
//! ```

use ndkeel_core::{Error, Result, ensure};

use super::tokens::{Token, fault, tokens};
use super::{MAX_BYTES, MAX_DEPTH, Operator, StackOp};

/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[(char, Operator)]; 2] = [
    &[('+', Operator::Add), ('-', Operator::Subtract)],
    &[('*', Operator::Multiply), ('/', Operator::Divide), ('@', Operator::Matmul)],
];

/// Compiles an expression to steps that leave exactly one value on the stack.
pub(crate) fn parse(source: &str) -> Result<Vec<StackOp<'_>>> {
    let len = source.len();
    ensure!(
        len <= MAX_BYTES,
        Format,
        "an expression of {len} bytes is over the limit of {MAX_BYTES}"
    );
    let mut parser =
        Parser { source, tokens: tokens(source)?, next: 0, depth: 0, steps: Vec::new() };
    parser.binary(0)?;
    match parser.peek() {
        Token::End => Ok(parser.steps),
        _ => Err(parser.fault("expected an operator")),
    }
}

struct Parser<'a> {
    source: &'a str,
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    steps: Vec<StackOp<'a>>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].1
    }

    fn eat(&mut self, symbol: char) -> bool {
        let found = self.peek() == Token::Symbol(symbol);
        self.next += usize::from(found);
        found
    }

    fn fault(&self, what: &str) -> Error {
        fault(self.source, self.tokens[self.next].0, what)
    }

    fn binary(&mut self, level: usize) -> Result<()> {
        let Some(operators) = LEVELS.get(level) else { return self.signed() };
        self.binary(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|row| self.eat(row.0)) {
            self.binary(level + 1)?;
            self.steps.push(StackOp::Binary(operator));
        }
        Ok(())
    }

    /// Every cycle of the grammar passes through here, so this is where depth is counted.
    fn signed(&mut self) -> Result<()> {
        if self.depth > MAX_DEPTH {
            return Err(self.fault(&format!("the nesting is over the limit of {MAX_DEPTH} levels")));
        }
        self.depth += 1;
        if self.eat('-') {
            self.signed()?;
            self.steps.push(StackOp::Negate);
        } else if self.eat('+') {
            self.signed()?;
        } else {
            self.atom()?;
        }
        self.depth -= 1;
        match self.peek() {
            Token::Symbol('[') => Err(self.fault("there is no indexing; use slice or take")),
            _ => Ok(()),
        }
    }

    fn atom(&mut self) -> Result<()> {
        let token = self.peek();
        self.next += usize::from(token != Token::End);
        let step = match token {
            Token::Integer(value) => StackOp::Integer(value),
            Token::Float(value) => StackOp::Float(value),
            Token::Text(text) => StackOp::Text(text),
            Token::Name(op) if self.eat('(') => self.call(op)?,
            Token::Name(name) => StackOp::Name(name),
            Token::Symbol('[') => StackOp::List(self.items(']', |parser| parser.binary(0))?),
            // Brackets only group, unless a comma makes them a tuple, which serves as a list.
            Token::Symbol('(') => match self.items(')', |parser| parser.binary(0))? {
                1 if self.tokens[self.next - 2].1 != Token::Symbol(',') => return Ok(()),
                count => StackOp::List(count),
            },
            Token::Symbol(_) | Token::End => {
                self.next -= usize::from(token != Token::End);
                return Err(self.fault("expected a value"));
            }
        };
        self.steps.push(step);
        Ok(())
    }

    fn call(&mut self, op: &'a str) -> Result<StackOp<'a>> {
        let mut keywords = 0;
        let count = self.items(')', |parser| match parser.tokens[parser.next..] {
            [(_, Token::Name(keyword)), (_, Token::Symbol('=')), ..] => {
                parser.next += 2;
                parser.binary(0)?;
                parser.steps.push(StackOp::Keyword(keyword));
                keywords += 1;
                Ok(())
            }
            _ if keywords > 0 => Err(parser.fault("expected a keyword argument or `)`")),
            _ => parser.binary(0),
        })?;
        Ok(StackOp::Call { op, positional: count - keywords, keywords })
    }

    /// Counts items up to a closing bracket, with commas between them and perhaps after the last.
    fn items(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<usize> {
        let mut count = 0;
        while !self.eat(close) {
            item(self)?;
            count += 1;
            if !self.eat(',') && self.peek() != Token::Symbol(close) {
                return Err(self.fault(&format!("expected `,` or `{close}`")));
            }
        }
        Ok(count)
    }
}
