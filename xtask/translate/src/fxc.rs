//! What FXC refuses, which is the compiler that Direct3D 12 falls back on.
//!
//! It cannot store to a vector or a matrix at an index that is known only at run time. It tries to
//! unroll the loops around such a store, and gives up with X3511.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{Expression, Function, Handle, Module, Statement, TypeInner};

pub(crate) fn check(module: &Module, info: &ModuleInfo) -> Result<(), String> {
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = module.entry_points.iter().enumerate();
    let entries = entries.map(|(n, entry)| (&entry.function, info.get_entry_point(n)));
    for (function, info) in functions.chain(entries) {
        if stores(&function.body)
            .into_iter()
            .any(|it| picks_a_component(module, function, info, it))
        {
            let name = function.name.as_deref().unwrap_or_default();
            return Err(format!(
                "`{name}` stores to a vector or a matrix at a run-time index, which FXC refuses; \
                 use `select` or an array"
            ));
        }
    }
    Ok(())
}

/// The pointer of every store.
fn stores(block: &[Statement]) -> Vec<Handle<Expression>> {
    let within = |statement: &Statement| match statement {
        Statement::Store { pointer, .. } => vec![*pointer],
        Statement::Block(body) => stores(body),
        Statement::If { accept: a, reject: b, .. }
        | Statement::Loop { body: a, continuing: b, .. } => [stores(a), stores(b)].concat(),
        Statement::Switch { cases, .. } => cases.iter().flat_map(|it| stores(&it.body)).collect(),
        _ => Vec::new(),
    };
    block.iter().flat_map(within).collect()
}

fn picks_a_component(
    module: &Module,
    function: &Function,
    info: &FunctionInfo,
    pointer: Handle<Expression>,
) -> bool {
    let (base, at_run_time) = match function.expressions[pointer] {
        Expression::Access { base, .. } => (base, true),
        Expression::AccessIndex { base, .. } => (base, false),
        _ => return false,
    };
    let has_components = match *info[base].ty.inner_with(&module.types) {
        TypeInner::Pointer { base, .. } => {
            matches!(module.types[base].inner, TypeInner::Vector { .. } | TypeInner::Matrix { .. })
        }
        // A column of a matrix.
        TypeInner::ValuePointer { .. } => true,
        _ => false,
    };
    at_run_time && has_components || picks_a_component(module, function, info, base)
}
