//! The catalogue's formulas as WGSL: a value is the name of a `let`, and each operation on values
//! appends a line that calls the library.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use ndkeel_core::{DType, Scalar};
use ndkeel_ops::formula::{Body, Float, Formula, Int, Number, Visitor};
use smallvec::SmallVec;

use super::{cast, name, slowness};

/// A program over single elements. Its registers are the inputs and then each step's result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub(crate) inputs: SmallVec<[DType; 8]>,
    pub(crate) steps: SmallVec<[Instruction; 2]>,
    /// The register that each output stores.
    pub(crate) outputs: SmallVec<[u16; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub(crate) kind: Operation,
    pub(crate) operands: [u16; 3],
    pub(crate) dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Map(Formula),
    Select,
    Cast,
    /// These bits.
    Constant(u64),
}

impl Instruction {
    /// The registers that it reads.
    pub(crate) fn read(&self) -> &[u16] {
        &self.operands[..match self.kind {
            Operation::Map(formula) => formula.arity(),
            Operation::Select => 3,
            Operation::Cast => 1,
            Operation::Constant(_) => 0,
        }]
    }
}

impl Recipe {
    /// A recipe with no steps and no outputs yet.
    pub(crate) fn new(inputs: impl IntoIterator<Item = DType>) -> Self {
        Self {
            inputs: inputs.into_iter().collect(),
            steps: SmallVec::new(),
            outputs: SmallVec::new(),
        }
    }

    /// One step over all the inputs.
    pub(crate) fn single(
        kind: Operation,
        inputs: impl IntoIterator<Item = DType>,
        dtype: DType,
    ) -> Self {
        let mut recipe = Self::new(inputs);
        let result = recipe.push(kind, &[0, 1, 2][..recipe.inputs.len()], dtype);
        recipe.outputs.push(result);
        recipe
    }

    /// Adds a step, and returns the register of its result.
    pub(crate) fn push(&mut self, kind: Operation, registers: &[u16], dtype: DType) -> u16 {
        let mut operands = [0; 3];
        operands[..registers.len()].copy_from_slice(registers);
        self.steps.push(Instruction { kind, operands, dtype });
        (self.inputs.len() + self.steps.len() - 1) as u16
    }

    /// Adds the steps of `other` with these registers as its inputs, and returns those of its outputs.
    pub(crate) fn append(&mut self, other: &Self, mut registers: Vec<u16>) -> SmallVec<[u16; 4]> {
        for step in &other.steps {
            let read = step.read().iter().map(|&register| registers[usize::from(register)]);
            let operands: SmallVec<[u16; 3]> = read.collect();
            registers.push(self.push(step.kind, &operands, step.dtype));
        }
        other.outputs.iter().map(|&output| registers[usize::from(output)]).collect()
    }

    /// Whether it computes in float64, as opposed to just moving its bits.
    pub(crate) fn needs_float64(&self) -> bool {
        self.steps.iter().any(|step| {
            let double = |register| self.dtype(register) == DType::F64;
            match step.kind {
                Operation::Map(_) => double(step.operands[0]),
                Operation::Cast => double(step.operands[0]) != (step.dtype == DType::F64),
                Operation::Select | Operation::Constant(_) => false,
            }
        })
    }

    /// The dtype of a register.
    pub(crate) fn dtype(&self, register: u16) -> DType {
        match usize::from(register).checked_sub(self.inputs.len()) {
            Some(step) => self.steps[step].dtype,
            None => self.inputs[usize::from(register)],
        }
    }

    /// What one element costs, as a number of loads or stores.
    pub(crate) fn accesses(&self) -> usize {
        let step = |step: &Instruction| slowness(self.dtype(step.operands[0]));
        self.inputs.len() + self.outputs.len() + self.steps.iter().map(step).sum::<usize>()
    }

    /// Whether it calls anything that takes a series or a loop.
    pub(crate) fn is_costly(&self) -> bool {
        const COSTLY: [&str; 9] =
            ["exp", "log", "pow", "sin_", "cos_", "tan", "erf", "fmod", "quotient"];
        let text = self.function("");
        COSTLY.iter().any(|stem| text.contains(stem))
    }

