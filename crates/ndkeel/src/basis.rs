//! Which values of the parameters a tensor's layout goes by, when that is not their current ones.

use std::sync::Arc;

use ndkeel_core::{Point, Result, ensure};
use parking_lot::RwLock;

#[derive(Debug)]
pub(crate) enum Basis {
    /// A plan's result has the extents that the last launch computed.
    Launch(RwLock<Launches>),
    /// A view that was made outside a recording has the values of that moment. If it is a view of a
    /// result, whose elements move with its extents, it holds only until those change.
    Moment(Option<(Arc<Basis>, u64)>),
}

#[derive(Debug, Default)]
pub(crate) struct Launches {
    point: Point,
    /// How often the point has been set or changed by a launch.
    changes: u64,
}

impl Default for Basis {
    fn default() -> Self {
        Self::Launch(RwLock::default())
    }
}

impl Basis {
    /// The basis of a view that is made now, of a tensor that has `before`.
    pub(crate) fn now(before: Option<&Arc<Self>>) -> Arc<Self> {
        match before.map(|it| (it, &**it)) {
            Some((it, Self::Launch(last))) => {
                Self::Moment(Some((it.clone(), last.read().changes))).into()
            }
            Some((it, _)) => it.clone(),
            None => Self::Moment(None).into(),
        }
    }

    pub(crate) fn ensure_holds(&self) -> Result<()> {
        let Self::Moment(Some((result, changes))) = self else { return Ok(()) };
        let holds = matches!(&**result, Self::Launch(last) if last.read().changes == *changes);
        ensure!(
            holds,
            Shape,
            "a launch has changed the extents of the result that this is a view of"
        );
        Ok(())
    }

    pub(crate) fn with_point<T>(&self, read: impl FnOnce(&Point) -> T) -> T {
        match self {
            Self::Launch(last) if last.read().changes > 0 => read(&last.read().point),
            _ => read(Point::CURRENT),
        }
    }

    /// Makes room for a plan's points, so that no launch allocates.
    pub(crate) fn reserve(&self, point: &Point) {
        if let Self::Launch(last) = self {
            last.write().point.clone_from(point);
        }
    }

    pub(crate) fn launched(&self, point: &Point) {
        if let (Self::Launch(last), [_, ..]) = (self, point.values()) {
            let last = &mut *last.write();
            last.changes += u64::from(last.changes == 0 || last.point != *point);
            last.point.clone_from(point);
        }
    }
}
