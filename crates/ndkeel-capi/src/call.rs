//! Ops by name.

use std::ffi::c_char;

use ndkeel::{Result, Value};
use ndkeel_core::{MAX_RANK, ensure, error};

use crate::handles::{self, ndkeel_handle};
use crate::pointers::{items, place, text};
use crate::status::{guard, ndkeel_status};

/// Python's `None`.
pub const NDKEEL_ARG_NONE: i32 = 0;
/// True unless `integer` is zero.
pub const NDKEEL_ARG_BOOL: i32 = 1;
/// The field `integer`.
pub const NDKEEL_ARG_INTEGER: i32 = 2;
/// The field `real`.
pub const NDKEEL_ARG_REAL: i32 = 3;
/// The field `text`, such as a dtype's name.
pub const NDKEEL_ARG_TEXT: i32 = 4;
/// The `count` arguments at `items`.
pub const NDKEEL_ARG_LIST: i32 = 5;
/// The field `tensor`.
pub const NDKEEL_ARG_TENSOR: i32 = 6;
/// The field `tensor`, which holds an integer parameter or another extent.
pub const NDKEEL_ARG_EXTENT: i32 = 7;

/// The most values in one call, so that lists which contain themselves are refused quickly.
const MOST_VALUES: usize = 1 << 24;

/// One argument of a call by name. Only the fields that `kind` names are read.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ndkeel_arg {
    /// One of the `NDKEEL_ARG` constants.
    pub kind: i32,
    /// The parameter's name, or null for the next positional one.
    pub keyword: *const c_char,
    /// An integer or a truth value.
    pub integer: i64,
    /// A real.
    pub real: f64,
    /// Text.
    pub text: *const c_char,
    /// A tensor or an extent.
    pub tensor: ndkeel_handle,
    /// A list's items.
    pub items: *const ndkeel_arg,
    /// Their number.
    pub count: usize,
}

/// Calls an op as the op reference lists it, and gives a new tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_call(
    runtime: ndkeel_handle,
    op: *const c_char,
    args: *const ndkeel_arg,
    count: usize,
    result: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (op, (positional, keywords), result) =
            unsafe { (text(op, "op")?, arguments(args, count)?, place(result, "result")?) };
        result.write(handles::insert(handles::runtime(runtime)?.call(
            op,
            &positional,
            &keywords,
        )?));
        Ok(())
    })
}

/// Calls an op, and writes its result into `out`, which may be a view or one of the operands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_call_into(
    out: ndkeel_handle,
    op: *const c_char,
    args: *const ndkeel_arg,
    count: usize,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (op, (positional, keywords)) = unsafe { (text(op, "op")?, arguments(args, count)?) };
        let out = handles::tensor(out)?;
        out.runtime().call_into(&out, op, &positional, &keywords)
    })
}

type Arguments<'a> = (Vec<Value>, Vec<(&'a str, Value)>);

unsafe fn arguments<'a>(args: *const ndkeel_arg, count: usize) -> Result<Arguments<'a>> {
    let (mut positional, mut keywords, mut budget) = (Vec::new(), Vec::new(), MOST_VALUES);
    // SAFETY: the caller's promise covers the arguments and all that they point to.
    unsafe {
        for (n, arg) in items(args, count, "args")?.iter().enumerate() {
            let value = value(arg, 0, &mut budget)
                .map_err(|it| it.context(format_args!("argument {n}")))?;
            match arg.keyword.is_null() {
                true => positional.push(value),
                false => keywords.push((text(arg.keyword, "a keyword")?, value)),
            }
        }
    }
    Ok((positional, keywords))
}

unsafe fn value(arg: &ndkeel_arg, depth: usize, budget: &mut usize) -> Result<Value> {
    ensure!(depth <= MAX_RANK, Argument, "lists nest deeper than {MAX_RANK}");
    let left = budget.checked_sub(1);
    *budget = left.ok_or_else(|| error!(Argument, "a call takes at most {MOST_VALUES} values"))?;
    Ok(match arg.kind {
        NDKEEL_ARG_NONE => Value::None,
        NDKEEL_ARG_BOOL => (arg.integer != 0).into(),
        NDKEEL_ARG_INTEGER => arg.integer.into(),
        NDKEEL_ARG_REAL => arg.real.into(),
        // SAFETY: the caller's promise.
        NDKEEL_ARG_TEXT => unsafe { text(arg.text, "text") }?.into(),
        // SAFETY: the caller's promise.
        NDKEEL_ARG_LIST => unsafe {
            let items = items(arg.items, arg.count, "items")?.iter();
            Value::List(items.map(|item| value(item, depth + 1, budget)).collect::<Result<_>>()?)
        },
        NDKEEL_ARG_TENSOR => handles::tensor(arg.tensor)?.as_ref().into(),
        NDKEEL_ARG_EXTENT => crate::extent::dim(arg.tensor)?.into(),
        kind => return Err(error!(Argument, "{kind} is not a kind of argument")),
    })
}