    /// A function from each input's bits to an array of the outputs' bits.
    pub(crate) fn function(&self, function: &str) -> String {
        let code = Code::default();
        // A register's bits, where they are known without encoding it. Copies and selections pass
        // them on, so that they keep NaN payloads and need no float64.
        let mut bits: Vec<_> = (0..self.inputs.len()).map(|k| Some(format!("in{k}"))).collect();
        let mut values: Vec<Option<Value<'_>>> = vec![None; bits.len()];
        for step in &self.steps {
            let mut value = |operand: usize| {
                let register = usize::from(step.operands[operand]);
                let dtype = self.dtype(step.operands[operand]);
                *values[register].get_or_insert_with(|| {
                    let bits = bits[register].as_deref().unwrap_or_default();
                    code.value(dtype, format_args!("decode_{}({bits})", name(dtype)))
                })
            };
            let [first, second, third] = step.operands.map(usize::from);
            let moves = step.dtype != DType::Bool;
            let result = match step.kind {
                Operation::Constant(bits) => {
                    Err(format!("vec2({}u, {}u)", bits as u32, bits >> 32))
                }
                Operation::Cast if moves && self.dtype(step.operands[0]) == step.dtype => {
                    Err(self.bits(first, &bits, &values))
                }
                Operation::Cast => {
                    let from = value(0);
                    Ok(code.value(step.dtype, cast(&from.to_string(), from.dtype, step.dtype)))
                }
                Operation::Select if moves => {
                    let mask = value(0);
                    let [yes, no] = [second, third].map(|k| self.bits(k, &bits, &values));
                    Err(code
                        .value(step.dtype, format!("select({no}, {yes}, {mask} != 0u)"))
                        .to_string())
                }
                Operation::Select => {
                    let mask = value(0);
                    Ok(Value::select(!mask.equals(mask.lit(0.0)), value(1), value(2)))
                }
                Operation::Map(formula) => {
                    Ok(apply(formula, std::array::from_fn(|k| value(k.min(formula.arity() - 1)))))
                }
            };
            let rounded = |it: &Value<'_>| code.value(step.dtype, it).rounded_to_dtype();
            values.push(result.as_ref().ok().map(rounded));
            bits.push(result.err());
        }
        let parameters: Vec<_> =
            (0..self.inputs.len()).map(|k| format!("in{k}: vec2<u32>")).collect();
        let results: Vec<_> =
            self.outputs.iter().map(|&k| self.bits(k.into(), &bits, &values)).collect();
        format!(
            "fn {function}({}) -> array<vec2<u32>, {}> {{\n{}    return array({});\n}}\n",
            parameters.join(", "),
            results.len(),
            code.0.borrow().1,
            results.join(", "),
        )
    }

    fn bits(&self, k: usize, bits: &[Option<String>], values: &[Option<Value<'_>>]) -> String {
        match (&bits[k], values[k]) {
            (None, Some(value)) => format!("encode_{}({value})", name(self.dtype(k as u16))),
            (bits, _) => bits.clone().unwrap_or_default(),
        }
    }
}

/// The formula's value, with a truth value as a bool's 0 or 1.
fn apply(formula: Formula, operands: [Value<'_>; 3]) -> Value<'_> {
    struct Apply<'a>([Value<'a>; 3]);

    impl<'a> Visitor<Value<'a>> for Apply<'a> {
        type Output = Value<'a>;

        fn visit<B: Body<Value<'a>>>(self) -> Value<'a> {
            B::eval(self.0)
        }
    }

    let Value { code, dtype, .. } = operands[0];
    let value = match dtype.is_float() {
        true => formula.visit_float(Apply(operands)),
        false => formula.visit_int(Apply(operands)),
    };
    let value = value.expect("a job's dtype is one that its formula takes");
    match formula.is_test() {
        true => code.value(DType::Bool, cast(&value.to_string(), dtype, DType::Bool)),
        false => value,
    }
}

/// The number of lines so far, and their text.
#[derive(Default)]
struct Code(RefCell<(usize, String)>);

impl Code {
    fn value(&self, dtype: DType, expression: impl fmt::Display) -> Value<'_> {
        let (count, text) = &mut *self.0.borrow_mut();
        *count += 1;
        let _ = writeln!(text, "    let v{count} = {expression};");
        Value { code: self, number: *count, dtype }
    }
}

#[derive(Clone, Copy)]
struct Value<'a> {
    code: &'a Code,
    number: usize,
    dtype: DType,
}

/// A value of WGSL's own `bool`.
#[derive(Clone, Copy)]
struct Truth<'a>(Value<'a>);

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.number)
    }
}

impl Value<'_> {
    fn derive(self, expression: fmt::Arguments<'_>) -> Self {
        self.code.value(self.dtype, expression)
    }

    fn call(self, function: &str) -> Self {
        self.derive(format_args!("{function}_{}({self})", name(self.dtype.compute())))
    }

    fn call_with(self, function: &str, other: Self) -> Self {
        self.derive(format_args!("{function}_{}({self}, {other})", name(self.dtype.compute())))
    }

    fn rounded_to_dtype(self) -> Self {
        match self.dtype.size() < 4 && self.dtype != DType::Bool {
            true => self.derive(format_args!("round_{}({self})", name(self.dtype))),
            false => self,
        }
    }

    /// A narrow integer lives in a whole word, so it has to be made to wrap.
    fn wrapped(self) -> Self {
        if self.dtype.is_integer() { self.rounded_to_dtype() } else { self }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident for $type:ident: |$($operand:ident),+| $body:expr;)*) => {$(
        operators!(@one $trait $method $type ($($operand)+) $body);
    )*};
    (@one $trait:ident $method:ident $type:ident ($a:ident $($b:ident)?) $body:expr) => {
        impl $trait for $type<'_> {
            type Output = Self;

            fn $method(self $(, $b: Self)?) -> Self {
                let $a = self;
                $body
            }
        }
    };
}

operators! {
    Add add for Value: |a, b| a.call_with("add", b).wrapped();
    Sub sub for Value: |a, b| a.call_with("subtract", b).wrapped();
    Mul mul for Value: |a, b| a.call_with("multiply", b).wrapped();
    Div div for Value: |a, b| a.call_with("divide", b);
    Neg neg for Value: |a| a.call("negate").wrapped();
    Not not for Value: |a| a.derive(format_args!("~{a}")).wrapped();
    BitAnd bitand for Value: |a, b| a.derive(format_args!("{a} & {b}"));
    BitOr bitor for Value: |a, b| a.derive(format_args!("{a} | {b}"));
    BitXor bitxor for Value: |a, b| a.derive(format_args!("{a} ^ {b}"));
    Not not for Truth: |a| Truth(a.0.derive(format_args!("!{}", a.0)));
    BitAnd bitand for Truth: |a, b| Truth(a.0 & b.0);
    BitOr bitor for Truth: |a, b| Truth(a.0 | b.0);
    BitXor bitxor for Truth: |a, b| Truth(a.0.derive(format_args!("{} != {}", a.0, b.0)));
}

impl<'a> Number for Value<'a> {
    type Mask = Truth<'a>;

    /// Made from its bits, since WGSL has no literal for NaN or infinity.
    fn lit(self, value: f64) -> Self {
        let dtype = self.dtype.compute();
        let bits = Scalar::Float(value).to_bits(dtype);
        let (low, high) = (bits as u32, bits >> 32);
        self.derive(format_args!("decode_{}(vec2({low:#x}u, {high:#x}u))", name(dtype)))
    }

    fn equals(self, other: Self) -> Truth<'a> {
        Truth(self.call_with("equals", other))
    }

    fn below(self, other: Self) -> Truth<'a> {
        Truth(self.call_with("below", other))
    }

    fn at_most(self, other: Self) -> Truth<'a> {
        Truth(self.call_with("at_most", other))
    }

    fn select(mask: Truth<'a>, yes: Self, no: Self) -> Self {
        yes.derive(format_args!("select({no}, {yes}, {})", mask.0))
    }
}

/// Methods that are the library's function of the same name.
macro_rules! library_calls {
    (tests: $($test:ident)*; unary: $($unary:ident)*; binary: $($binary:ident)*;) => {
        $(fn $test(self) -> Self::Mask { Truth(self.call(stringify!($test))) })*
        $(fn $unary(self) -> Self { self.call(stringify!($unary)) })*
        $(fn $binary(self, other: Self) -> Self {
            self.call_with(stringify!($binary), other).wrapped()
        })*
    };
}

impl Float for Value<'_> {
    library_calls! {
        tests: is_nan is_infinite sign_bit;
        unary: abs floor ceil trunc rint sqrt exp expm1 log log2 log1p sin cos tan asin acos atan
            tanh erf erfc;
        binary: copysign fmod pow atan2;
    }
}

impl Int for Value<'_> {
    fn bits(self) -> u32 {
        8 * self.dtype.size() as u32
    }

    library_calls! {
        tests: ;
        unary: ;
        binary: quotient shift_left shift_right;
    }
}
